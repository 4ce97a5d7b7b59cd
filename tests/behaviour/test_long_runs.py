"""Detaching, interrupting, cancelling, resuming and continuing."""

import os
import shutil
import signal

import pytest

from tests.support.engine import FaultyEngine
from tests.support.project import AWAIT_GO, eventually, output_of

HOLD = f'touch "$SANDBOX_OUTPUT/begun"; {AWAIT_GO}'
CHECKPOINTING = """
    import os, pathlib, signal, sys, time

    steps = pathlib.Path(os.environ["SANDBOX_OUTPUT"], "steps")
    done = int(steps.read_text()) if steps.exists() else 0

    def checkpoint(*_):
        time.sleep(0.3)
        steps.write_text(str(done + 1))
        sys.exit(0)

    signal.signal(signal.SIGUSR1, checkpoint)
    if done < 2:
        time.sleep(600)
    print("trained")
"""


def begun(project, task="a"):
    """The status of the project's one run, once `task` is at work."""
    # Not `**`, which fails if a folder goes away while it looks.
    patterns = [f"{base}/*/scratch/{task}/begun" for base in ("home/runs", "jobs")]
    eventually(lambda: any(any(project.folder.glob(each)) for each in patterns), f"task {task} to begin")
    return project.json("status", "last")


@pytest.mark.on("host", "slurm", "podman")
def test_the_idle_limit_of_a_login_shell_ends_no_task(project):
    assert project.run({"a": {"inline": "sleep 4"}}, env={"TMOUT": "1"}).states == {"a": "succeeded"}


def test_killing_the_launcher_stops_nothing(project):
    project.pipeline({"a": {"inline": HOLD}, "b": {"inline": "echo second; exit 5"}})
    attached = project.start("run", "p.yaml")
    status = begun(project)
    os.killpg(attached.pid, signal.SIGKILL)
    attached.communicate()
    assert "wait for it, or cancel it first" in project.launcher("resume", status.id, expect=2).stderr
    (status.scratch / "go").touch()
    assert project.logs(status.id[:-2], "b", "--follow", "--rank=0") == "second\n"
    status = project.json("wait", status.id, expect=1)
    assert (status.states, status.task("b")["exit_code"]) == ({"a": "succeeded", "b": "failed"}, 5)
    assert [(run["run_id"], run["state"]) for run in project.json("ls")] == [(status.id, "failed")]


@pytest.mark.essential
def test_one_ctrl_c_leaves_nothing_behind(project):
    inline = f"""
        trap 'echo tidied > "$SANDBOX_OUTPUT/grace"; exit 0' TERM
        (setsid sleep 600 &)
        {HOLD} & wait
        while :; do sleep 0.1 || :; done  # Slurm may signal the children first
    """
    project.pipeline({"a": {"inline": inline, "retries": 3, "allow_to_fail": True}, "b": {"inline": "true"}})
    attached = project.start("run", "p.yaml")
    status = begun(project)
    os.killpg(attached.pid, signal.SIGINT)
    _, said = attached.communicate(timeout=120)
    assert attached.returncode == 130, said
    project.assert_nothing_left(status.id)
    status = project.json("wait", status.id, expect=1)
    assert (status["state"], status.states) == ("cancelled", {"a": "cancelled", "b": "cancelled"})
    assert (status.read("a/grace"), status.task("a")["attempts"]) == ("tidied", 1)


@pytest.mark.on("host", "docker", "slurm", "ssh")
def test_cancel_touches_no_other_run_and_ctrl_c_on_wait_cancels_nothing(project):
    spared, doomed = (project.detach({"a": {"inline": f"trap '' TERM; {HOLD}"}}) for _ in range(2))
    eventually(lambda: all((run.scratch / "a/begun").exists() for run in (spared, doomed)), "both runs")
    waiting = project.start("wait", spared.id)
    assert waiting.stderr.readline().startswith("a: ")
    os.killpg(waiting.pid, signal.SIGINT)
    waiting.communicate()
    assert waiting.returncode == 130
    assert project.json("cancel", doomed.id)["state"] == "cancelled"
    project.assert_nothing_left(doomed.id)
    (spared.scratch / "go").touch()
    project.json("wait", spared.id)
    assert project.json("cancel", spared.id)["state"] == "succeeded"


