"""Which versions a task gets, and what a cached install is."""

import base64
import hashlib
import os
import threading

import pytest

from tests.support.index import Index, make_wheel
from tests.support.project import AWAIT_GO, eventually
from tests.support.sources import commit, write_source

pytestmark = pytest.mark.on("host")
SAY = 'greeter >> "$SANDBOX_OUTPUT/said"'


def entries(project):
    return [path for path in project.home.glob("cache/reqs/*") if path.is_dir()]


@pytest.mark.parametrize("flag", ["", "--prefer-binary", "--no-compile"], ids=["uv", "pip", "only-pip"])
def test_a_release_during_a_task_reaches_only_the_next_run(project, index, flag):
    task = {"reqs": f"greeter {flag}", "environment": index.environment}
    waiting = task | {"retries": 1, "inline": f"{SAY}; {AWAIT_GO}; ((SANDBOX_ATTEMPT == 2))"}
    status = project.detach({"a": waiting}, "--no-cache")
    project.await_output(status, "a/said")
    index.add("greeter", "2.0")
    (status.scratch / "go").touch()
    project.json("wait", status.id)
    assert status.read("a/said") == "greeter 1.0\ngreeter 1.0"
    assert project.run({"a": task | {"inline": SAY}}).read("a/said") == "greeter 2.0"


class ReleasingIndex(Index):
    """Publishes greeter 2.0 as soon as one client has seen the list without it."""

    def __init__(self):
        super().__init__()
        self._lock = threading.Lock()

    def _answer(self, path):
        if not path.endswith("/greeter/"):
            return super()._answer(path)
        with self._lock:
            page = super()._answer(path)
            self.add("greeter", "2.0")
        return page


def test_nodes_that_resolve_on_both_sides_of_a_release_end_with_one_version(project):
    index = ReleasingIndex()
    try:
        index.hold_from = 1
        inline = 'greeter > "$SANDBOX_OUTPUT/$RANK"'
        task = {"reqs": "greeter", "inline": inline, "environment": index.environment}
        status = project.detach({"a": task | {"slurm_config": {"nodes": 2}}})
        eventually(lambda: len(set(index.downloads)) == 2, "the download of both versions")
        index.release.set()
        project.json("wait", status.id)
    finally:
        index.close()
    assert status.read("a/0") == status.read("a/1")
    assert status.read("a/0").replace(" ", "==") in project.json("status", status.id).task("a")["packages"]


def test_a_moving_branch_stays_at_one_commit(project, index):
    cloned = project.folder / "cloned"
    write_source(cloned, "first")
    commit(cloned)
    say = """python -c 'import cloned; print(cloned.VERSION)' >> "$SANDBOX_OUTPUT/said" """
    task = {"reqs": f"git+file://localhost{cloned}", "environment": index.environment}
    waiting = task | {"retries": 1, "inline": f"{say}; {AWAIT_GO}; ((SANDBOX_ATTEMPT == 2))"}
    status = project.detach({"a": waiting}, "--no-cache")
    project.await_output(status, "a/said")
    write_source(cloned, "later")
    commit(cloned)
    (status.scratch / "go").touch()
    project.json("wait", status.id)
    assert status.read("a/said") == "first\nfirst"
    assert project.run({"a": task | {"inline": say}}).read("a/said") == "later"


