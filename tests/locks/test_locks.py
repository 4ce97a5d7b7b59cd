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
from tests.support.sources import BUILD, commit, write_source

UV = str(Path(sys.executable).with_name("uv"))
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


def uv(project, *words):
    subprocess.run([UV, *words], cwd=project.root, env=project.environment, check=True, capture_output=True)


def use_uv(project, index):
    project.environment = {name: value for name, value in project.environment.items() if name[:3] != "UV_"}
    project.environment |= {
        "UV_CACHE_DIR": str(project.folder / "uv"),
        "UV_PYTHON": sys.executable,
        "UV_PYTHON_DOWNLOADS": "never",
    }
    project.profile(environment=index.environment)


def lock_project(project, index, more="", sources=""):
    use_uv(project, index)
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
    assert "already installed" in status.stderr and "installed the requirements" not in status.stderr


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
    assert "pass --current-code" in refused.stderr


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


def lock_plain_project(project, index, dependencies, more):
    use_uv(project, index)
    about = (
        f'[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.8"\ndependencies = {dependencies}\n'
    )
    project.write("pyproject.toml", about + more)
    uv(project, "lock", f"--default-index={index.url}")
    project.environment["UV_DEFAULT_INDEX"] = index.url


def installed(project, task, **options):
    return set(
        project.run({"a": {"reqs_file": "uv.lock", "inline": ":"} | task}, **options).task("a")["packages"]
    )


@pytest.mark.on("host")
def test_pages_and_folders_of_links_serve_a_lock(project, index):
    other = UvIndex()
    try:
        for name in ("linked", "flat"):
            other.add(name, "1.0")
        project.write("wheels/near-1.0-py3-none-any.whl", make_wheel("near", "1.0")[1])
        more = f"""[tool.uv]
            find-links = ["{other.url}/linked", "wheels"]
            index = [{{name = "page", url = "{other.url}/flat", format = "flat", explicit = true}}]
            sources = {{flat = {{index = "page"}}}}"""
        lock_plain_project(project, index, ["linked", "flat", "near", "greeter"], more)
        for environment in ({}, {"PIP_PREFER_BINARY": "1"}):  # with uv, and with pip
            found = installed(project, {"environment": environment})
            assert {"linked==1.0", "flat==1.0", "near==1.0", "greeter==1.0"} <= found
    finally:
        other.close()


@pytest.mark.on("host")
def test_a_key_leaves_out_the_default_groups_and_the_shell_does_not(project, index):
    index.add("greeter", "2.0")
    more = """[dependency-groups]
        cpu = ["greeter==1.0"]
        gpu = ["greeter==2.0"]
        [tool.uv]
        default-groups = ["cpu"]
        conflicts = [[{group = "cpu"}, {group = "gpu"}]]"""
    lock_plain_project(project, index, [], more)
    assert "greeter==2.0" in installed(project, {"lock": {"groups": ["gpu"], "default_groups": False}})
    assert "greeter==1.0" in installed(project, {}, env={"UV_NO_DEFAULT_GROUPS": "1", "UV_NO_GROUP": "cpu"})


@pytest.mark.on("host")
def test_a_build_gets_its_extra_dependencies_and_variables(project, index):
    needs = "import os, greeter; assert (greeter.VERSION, os.environ['FLAVOUR']) == ('1.0', 'mint')"
    write_source(project.folder / "beside", before_build=needs)
    more = """[tool.uv]
        sources = {beside = {path = "../beside"}}
        extra-build-dependencies = {beside = [{requirement = "greeter", match-runtime = true}]}
        extra-build-variables = {beside = {FLAVOUR = "mint"}}"""
    lock_plain_project(project, index, ["beside", "greeter"], more)
    index.add("greeter", "2.0")
    assert {"beside==1.0", "greeter==1.0"} <= installed(project, {})