@pytest.mark.on("host", "docker")
def test_a_supervisor_that_dies_takes_its_tasks_along_and_says_so(project):
    status = project.detach({"a": {"inline": HOLD}, "b": {"inline": "true"}})
    begun(project)
    os.kill(int(next(project.home.glob("runs/*/submissions/1/supervisor.pid")).read_text()), signal.SIGKILL)
    status = project.json("wait", status.id, expect=1)
    assert (status.states, status.task("a")["reason"]) == (
        {"a": "failed", "b": "skipped"},
        "the supervisor died",
    )
    project.assert_nothing_left(status.id)
    (status.scratch / "go").touch()
    assert project.json("resume", status.id).task("a")["attempts"] == 2


@pytest.mark.on("host", "docker", "slurm", "pyxis")
def test_three_time_limits_of_work_continue_from_checkpoints(project):
    project.write("train.py", CHECKPOINTING)
    seconds = 10 if project.target.name == "pyxis" else 4  # until the warning; an image takes time to unpack
    task = {
        "inline": "trap 'echo bye' EXIT; python train.py | cat",
        "continuations": 6,  # on a busy machine, a warning may come before the program listens
        "slurm_config": {"time": "0:25", "signal": f"USR1@{25 - seconds}"},
    }
    status = project.run({"a": task, "b": {"inline": "true"}})
    assert (status.task("a")["attempts"] >= 3, int(status.read("a/steps")) >= 2) == (True, True)
    assert "trained" in project.logs(status.id, "a", f"--attempt={status.task('a')['attempts']}")


@pytest.mark.on("host", "slurm")
def test_a_task_is_not_done_when_its_continuations_are_used_up(project):
    task = {"inline": "sleep 600", "continuations": 1, "slurm_config": {"time": "0:02"}}
    status = project.run({"a": task, "b": {"inline": "true"}}, expect=1)
    assert (status.task("a")["attempts"], status.task("a")["reason"]) == (2, "time limit")
    assert status.states["b"] == "skipped"
    project.assert_nothing_left(status.id)


@pytest.mark.on("host", "ssh")
def test_resume_ships_the_current_code_only_when_asked(project):
    project.write("job.sh", "exit 4")
    status = project.run(
        {"a": {"inline": 'echo once >> "$SANDBOX_OUTPUT/ran"'}, "b": {"script": "job.sh"}}, expect=1
    )
    project.write("job.sh", "exit 0")
    assert project.json("resume", "last", expect=1).task("b")["exit_code"] == 4
    mended = project.json("resume", "last", "--current-code")
    assert (mended.task("b")["attempts"], mended.read("a/ran")) == (3, "once")
    assert mended["provenance"]["code_hash"] != status["provenance"]["code_hash"]
    assert project.json("resume", "last").task("b")["attempts"] == 3


@pytest.mark.on("host", "docker", "pyxis", "ssh")
def test_a_shell_has_the_tasks_sandbox_and_leaves_nothing(project, index):
    task = {
        "inline": "exit 1",
        "reqs": "greeter",
        "environment": index.environment | {"TOKEN": "host:MY_TOKEN"},
    }
    project.pipeline({"first": {"inline": "exit 1"}, "a": task})
    shell = project.start("shell", "p.yaml", "a", stdin=-1, env={"MY_TOKEN": "t0ken"})
    stdout, stderr = shell.communicate('echo "$(greeter) $TOKEN $(ls)"; exit 7\n', timeout=120)
    assert (shell.returncode, stdout.splitlines()[-1:]) == (7, ["greeter 1.0 t0ken p.yaml"]), stderr
    assert list(project.folder.glob("**/submissions")) == []


