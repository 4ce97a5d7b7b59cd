"""Real uv projects, locked by uv against an index on loopback."""

import hashlib
import importlib.util
import io
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.index import Index, make_wheel
from tests.support.project import output_of

UV = str(Path(sys.executable).with_name("uv"))
BUILD = '\n[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """import glob, shutil
def build_wheel(folder, *settings, **more):
    (name,) = glob.glob("*.whl")
    shutil.copy(name, folder)
    return name
"""
APP = """
[project]
name = "app"
version = "0.5"
requires-python = ">=3.8"
dependencies = ["greeter", "member", "beside", {more}]
optional-dependencies = {{fast = ["speedup"], unused = ["unwanted"]}}
scripts = {{report = "app:main"}}
[dependency-groups]
eval = ["scorer"]
[tool.uv]
workspace = {{members = ["packages/*"]}}
sources = {{member = {{workspace = true}}, beside = {{path = "../beside"}}, {sources}}}
index = [{{url = "{url}", default = true}}]
"""
REPORT = """
import importlib.metadata, importlib.util
def main():
    names = "greeter speedup scorer unwanted member beside cloned pip only_for_pip".split()
    found = [name for name in names if name != "pip" and importlib.util.find_spec(name)]
    print("EDITION", importlib.metadata.version("app"), *(f"{name}={__import__(name).VERSION}" for name in found))