@pytest.mark.on("host", "pyxis")
def test_a_cached_install_is_a_few_files_that_no_task_can_change(project, index):
    modules = {f"many/m{number}.py": "VALUE = 1" for number in range(300)}
    index.wheels.update([make_wheel("app", "1.0", more_files=modules)])
    inline = """
        site=$(python -c 'import app, os; print(os.path.dirname(app.__file__))')
        { echo "$site"; ls "$site/many/__pycache__" || :; } > "$SANDBOX_OUTPUT/found"
        python -c 'from many import m1, m2; print(m1.VALUE)' > "$SANDBOX_OUTPUT/value"
        cp -p "$site/many/m1.py" was; echo -n 'VALUE = 2' > "$site/many/m1.py"; touch -r was "$site/many/m1.py"
        rm "$site"/many/__pycache__/m1.*; python -c 'import many.m1'
    """
    task = {
        "reqs": "app",
        "inline": inline,
        "environment": index.environment | {"PYTHONDONTWRITEBYTECODE": ""},
    }
    first, second = (project.run({"a": task}) for _ in range(2))
    assert "uv installed" in first.stderr and "already installed" in second.stderr
    assert (second.read("a/value"), len(index.downloads)) == ("1", 1)
    site, *compiled = second.read("a/found").split()
    assert not site.startswith(str(project.home)) and [name[:3] for name in compiled] == ["m2."]
    assert len(list(project.home.glob("cache/reqs/**/*"))) < 10
    assert not list(project.home.glob("cache/**/*.py"))

    (entry,) = entries(project)
    (entry / "0.tar").write_bytes((entry / "0.tar").read_bytes()[:2048])
    third = project.run({"a": task})
    assert third.read("a/value") == "1" and "the cached install cannot be used" in third.stderr
    project.write(project.home / "cache/reqs/of-an-earlier-version/site-packages/app.py", "")
    project.launcher("gc")
    assert list(project.home.glob("cache/reqs/*")) == []


def built_as(project, index, mark, task):
    """BUILT_AS is no setting that the launcher knows, so it shows which run has built the wheel."""
    more = {"inline": 'built > "$SANDBOX_OUTPUT/said"', "environment": index.environment | {"BUILT_AS": mark}}
    return project.run({"a": task | more}).read("a/said")


def test_a_wheel_is_not_shared_with_a_build_that_has_other_options(project, index):
    for value in ("on", "off"):
        assert built_as(project, index, value, {"reqs": f"built --config-settings=cuda={value}"}) == value


def test_a_wheel_is_not_shared_with_a_build_beside_other_packages(project, index):
    index.add("greeter", "2.0")
    for version in ("1.0", "2.0"):
        digest = hashlib.sha256(index.wheels[f"greeter-{version}-py3-none-any.whl"]).hexdigest()
        project.write("first.txt", f"greeter=={version} --hash=sha256:{digest}")
        task = {"reqs_file": "first.txt", "reqs": "built==1.0 --no-build-isolation"}
        assert built_as(project, index, version, task) == version


def test_the_dependencies_of_a_local_package_are_cached_and_it_is_not(project, index):
    say = """python -c 'import pkg, greeter; print(pkg.VERSION)' > "$SANDBOX_OUTPUT/said" """
    for version in ("first", "edited"):
        write_source(project.root / "pkg", version, requires=["greeter"])
        task = {"reqs": "./pkg", "inline": say, "environment": index.environment}
        assert project.run({"a": task}).read("a/said") == version
    assert len(index.downloads) == 1


def test_the_password_of_an_index_is_used_and_neither_stored_nor_shown(project, index):
    index.authorization = "Basic " + base64.b64encode(b"me:hunter2x").decode()
    settings = project.write(
        "../pip.conf", f"[global]\nindex-url = {index.url.replace('//', '//me:hunter2x@')}"
    )
    environment = index.environment | {"PIP_CONFIG_FILE": str(settings), "PIP_INDEX_URL": "", "BUILT_AS": "x"}
    status = project.run({"a": {"reqs": "greeter built", "inline": SAY, "environment": environment}})
    shown = [line for line in status.stderr.splitlines() if line.startswith("[a]")]
    assert shown == ["[a] launcher: note: uv installed the requirements"]
    assert "+ greeter==1.0" in project.logs(status.id)
    assert not [
        path for path in project.home.rglob("*") if path.is_file() and b"hunter2x" in path.read_bytes()
    ]


def test_pip_takes_over_from_a_uv_that_does_not_run(project, index):
    task = {"reqs": "greeter", "inline": SAY, "environment": index.environment}
    project.run({"a": task})
    (program,) = project.home.glob(".launcher-*/*/uv")
    start = program.read_bytes()[:64]
    program.unlink()  # it is a link to the launcher's own
    program.write_bytes(start)
    program.chmod(0o755)
    status = project.run({"a": task})
    assert "already installed" in status.stderr and len(index.downloads) <= 2
    assert "so pip takes over" in project.logs(status.id) and status.read("a/said") == "greeter 1.0"