@pytest.mark.on("host")
def test_a_machine_that_cannot_see_the_lock_does_not_declare_a_run_dead(project):
    status = project.detach({"a": {"inline": HOLD}})
    begun(project)
    folder = project.home / "runs" / status.id
    (folder / "lock").unlink()
    record = folder / "run.json"
    record.write_text(
        record.read_text().replace(f'"launched_from": "{os.uname().nodename}"', '"launched_from": "other"')
    )
    assert project.json("status", status.id)["state"] == "running"
    (status.scratch / "go").touch()
    project.json("wait", status.id)


@pytest.mark.on("host", "slurm")
def test_resume_keeps_the_order_through_a_task_that_is_done(project):
    tasks = {
        "a": {
            "inline": 'test $SANDBOX_ATTEMPT = 2; sleep 2; touch "$SANDBOX_OUTPUT/made"',
            "allow_to_fail": True,
        },
        "b": {"inline": "true"},
        "c": {"inline": 'test -e "$SANDBOX_SCRATCH/a/made"'},
    }
    project.run(tasks, expect=1)
    refused = project.launcher("resume", "last", "a.skip=true", "pipeline.tasks.b.inline=x", expect=2)
    assert "has succeeded" in refused.stderr
    assert set(project.json("resume", "last").states.values()) == {"succeeded"}


@pytest.mark.on("host", "slurm")
def test_the_warning_of_the_time_limit_spares_services(project):
    listening = (
        "trap 'touch \"$SANDBOX_OUTPUT/{0}\"' USR1; until [[ -e $SANDBOX_OUTPUT/{1} ]]; do sleep 0.1; done"
    )
    task = {
        "inline": listening.format("command", "command") + "; sleep 1",
        "services": {"s": {"inline": listening.format("service", "never"), "ready": {"command": "true"}}},
        "slurm_config": {"time": "0:59", "signal": "USR1@53"},
    }
    assert [path.name for path in project.run({"a": task}, expect=1).scratch.glob("a/*")] == ["command"]


@pytest.mark.on("host", "slurm")
def test_a_cancelled_array_that_may_fail_is_cancelled_not_failed(project):
    array = {
        "inline": f"test $SANDBOX_SHARD = 1; {HOLD}",
        "allow_to_fail": True,
        "slurm_config": {"array": "0-1"},
    }
    status = project.detach({"a": array, "b": {"inline": "true"}})
    eventually(lambda: project.json("status", "last").task("a")["shards"]["failed"], "shard 0 to fail")
    status = project.json("cancel", status.id)
    assert (status["state"], status.states) == ("cancelled", {"a": "cancelled", "b": "cancelled"})


@pytest.mark.on("docker-only")
def test_a_container_that_the_engine_makes_after_the_supervisor_died_is_removed(project):
    with FaultyEngine(project.folder / "engine.sock", "slow") as engine:
        project.environment["DOCKER_HOST"] = engine.address
        status = project.detach({"a": {"inline": "true"}})
        assert engine.is_holding.wait(90)
        pid = (project.home / "runs" / status.id / "submissions/1/supervisor.pid").read_text()
        os.kill(int(pid), signal.SIGKILL)
        assert "supervisor died" in project.json("wait", status.id, expect=1).task("a")["reason"]
        assert engine.has_made.wait(90)
    assert output_of("docker", "ps", "--all", "--quiet", f"--filter=id={engine.container}") == ""


@pytest.mark.on("docker-only")
def test_a_container_is_removed_although_the_engine_restarts_just_then(project):
    project.run({"a": {"inline": "true"}})  # so that the image's accounts are known
    with FaultyEngine(project.folder / "engine.sock", "restart") as engine:
        status = project.run({"a": {"inline": "true"}}, env={"DOCKER_HOST": engine.address})
    assert engine.fault is None
    project.assert_nothing_left(status.id, seconds=5)


