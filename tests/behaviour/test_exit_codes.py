"""Exit code 0 means that the work was done."""

import contextlib
import os
import signal

import pytest

from tests.support.project import awaiting, parent_of, processes_of

TOUCH = {"inline": 'touch "$SANDBOX_OUTPUT/ran"'}


def test_a_failure_keeps_its_code_and_holds_back_only_its_dependents(project):
    project.write("exits.py", "raise SystemExit(200)")
    status = project.run(
        {
            "pipe": {"inline": "(exit 7) | cat\necho not reached"},
            "child": TOUCH,
            "grandchild": TOUCH,
            "script": {"script": "exits.py", "needs": []},
            "signal": {"inline": "kill -SEGV $$", "needs": []},
            "apart": TOUCH | {"needs": []},
        },
        expect=1,
    )
    assert status["state"] == "failed"
    assert {task["name"]: (task["state"], task["exit_code"], task["reason"]) for task in status["tasks"]} == {
        "pipe": ("failed", 7, "exit code 7"),
        "child": ("skipped", None, "needs pipe, which failed"),
        "grandchild": ("skipped", None, "needs child, which was skipped"),
        "script": ("failed", 200, "exit code 200"),
        "signal": ("failed", 139, "signal SEGV (exit code 139)"),
        "apart": ("succeeded", 0, None),
    }
    assert [path.parent.name for path in status.scratch.glob("*/ran")] == ["apart"]
    project.assert_nothing_left(status.id)


@pytest.mark.essential
def test_one_failing_rank_stops_the_others_and_gives_its_code(project):
    inline = """
        trap '' TERM
        (setsid sleep 600 &)
        touch "$SANDBOX_OUTPUT/$RANK"
        if ((RANK != 4)); then sleep 600; fi
        until (($(ls "$SANDBOX_OUTPUT" | wc -l) == 6)); do sleep 0.1; done
        echo "the real trouble"
        exit 42
    """
    status = project.run(
        {"a": {"inline": inline, "slurm_config": {"nodes": 2, "ntasks_per_node": 3}}}, expect=1
    )
    assert (status.task("a")["exit_code"], status.task("a")["reason"]) == (42, "exit code 42 on rank 4")
    failure = project.json("why", status.id)["failure"]
    assert (failure["rank"], failure["node"], failure["phase"]) == (4, 1, "command")
    assert (failure["lines"], failure["cause"]) == (["the real trouble"], None)
    project.assert_nothing_left(status.id)


def test_a_task_that_may_fail_stops_nothing_but_one_that_never_ran_does(project):
    may_fail = {"inline": "exit 3", "allow_to_fail": True}
    status = project.run({"a": may_fail, "unwanted": {"inline": "exit 1", "skip": True}, "b": TOUCH})
    assert (status["state"], status.states) == (
        "succeeded",
        {"a": "failed", "unwanted": "skipped", "b": "succeeded"},
    )

    status = project.run({"a": {"inline": "exit 3"}, "b": may_fail, "c": TOUCH}, expect=1)
    assert status.states == {"a": "failed", "b": "skipped", "c": "skipped"}
    project.assert_nothing_left(status.id)
    assert not (status.scratch / "c").exists()


def test_running_out_of_time_is_a_failure_even_with_exit_0(project):
    inline = """
        trap 'sleep 1; echo tidied >> "$SANDBOX_OUTPUT/grace"; exit 0' TERM
        : > "$SANDBOX_OUTPUT/listening"
        sleep 600 & wait
    """
    for limit in ("0:12" if project.target.image_kind else "0:04", "0:40"):
        status = project.run({"a": {"inline": inline, "slurm_config": {"time": limit}}, "b": TOUCH}, expect=1)
        if (status.scratch / "a/listening").exists():  # on a busy machine, time may be up before it begins
            break
    assert (status.states, status.task("a")["reason"]) == ({"a": "failed", "b": "skipped"}, "time limit")
    assert status.task("a")["exit_code"] == 143
    assert status.read("a/grace") == "tidied"
    project.assert_nothing_left(status.id)


def test_background_children_end_with_their_task(project):
    status = project.run(
        {"a": {"inline": "sleep 600 &\n(setsid sleep 600 &)\necho one\necho two > /dev/stderr"}}
    )
    said, _, note = project.logs(status.id, "a", "--rank=0").partition("launcher: note: ")
    assert said == "one\ntwo\n" and "what it left running is killed" in note
    project.assert_nothing_left(status.id)


def test_a_reader_of_a_pipe_finishes_its_file_after_the_command(project):
    """With many an exec, during which a process has no environment to be known by."""
    inline = """sleep 600 | cat &
        seq 3 | tee >(sleep 0.5; exec $(printf 'env %.0s' {1..200}) xargs -n 1 sh -c 'sleep 0.1; echo $0' > "$SANDBOX_OUTPUT/all" 2>&1) > /dev/null"""
    status = project.run({"a": {"inline": inline}})
    assert status.read("a/all").split() == ["1", "2", "3"]
    assert "warning" not in project.logs(status.id)
    project.assert_nothing_left(status.id)


