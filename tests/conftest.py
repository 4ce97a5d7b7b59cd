"""A test that takes `project` runs on every target, or on those that `@pytest.mark.on` names."""

import fcntl
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.index import Index  # noqa: E402
from tests.support.project import Project  # noqa: E402
from tests.support.targets import TARGETS, has, require  # noqa: E402

MAIN_TARGETS = ("host", "docker", "slurm", "pyxis", "ssh", "strict")
FOLDERS_FOR_BOTH_SITES = {"behaviour", "slurm"}

# In a background job SIGINT is ignored, and the launchers that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Many CI images set this. Users do not, and each of the thousands of commands would compile the launcher anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_addoption(parser):
    parser.addoption("--targets", default="", help="Only these targets, separated by commas: host,docker,...")
    parser.addoption(
        "--quick", action="store_true", help="Leave out the targets on which a test is least likely to differ"
    )


def chosen_targets(config):
    return set(filter(None, config.getoption("targets").split(",")))


def pytest_configure(config):
    if unknown := chosen_targets(config) - set(TARGETS):
        raise pytest.UsageError(
            f"--targets: there is no target {min(unknown)!r}; choose from {', '.join(TARGETS)}"
        )


def spared_by_quick(folder, mark, is_essential):
    """The targets on which a test is least likely to differ. CI has 30 minutes on two cores."""
    further = set(TARGETS) - set(MAIN_TARGETS)
    if is_essential:
        return {"pyxis-hold"}
    if folder == "behaviour":  # unless it names Slurm, `ssh` covers that site, and `strict` a login node
        return further if mark else {*further, "slurm"}
    if folder == "slurm":
        return {"strict", "strict-pyxis", "slurm-enroot", "slurm-apptainer"}
    if mark is None:
        return further - {"podman", "apptainer"}
    return {"slurm-enroot", "slurm-apptainer"}


def pytest_generate_tests(metafunc):
    if "project" not in metafunc.fixturenames:
        return
    mark = metafunc.definition.get_closest_marker("on")
    unknown = set(mark.args if mark else ()) - {trait for each in TARGETS.values() for trait in each.traits}
    assert not unknown, f"no target is {unknown}"
    wanted = set(mark.args if mark else TARGETS)
    if metafunc.definition.path.parent.name in FOLDERS_FOR_BOTH_SITES:
        wanted |= {each.name for each in TARGETS.values() if each.like in wanted}
    targets = [each for each in TARGETS.values() if each.traits & wanted]
    if not has("hosts"):  # only `.ci/cluster hosts test` runs pytest there
        targets = [each for each in targets if "hosts" not in each.needs] or targets
    folder = metafunc.definition.path.parent.name
    if folder != "behaviour":
        targets = [each for each in targets if not each.hold or (mark and each.name in mark.args)]
    if metafunc.config.getoption("quick"):
        is_essential = metafunc.definition.get_closest_marker("essential")
        spared = spared_by_quick(folder, mark, is_essential)
        targets = [each for each in targets if each.name not in spared] or targets[: folder != "behaviour"]
    metafunc.parametrize("target", targets, ids=lambda each: each.name)


def pytest_collection_modifyitems(config, items):
    if chosen := chosen_targets(config):
        targets = (getattr(getattr(item, "callspec", None), "params", {}).get("target") for item in items)
        names = [getattr(target, "name", None) for target in targets]
        items[:] = [item for item, name in zip(items, names, strict=True) if name is None or name in chosen]


@pytest.fixture
def project(target, monkeypatch):
    require(*target.needs)
    for name, value in target.environment().items():
        monkeypatch.setenv(name, value)
    # Each node of the test cluster has a /tmp of its own, so its jobs need the shared folder.
    folder = Path(tempfile.mkdtemp(prefix="test-", dir=os.environ.get("LAUNCHER_TEST_SHARE"))).resolve()
    folder.chmod(0o755)
    made = Project(folder, target)
    yield made
    made.close()
    if not os.environ.get("LAUNCHER_TEST_KEEP"):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def node_n5(project):
    """The strict site's node with real CPUs, for one test at a time: jobs there preempt each other."""
    with open(project.folder.parent / "n5.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture
def index():
    served = Index()
    yield served
    served.close()