@pytest.mark.on("host", "slurm")
def test_a_daemon_is_killed_although_a_signal_ends_the_search_for_it(project):
    """Slurm's TERM goes to every process of a step, and so to the rank's own grep."""
    once = f"[[ $* == *SANDBOX_PROCESS_MARK* ]] && mkdir {project.folder}/struck 2>/dev/null && kill -TERM $$"
    project.stand_in("grep", f'{once}; exec {shutil.which("grep")} "$@"')
    inline = '(setsid sh -c "echo > up; exec sleep 600" &); until [[ -e up ]]; do sleep 0.01; done'
    status = project.run({"a": {"inline": inline}})
    assert (project.folder / "struck").exists()
    project.assert_nothing_left(status.id)


SAVES = """
    import os, signal, sys, time
    signal.signal(signal.SIGUSR1, lambda *_: (time.sleep(0.3), print("saved", file=open(sys.argv[1], "w")), sys.exit()))
    time.sleep(600 * (os.environ["SANDBOX_ATTEMPT"] == "1"))
"""


@pytest.mark.on("host", "docker-only", "slurm")
def test_no_command_of_a_script_follows_the_one_that_was_warned(project):
    # It forks, as for a data loader's worker.
    forks = "open(sys.argv[1] + '.ready', 'w'); os.environ['SANDBOX_ATTEMPT'] == '1' and os.fork(); time.sleep(600"
    project.write("save.py", SAVES.replace("time.sleep(600", forks))
    then = 'echo $SANDBOX_ATTEMPT >> "$SANDBOX_OUTPUT/next"'
    project.write("t.sh", f'python save.py "$SANDBOX_OUTPUT/saved" & wait; {then}')
    project.write("inner.sh", f'python save.py "$SANDBOX_OUTPUT/saved"; {then}')
    forms = {"inline": f"bash inner.sh; ((SANDBOX_ATTEMPT > 1)) || {then}", "script": "t.sh"}
    keys = {"needs": [], "continuations": 1, "slurm_config": {"time": "0:59", "signal": "USR1@57"}}
    tasks = {form: keys | {form: text} for form, text in forms.items()}
    # A shell that has its trap before the program has its handler would get the signal alone.
    first = f'cd "$SANDBOX_OUTPUT"; ((SANDBOX_ATTEMPT == 1)) || {{ {then}; exit; }}'
    start = 'python "$SANDBOX_CODE/save.py" saved & p=$!; until [[ -e saved.ready ]]; do sleep 0.05; done'
    project.write("saves.sh", "trap 'sleep 0.5; echo saved > saved; exit' USR1; sleep 600 & wait")
    for form, text in {
        "trap": f"{start}; trap 'kill -USR1 $p' USR1; wait $p || wait $p",
        "subshell": f"({start}; trap : USR1; wait; true)",
        "bash": 'bash "$SANDBOX_CODE/saves.sh" & wait',
    }.items():
        tasks[form] = keys | {"inline": f"{first}; {text}; {then}"}
    tasks["loop"] = keys | {
        "inline": f'echo 1 | while read -r; do python save.py "$SANDBOX_OUTPUT/saved"; {then}; done'
    }
    status = project.run(tasks)
    for form in tasks:
        assert (status.read(f"{form}/saved"), status.read(f"{form}/next")) == ("saved", "2")


@pytest.mark.on("host", "slurm")
def test_a_save_after_the_warning_outlasts_another_rank_and_its_own_script(project):
    project.write("save.py", SAVES.replace("0.3", "2"))
    inline = """((SANDBOX_ATTEMPT == 1)) || exit 0
    trap 'exit 1' USR1
    ((SANDBOX_RANK)) && { sleep 600 & wait; }
    python save.py "$SANDBOX_OUTPUT/saved" & wait"""
    limits = {"time": "0:59", "signal": "USR1@56", "ntasks_per_node": 2}
    status = project.run({"a": {"inline": inline, "continuations": 1, "slurm_config": limits}})
    assert status.read("a/saved") == "saved"
