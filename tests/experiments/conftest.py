import pytest


@pytest.fixture
def here(project, monkeypatch):
    """This process uses the project's home and profiles, for the Python API."""
    for name in ("LAUNCHER_HOME", "LAUNCHER_CLUSTERS"):
        monkeypatch.setenv(name, project.environment[name])
    monkeypatch.chdir(project.root)
    return project