@pytest.mark.on("host")
def test_a_pylock_is_held_to_its_platforms_and_hashes(project, index):
    project.profile(environment=index.environment)
    wheel = "greeter-1.0-py3-none-any.whl"
    digest = hashlib.sha512(index.wheels[wheel]).hexdigest()

    def task(name, platform="linux", hashes=f'sha512 = "{digest}"', python=">=3"):
        project.write(
            f"pylock.{name}.toml",
            f"""lock-version = "1.0"
            environments = ["os_name == 'nt'", "sys_platform == '{platform.replace("linux", sys.platform)}'"]
            [[packages]]
            name = "greeter"
            version = "1.0"
            requires-python = "{python}"
            wheels = [{{url = "{index.url.replace("simple", "files")}/{wheel}", hashes = {{{hashes}}}}}]""",
        )
        return {name: {"reqs_file": f"pylock.{name}.toml", "inline": "greeter", "needs": []}}

    wrong = task("platform", "win32") | task("hash", hashes=f'sha512 = "{digest[::-1]}"')
    status = project.run(task("right") | wrong | task("python", python="<3"), expect=1)
    assert [name for name, state in status.states.items() if state == "succeeded"] == ["right"]
    for said in ("is only for os_name", "DO NOT MATCH THE HASHES", "a locked package is for Python <3"):
        assert said in status.stderr
    assert "has only md5" in project.run(task("weak", hashes='md5 = "00"'), expect=2).stderr


SCM_BACKEND = """
    import email, zipfile

    def build_editable(folder, *settings, **more):
        version = email.message_from_file(open("PKG-INFO"))["Version"]  # as setuptools-scm does without git
        info, name = f"app-{version}.dist-info", f"app-{version}-py3-none-any.whl"
        with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: app\\nVersion: {version}\\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
            wheel.writestr(f"{info}/RECORD", "")
        return name
"""


@pytest.mark.on("host")
@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        ('[tool.setuptools_scm]\nversion_file = "app/_version.py"', {"reqs": "-e ."}),
        (
            '[tool.hatch]\nversion.source = "vcs"\nbuild.hooks.vcs.version-file = "app/_version.py"',
            {"reqs_file": "pylock.toml"},
        ),
    ],
    ids=["setuptools-scm", "hatch-vcs"],
)
def test_a_version_from_git_is_the_one_at_submission(project, index, settings, keys):
    project.write("pyproject.toml", f'[project]\nname = "app"\ndynamic = ["version"]{BUILD}{settings}')
    project.write("backend.py", SCM_BACKEND)
    project.write("app/_version.py", "__version__ = 'stale'")
    project.write(".gitignore", "_version.py\np.yaml")
    project.write(
        "pylock.toml",
        'lock-version = "1.0"\npackages = [{name = "app", directory = {path = ".", editable = true}}]',
    )
    commit(project.root)
    output_of("git", "-C", project.root, "tag", "v1.4")
    report = "import app._version as v, importlib.metadata as m; print(v.__version__, m.version('app'))"
    task = keys | {
        "inline": f'python -c "{report}" > "$SANDBOX_OUTPUT/said"',
        "environment": index.environment,
    }
    assert project.run({"a": task}).read("a/said") == "1.4 1.4"
    assert (project.root / "app/_version.py").read_text() == "__version__ = 'stale'"


@pytest.mark.on("docker")
def test_the_images_copy_never_stands_in_for_the_locked_project(project, index):
    use_uv(project, index)
    project.write(
        "pyproject.toml", f'[project]\nname = "wheel"\nversion = "9"\nrequires-python = ">=3.8"{BUILD}'
    )
    package = project.write("python/wheel/__init__.py", "print('mine')").parent
    uv(project, "lock")
    task = {"reqs_file": "uv.lock", "inline": 'python -c "import wheel" > "$SANDBOX_OUTPUT/said"'}
    assert project.run({"a": task}).read("a/said") == "mine"
    package.rename(package.with_name("lib"))
    assert "have no package of wheel" in project.run({"a": task}, expect=1).stderr
