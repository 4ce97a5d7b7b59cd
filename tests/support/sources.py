"""Source packages that build with nothing but Python, and git repositories."""

from tests.support.index import make_wheel
from tests.support.project import output_of

BUILD = '\n[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """import glob, shutil
def build_wheel(folder, *settings, **more):
    (name,) = glob.glob("*.whl")
    shutil.copy(name, folder)
    return name
build_editable = build_wheel
"""


def write_source(folder, version="1.0", requires=(), before_build=""):
    """A package with the folder's name, whose module has `version` as its VERSION."""
    folder.mkdir(exist_ok=True)
    about = f'[project]\nname = "{folder.name}"\nversion = "1.0"\ndependencies = {list(requires)}'
    (folder / "pyproject.toml").write_text(about + BUILD)
    (folder / "backend.py").write_text(f"{before_build}\n{BACKEND}")
    name, data = make_wheel(folder.name, "1.0", requires, source=f"VERSION = {version!r}")
    (folder / name).write_bytes(data)


def commit(folder):
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-m."],
    ):
        output_of("git", "-C", folder, *words)
