import os
from pathlib import Path

import pytest

from tests.support.targets import require

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(autouse=True)
def with_the_extra_and_no_telemetry(monkeypatch):
    require("nel")
    monkeypatch.setenv("NEMO_EVALUATOR_TELEMETRY_LEVEL", "0")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder with the samples, and an environment that a .env file may change."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | {"LAUNCHER_HOME": str(tmp_path / "home")})
    for sample in SAMPLES.iterdir():
        (tmp_path / sample.name).write_text(sample.read_text())
    return tmp_path