def test_a_file_with_hashes_takes_further_requirements_and_is_still_checked(project, index):
    index.add("greeter", "2.0")
    index.add("app", "1.0", ["greeter"])
    digest = hashlib.sha256(index.wheels["greeter-1.0-py3-none-any.whl"]).hexdigest()
    project.write("right.txt", f"greeter==1.0 --hash=sha256:{digest}")
    project.write("wrong.txt", f"greeter==1.0 --hash=sha256:{digest[::-1]}")
    task = {"reqs": "app", "inline": f"app; {SAY}", "environment": index.environment, "needs": []}
    status = project.run({name: task | {"reqs_file": f"{name}.txt"} for name in ("right", "wrong")}, expect=1)
    assert status.states == {"right": "succeeded", "wrong": "failed"}
    assert status.read("right/said") == "greeter 1.0" and "DO NOT MATCH THE HASHES" in status.stderr


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs an idle CPU")
def test_a_large_install_is_compiled_while_the_command_runs(project, index):
    modules = {"big/a.py": f"TEXT = '{'x' * 2_000_000}'", "big/broken.py": "(", "big/tests/b.py": ""}
    index.wheels.update([make_wheel("app", "1.0", more_files=modules)])
    inline = """
        cd "$VIRTUAL_ENV"/lib/*/site-packages
        for _ in {1..900}; do compgen -G 'big/__pycache__/a.*.pyc' && break; sleep 0.1; done
        find big -name '*.pyc' > "$SANDBOX_OUTPUT/found"
    """
    environment = index.environment | {"PYTHONDONTWRITEBYTECODE": ""}
    status = project.run({"a": {"reqs": "app", "inline": inline, "environment": environment}})
    assert [path.partition(".")[0] for path in status.read("a/found").split()] == ["big/__pycache__/a"]
    project.assert_nothing_left(status.id)


def test_a_new_release_leaves_nothing_of_the_last_runs_versions(project, index):
    index.add("app", "1.0", ["greeter"])
    task = {"reqs": "app", "inline": 'app > "$SANDBOX_OUTPUT/said"', "environment": index.environment}
    assert "greeter==1.0" in project.run({"a": task}).task("a")["packages"]
    index.add("app", "2.0")
    status = project.run({"a": task})
    assert status.read("a/said") == "app 2.0" and "greeter==1.0" not in status.task("a")["packages"]


@pytest.mark.on("host")
@pytest.mark.parametrize("reqs", ["-e {}#egg=cloned", "--no-cache-dir {}", "./top"])
def test_a_rerun_gets_the_commit_however_it_was_asked_for_and_a_mean_sees_another(project, index, reqs):
    cloned = project.folder / "cloned"
    write_source(cloned, "first")
    commit(cloned)
    url = f"git+file://localhost{cloned}"
    write_source(project.root / "top", requires=[f"cloned @ {url}"])
    inline = (
        """python -c 'import cloned; print(cloned.VERSION)' > "$SANDBOX_OUTPUT/said" # <<global_vars.seed>>"""
    )
    task = {"reqs": reqs.format(url), "environment": index.environment, "inline": inline}
    first = project.run({"a": task}, global_vars={"seed": 1})
    write_source(cloned, "later")
    commit(cloned)
    assert project.json("rerun", first.id).read("a/said") == "first"
    later = project.json("run", "p.yaml", "seed=2")
    assert later.read("a/said") == "later"
    assert [row["count"] for row in project.json("results", first.id, later.id, "--mean-over", "seed")] == [
        1,
        1,
    ]


@pytest.mark.on("host")
def test_a_rerun_says_that_it_cannot_hold_a_url(project, index):
    url = index.url.replace("/simple", "/files/greeter-1.0-py3-none-any.whl")
    first = project.run({"a": {"reqs": url, "environment": index.environment, "inline": "true"}})
    assert "a installs a URL or an outside path" in project.launcher("rerun", first.id).stderr
