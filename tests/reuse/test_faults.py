"""No fault leaves half a result to be reused, or harms an earlier run."""

import itertools
import json
import os
import random
import shutil

import pytest

from launcher.agent.reuse import loose
from tests.reuse.conftest import LARGE, as_root, files_of, origins, reusable
from tests.support.project import COMMAND, Status

pytestmark = pytest.mark.on("host")
SEALED = reusable(LARGE, 'cd "$SANDBOX_OUTPUT"; sha256sum token large > sums')
CHECKED = {"a": SEALED, "check": {"inline": 'cd "$SANDBOX_SCRATCH/a"; sha256sum -c sums'}}


SABOTEUR = """
    import os, sys

    def count_call():
        os.truncate({calls!r}, os.path.getsize({calls!r}) + 1)
        return os.path.getsize({calls!r})

    def strike(event, arguments):
        if event in ("os.mkdir", "os.link", "os.rename", "os.chmod", "os.utime") or (event == "open" and arguments[2] & os.O_CREAT):
            frame = sys._getframe()
            while frame and not frame.f_code.co_filename.endswith({module!r}):
                frame = frame.f_back
            if frame and count_call() == int(os.environ["STRIKE_AT"]):
                {action}

    if "STRIKE_AT" in os.environ:
        sys.addaudithook(strike)
"""
KILL = "os.kill(os.getpid(), 9)"


def sabotage(project, module, action):
    """With $STRIKE_AT=N, the Nth change that `module` makes to a file does `action` first. Gives the file of calls."""
    calls = project.folder / "calls"
    project.start_python_with(SABOTEUR.format(module=module, action=action, calls=str(calls)))
    return calls


def strikes(calls):
    """An environment for each point at which the fault can strike."""
    for number in itertools.count(1):
        calls.write_text("")
        yield {"STRIKE_AT": str(number)}
        if len(calls.read_text()) < number:
            assert number > 4, "the saboteur was hardly called"
            return


def test_a_task_killed_at_any_point_leaves_a_whole_result_or_none(project):
    calls = sabotage(project, "agent/reuse/store.py", KILL)
    for number, env in enumerate(strikes(calls)):
        tasks = CHECKED | {"a": SEALED | {"environment": {"ROUND": number}}}
        struck = project.run({"a": tasks["a"]}, env=env, expect=None)
        reused = project.run(tasks).task("a")["reused_from"]
        assert reused is None or struck["state"] == "succeeded"


@pytest.mark.parametrize("fault", ["killed", "full disk", "gc"])
def test_a_fault_at_any_point_of_taking_over_a_result_spoils_neither_run(project, fault):
    sealed = SEALED | {"reuse": {"code": [], "ignore": [f"{project.folder}/hook"]}}  # it is on PYTHONPATH
    first, checked = project.run({"a": sealed}), CHECKED | {"a": sealed}
    before, folder = files_of(first.scratch), first.scratch.parent
    aside = folder.with_name(f".removing-{first.id}")
    action = {
        "killed": KILL,
        "full disk": "raise OSError(28, os.strerror(28))",
        "gc": f"os.rename({str(folder)!r}, {str(aside)!r})",  # as gc begins
    }[fault]
    calls = sabotage(project, "agent/reuse/lookup.py", action)
    for env in strikes(calls):
        project.pipeline(checked)
        struck = Status(
            json.loads(project.launcher("run", "p.yaml", "--json", env=env, expect=None).stdout or "{}")
        )
        if aside.exists():
            aside.rename(folder)
        assert files_of(first.scratch) == before
        if fault != "killed":
            assert struck["state"] == "succeeded"
        if "run_id" in struck:
            assert struck.task("a")["reused_from"] is None or files_of(struck.scratch) == before
            shutil.rmtree(struck.scratch.parent)
        for marks in project.home.glob(".reuse/*/superseded"):  # so that the next round takes it again
            shutil.rmtree(marks)
    assert origins(project.run(checked))["a"] == first.id


def test_runs_at_the_same_moment_are_each_consistent(project):
    read = reusable('cp "$SANDBOX_SCRATCH/a/token" "$SANDBOX_OUTPUT/read"')
    project.pipeline({"a": SEALED, "b": read})
    for _ in range(2):
        processes = [project.start("run", "p.yaml", "--json") for _ in range(3)] + [project.start("gc")]
        printed = [process.communicate(timeout=120)[0] for process in processes]
        assert [process.returncode for process in processes] == [0] * 4
        for status in map(json.loads, printed[:3]):
            files = files_of(project.home / "runs" / status["run_id"] / "scratch")
            assert files["b/read"] == files["a/token"]
    assert all(origins(status).values())


def test_a_damaged_index_costs_a_miss_and_no_more(project):
    tasks = {name: reusable(f'echo {name} > "$SANDBOX_OUTPUT/name"', needs=[]) for name in "ab"}
    first, index, rng = project.run(tasks), project.home / ".reuse", random.Random(1)
    others = [f"{first.id}+{name}+0+1".encode() for name in "ab"]
    for damage in (*others, rng.randbytes(200), b"", None):
        for path in [each for each in index.rglob("*") if each.is_file()]:
            path.unlink() if damage is None else path.write_bytes(damage)
        run = project.run(tasks)
        assert (run.read("a/name"), run.read("b/name")) == ("a", "b")
        assert set(origins(run).values()) == {None if damage is None else first.id}
    shutil.rmtree(index)
    index.write_text("not a folder")
    assert set(origins(project.run(tasks)).values()) == {None}


def test_gc_prunes_the_index_and_keeps_what_another_run_still_holds(project):
    first, second = project.run({"a": SEALED}), project.run({"a": SEALED})
    project.launcher("gc", second.id)
    project.launcher("gc")
    assert origins(project.run(CHECKED))["a"] == first.id
    project.launcher("gc", "--older-than", "0")
    assert list((project.home / ".reuse").iterdir()) == []


def test_a_disk_that_is_really_full_stores_nothing_and_harms_nothing(project):
    """A real small disk, in a mount namespace."""
    disk = project.folder / "disk"
    project.profile(job_dir=str(disk))
    fill = f"[[ ! $FILL ]] || cat /dev/zero > {disk}/filler || true"
    project.pipeline({"a": SEALED, "b": reusable(fill, 'echo whole > "$SANDBOX_OUTPUT/last" || true')})
    script = """
        mkdir "$0" && mount -t tmpfs -o size=32m tmpfs "$0" || exit
        FILL=1 "$@" run p.yaml --json > ../first.json
        "$@" run p.yaml --no-check && exit 9
        rm "$0/filler" && "$@" run p.yaml --json > ../last.json || exit
        for folder in "$0"/*/scratch/a; do (cd "$folder" && sha256sum -c sums) || exit; done
    """
    done = as_root(project, "bash", "-c", script, disk, *COMMAND)
    assert done.returncode == 0, done.stderr
    first, last = (json.loads((project.folder / f"{name}.json").read_text()) for name in ("first", "last"))
    assert origins(last) == {"a": first["run_id"], "b": None}


def test_a_task_that_starts_during_the_look_is_no_stray_writer(tmp_path, monkeypatch):
    def list_and_then_start(folder):
        names = os.listdir(folder)
        for each in ("records/tasks/late", "scratch/late"):
            (tmp_path / each).mkdir(exist_ok=True)
        return names

    for each in ("records/tasks", "scratch/stray"):
        (tmp_path / each).mkdir(parents=True)
    monkeypatch.setattr(loose.files, "names", list_and_then_start)
    assert loose.loose_names(str(tmp_path)) == ["stray"]