def test_independent_tasks_run_side_by_side(project):
    def meeting(other):
        inline = 'touch "$SANDBOX_OUTPUT/here"; ' + awaiting(f"$SANDBOX_SCRATCH/{other}/here")
        return {"inline": inline, "needs": []}

    after = {"inline": 'ls "$SANDBOX_SCRATCH"/{a,b}/here', "needs": ["a", "b"]}
    status = project.run({"after": after, "a": meeting("b"), "b": meeting("a")})
    assert set(status.states.values()) == {"succeeded"}


@pytest.mark.on("host", "slurm")
def test_retries_run_out(project):
    status = project.run({"a": {"inline": "exit $((10 + SANDBOX_ATTEMPT))", "retries": 2}}, expect=1)
    assert (status.task("a")["attempts"], status.task("a")["exit_code"]) == (3, 13)
    project.assert_nothing_left(status.id)


@pytest.mark.on("host")
def test_a_task_that_may_fail_is_not_excused_for_being_lost(project):
    status = project.detach(
        {"a": {"inline": 'echo yes > "$SANDBOX_OUTPUT/begun"; sleep 600'}, "b": TOUCH}, allow_to_fail=True
    )
    project.await_output(status, "a/begun")
    os.kill(int(next(project.home.glob("runs/*/submissions/1/supervisor.pid")).read_text()), signal.SIGKILL)
    status = project.json("wait", status.id, expect=1)
    # `b` was free to start, as it is on Slurm, but nothing was left to start it.
    ends = [(task["state"], task["reason"], task["attempts"]) for task in status["tasks"]]
    assert ends == [("failed", "the supervisor died", 1), ("failed", "the supervisor died", 0)]


@pytest.mark.on("host")
def test_resume_runs_a_task_that_is_no_longer_skipped(project):
    status = project.run({"a": {"inline": "exit 9", "skip": True}, "b": TOUCH})
    status = project.json("resume", status.id, "pipeline.tasks.a.skip=false", expect=1)
    assert (status.task("a")["exit_code"], status.states["b"]) == (9, "skipped")
    assert project.json("resume", status.id, "pipeline.tasks.a.skip=true").states["b"] == "succeeded"


@pytest.mark.on("host")
def test_resume_repeats_what_went_ahead_without_a_failed_shard(project):
    part = '((SANDBOX_SHARD + SANDBOX_ATTEMPT > 1)); echo $SANDBOX_SHARD > "$SANDBOX_OUTPUT/part"'
    tasks = {
        "a": {"inline": part, "allow_to_fail": True, "slurm_config": {"array": "0-1"}},
        "each": {"inline": "true", "needs_each": ["a"]},
        "sum": {"inline": 'cat "$SANDBOX_SCRATCH"/a/*/part >> "$SANDBOX_OUTPUT/all"', "needs": ["a"]},
    }
    status = project.run(tasks)
    assert status.read("sum/all") == "1"
    assert "nothing left" in project.launcher("resume", status.id, "a.skip=true").stderr
    assert project.json("resume", status.id).read("sum/all") == "0\n1"
    assert not (status.scratch.parent / "records/tasks/each/1/2").exists()


def janitor_of(status, rank):
    """The copy of a rank's first process that is not its child."""
    processes = processes_of(status.id)
    copies = [pid for pid, command in processes.items() if command == processes[rank] and pid != rank]
    (janitor,) = (pid for pid in copies if parent_of(pid) != rank)
    return janitor


@pytest.mark.on("host", "pyxis")
def test_a_rank_does_without_its_janitor(project):
    inline = """
        echo $PPID > "$SANDBOX_OUTPUT/rank"
        until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done
        yes | head -n 1 || echo "${PIPESTATUS[0]}" > "$SANDBOX_OUTPUT/broken-pipe"
    """
    status = project.detach({"a": {"inline": inline}})
    os.kill(janitor_of(status, int(project.await_output(status, "a/rank"))), signal.SIGKILL)
    (status.scratch / "go").touch()
    assert project.json("wait", status.id).read("a/broken-pipe") == "141"  # the command's PIPE is as usual


@pytest.mark.on("pyxis", "slurm-enroot-only", "slurm-apptainer")  # it signals ranks on this machine
@pytest.mark.essential
def test_a_killed_ranks_children_are_ended_even_after_its_container_has_gone(project):
    inline = '(setsid sleep 600 &); echo $PPID > "$SANDBOX_OUTPUT/rank"; sleep 600'
    status = project.detach({"a": {"inline": inline}})
    rank = int(project.await_output(status, "a/rank"))
    janitor = janitor_of(status, rank)
    os.kill(janitor, signal.SIGSTOP)  # as on a busy node
    try:
        os.kill(rank, signal.SIGKILL)
        project.json("wait", status.id, expect=1)
    finally:
        with contextlib.suppress(ProcessLookupError):  # with cgroups, Slurm has killed it too
            os.kill(janitor, signal.SIGCONT)
    project.assert_nothing_left(status.id, seconds=20)