"""
SEEN = "0.5 greeter=1.0 speedup=1.0 scorer=1.0 member=here beside=1.0"
TASK = {
    "reqs_file": "uv.lock",
    "lock": {"extras": ["fast"], "groups": ["eval"]},
    "inline": 'report > "$SANDBOX_OUTPUT/$SANDBOX_RANK"',
}


class UvIndex(Index):
    """Like PyPI, it gives the hash of each file."""

    def _answer(self, path):
        def hashed(link):
            return f"{link[0]}#sha256={hashlib.sha256(self.wheels[link[1]]).hexdigest()}"

        body = super()._answer(path)
        return re.sub(r'/files/([^"]+)', hashed, body.decode()).encode() if "/simple/" in path else body


@pytest.fixture
def index():
    served = UvIndex()
    for name in ("speedup", "scorer", "unwanted", "only_for_pip"):
        served.add(name, "1.0")
    served.add("pip", "0.1", ["only_for_pip"])  # it stands for torch: every image here has a pip
    yield served
    served.close()


def write_source(folder, version="1.0"):
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(f'[project]\nname = "{folder.name}"\nversion = "1.0"{BUILD}')
    (folder / "backend.py").write_text(BACKEND)
    name, data = make_wheel(folder.name, "1.0", source=f"VERSION = {version!r}")
    (folder / name).write_bytes(data)


def commit(folder):
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-m."],
    ):
        output_of("git", "-C", folder, *words)


def uv(project, *words):
    subprocess.run([UV, *words], cwd=project.root, env=project.environment, check=True, capture_output=True)


def lock_project(project, index, more="", sources=""):
    project.environment = {name: value for name, value in project.environment.items() if name[:3] != "UV_"}
    project.environment |= {
        "UV_CACHE_DIR": str(project.folder / "uv"),
        "UV_PYTHON": sys.executable,
        "UV_PYTHON_DOWNLOADS": "never",
    }
    project.profile(environment=index.environment)
    write_source(project.folder / "beside")
    text = APP.format(url=index.url, more=more, sources=sources).replace(", }", "}")
    project.write("pyproject.toml", text + BUILD)
    project.write("src/app/__init__.py", REPORT.replace("EDITION", "first"))
    project.write("packages/member/pyproject.toml", f'[project]\nname = "member"\nversion = "1"{BUILD}')
    project.write("packages/member/src/member.py", "VERSION = 'here'")
    uv(project, "lock")
    index.add("greeter", "2.0")
    index.downloads.clear()


@pytest.mark.on("slurm", "hold")
def test_two_nodes_get_the_locked_versions_and_an_edit_installs_nothing(project, index):
    cloned = project.folder / "cloned"
    write_source(cloned)
    commit(cloned)
    lock_project(project, index, '"cloned", "pip"', f'cloned = {{git = "{cloned.as_uri()}"}}')
    write_source(cloned, "later")
    commit(cloned)
    task = TASK | {"lock": TASK["lock"] | {"from_image": ["pip"]}, "slurm_config": {"nodes": 2}}
    status = project.run({"a": task})
    assert [status.read(f"a/{rank}") for rank in (0, 1)] == [f"first {SEEN} cloned=1.0"] * 2

    index.close()
    project.write("src/app/__init__.py", REPORT.replace("EDITION", "second"))
    status = project.run({"a": task})
    assert [status.read(f"a/{rank}") for rank in (0, 1)] == [f"second {SEEN} cloned=1.0"] * 2
    assert "already installed" in status.stderr and "Successfully" not in status.stderr


@pytest.mark.on("pyxis")
def test_offline_nodes_with_no_uv_get_the_locked_versions(project, index):
    lock_project(project, index)
    project.profile(environment=index.environment, prepare_on="login")
    later = {"nodes": 2, "additional_parameters": {"begin": "now+3600"}}
    status = project.detach(
        {"a": TASK | {"inline": f"{TASK['inline']}; ! command -v uv", "slurm_config": later}}
    )
    index.close()
    output_of("scontrol", "update", f"JobId={status.task('a')['job_id']}", "StartTime=now")
    project.launcher("wait", status.id)
    assert [status.read(f"a/{rank}") for rank in (0, 1)] == [f"first {SEEN}"] * 2


@pytest.mark.on("host")
def test_reuse_counts_the_lock_and_a_changed_path_source_is_built_again(project, index):
    lock_project(project, index)
    task = TASK | {"reuse": {"code": ["src/**", "packages/**"]}}
    first = project.run({"a": task})
    assert project.run({"a": task}).task("a")["reused_from"] == first.id
    write_source(project.folder / "beside", "edited")
    assert project.run({"a": task}).read("a/0").endswith("beside=edited")
    refused = project.launcher("resume", first.id, "--rerun", "a", "a.lock.extras=[unused]", expect=2)
    assert "add --current-code" in refused.stderr


@pytest.mark.on("host")
def test_a_pylock_installs_its_chosen_part_and_reqs_cannot_change_it(project, index):
    index.add("greeter", "2.0")
    index.add("plugin", "1.0", ["greeter"])
    project.profile(environment=index.environment)
    files = index.url.replace("simple", "files")
    markers = {"greeter": "os_name == 'posix'", "speedup": "'fast' in extras", "unwanted": "'x' in extras"}
    project.write(
        "pylock.toml",
        'lock-version = "1.0"\nextras = ["fast", "x"]\n'
        + "".join(
            f'[[packages]]\nname = "{name}"\nversion = "1.0"\nmarker = "{marker}"\n'
            f'wheels = [{{url = "{files}/{name}-1.0-py3-none-any.whl"}}]\n'
            for name, marker in markers.items()
        ),
    )
    task = {
        "reqs_file": "pylock.toml",
        "lock": {"extras": ["fast"]},
        "reqs": "-U plugin greeter",
        "inline": ":",
    }
    packages = set(project.run({"a": task}).task("a")["packages"])
    assert {"greeter==1.0", "speedup==1.0", "plugin==1.0"} <= packages and "unwanted==1.0" not in packages


@pytest.mark.on("host")
def test_a_sandbox_that_does_not_fit_the_lock_runs_nothing(project, index):
    lock_project(project, index)
    project.write("pylock.toml", 'lock-version = "1.0"\nrequires-python = "<3"')
    status = project.run(
        {
            "image": TASK | {"lock": {"from_image": ["greeter"]}},
            "python": {"reqs_file": "pylock.toml", "inline": ":", "needs": []},
        },
        expect=1,
    )
    assert set(status.states.values()) == {"failed"}
    assert "from_image names greeter" in status.stderr and "is for Python <3" in status.stderr


@pytest.mark.on("host")
def test_mistakes_are_refused_before_the_queue(project, index):
    lock_project(project, index)
    project.write("pylock.toml", "[[")
    wrong = {
        "Extra `nonesuch` is not defined": {"lock": {"extras": ["nonesuch"]}},
        "did you mean 'greeter'?": {"lock": {"from_image": ["greter"]}},
        "pylock.toml cannot be read": {"reqs_file": "pylock.toml"},
    }
    errors = project.run({f"t{n}": TASK | keys for n, keys in enumerate(wrong.values())}, expect=2)["errors"]
    assert [said in each["message"] and each["file"] for said, each in zip(wrong, errors, strict=True)] == [
        "p.yaml"
    ] * 3
    assert "lock applies to" in project.run({"a": TASK | {"reqs_file": "r.txt"}}, expect=2).stderr

    project.pipeline({"a": TASK, "b": {"reqs": "-e .", "inline": ":"}})
    project.write("pyproject.toml", (project.root / "pyproject.toml").read_text().replace('"greeter", ', ""))
    locked = (project.root / "uv.lock").read_bytes()
    done = project.launcher("check", "p.yaml", expect=2, env={"UV_FROZEN": "1"})
    assert "uv.lock is out of date" in done.stdout and "pip does not read uv.lock" in done.stdout
    assert (project.root / "uv.lock").read_bytes() == locked and project.run_ids() == []


@pytest.mark.on("host")
def test_another_build_of_the_locked_version_does_not_stand_in_for_it(project, index):
    lock_project(project, index)
    site = project.folder / "image/site-packages"
    zipfile.ZipFile(io.BytesIO(make_wheel("greeter", "1.0+cpu")[1])).extractall(site)
    status = project.run(
        {"a": TASK}, env={"PATH": f"{python_with(project, site)}:{project.environment['PATH']}"}
    )
    assert status.read("a/0") == f"first {SEEN}"


def python_with(project, site):
    """The bin folder of a Python that has the packages in `site`."""
    venv = project.folder / "image/venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = Path(importlib.util.find_spec("pip").origin).parent
    (site / "pip").symlink_to(pip)
    (next(venv.glob("lib/*/site-packages")) / "image.pth").write_text(str(site))
    return venv / "bin"
