"""A real Slurm that refuses, requeues, forgets and stutters. Stand-ins wrap its commands to make it so."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.project import eventually, forget_final_status, output_of, queued_jobs

pytestmark = pytest.mark.on("slurm")

HOLD = 'echo yes > "$SANDBOX_OUTPUT/begun"; until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done'
COUNT = {"inline": 'echo ran >> "$SANDBOX_OUTPUT/count"'}


def wrap(project, command, script):
    """`script` finds the real command in $real, and a folder for its notes in $notes."""
    project.stand_in(command, f"real={shutil.which(command)} notes={project.folder}\n{script}")


@pytest.mark.on("slurm", "ssh")
def test_a_refused_second_job_leaves_no_first_job(project):
    second = {
        "inline": "true",
        "environment": {"T": "host:MY_TOKEN"},
        "slurm_config": {"partition": "nonesuch"},
    }
    project.pipeline({"a": COUNT, "b": second})
    said = project.launcher("run", "p.yaml", expect=3, env={"MY_TOKEN": "t"}).stderr
    assert "Slurm refused task b, so nothing is queued" in said
    status = project.json("status", "last")
    assert (status["state"], status.states) == ("failed", {"a": "skipped", "b": "failed"})
    assert queued_jobs(status.id) == []
    assert list(status.scratch.iterdir()) == list(project.folder.glob("**/secrets/*")) == []
    assert project.json("why", "last")["failure"]["phase"] == "submit"
    mended = project.json(
        "resume", "last", "pipeline.tasks.b.slurm_config.partition=cpu", env={"MY_TOKEN": "t"}
    )
    assert mended.read("a/count") == "ran"


def test_a_job_that_could_never_start_is_refused_before_the_queue(project):
    project.pipeline({"a": {"inline": "true", "slurm_config": {"nodes": 2, "partition": "cpu"}}})
    assert "Slurm would refuse task a" in project.launcher("run", "p.yaml", expect=3).stderr
    assert project.run_ids() == []


@pytest.mark.on("slurm", "pyxis")
def test_a_requeued_job_installs_again_keeps_both_logs_and_its_dependents(project, index):
    task = {
        "reqs": "greeter",
        "inline": f'echo "attempt $SANDBOX_ATTEMPT: $(greeter)"; {HOLD}',
        "environment": index.environment | {"T": "host:MY_TOKEN"},
        "slurm_config": {"requeue": True, "ntasks_per_node": 2},
    }
    task["inline"] += "; [[ $T == kept ]]"
    status = project.detach({"a": task, "b": COUNT}, "--no-cache", env={"MY_TOKEN": "kept"})
    project.await_output(status, "a/begun")
    eventually(lambda: project.logs(status.id, "a").count("attempt 1") == 2, "both ranks")
    output_of("scontrol", "requeue", status.task("a")["job_id"])
    eventually(lambda: project.json("status", status.id).states["a"] == "pending", "the requeue")
    (status.scratch / "go").touch()
    status = project.json("wait", status.id)
    assert (status.task("a")["attempts"], len(index.downloads), status.read("b/count")) == (2, 2, "ran")
    log = project.logs(status.id, "a", "--rank=1").replace("Terminated\n", "")  # bash's word on a child
    assert log == "attempt 1: greeter 1.0\nattempt 2: greeter 1.0\n"


def test_a_requeued_job_is_started_early_although_slurm_missed_the_first_request(project):
    status = project.detach({"a": {"inline": HOLD, "slurm_config": {"requeue": True}}})
    project.await_output(status, "a/begun")
    output_of("scontrol", "requeue", status.task("a")["job_id"])
    eventually(lambda: "PENDING" in queued_jobs(status.id)[0], "the requeue")
    (status.scratch / "go").touch()
    # The controller is away for one round: the first scontrol fails, and so does the squeue after it.
    wrap(
        project,
        "scontrol",
        'mkdir "$notes/away" && exit 1; touch "$notes/asked-again"; exec "$real" "$@"',
    )
    wrap(project, "squeue", '[[ -d $notes/away ]] && mkdir "$notes/back" 2>&- && exit 1; exec "$real" "$@"')
    project.json("wait", status.id)
    assert (project.folder / "asked-again").exists()


def test_scancel_by_hand_is_a_cancellation_and_uses_no_retry(project):
    status = project.detach({"a": {"inline": HOLD, "retries": 2}, "b": COUNT})
    project.await_output(status, "a/begun")
    output_of("scancel", status.task("a")["job_id"])
    status = project.json("wait", status.id, expect=1)
    assert (status["state"], status.states) == ("cancelled", {"a": "cancelled", "b": "skipped"})
    assert status.task("a")["attempts"] == 1
    project.assert_nothing_left(status.id)


@pytest.mark.parametrize("only", [(), ("a",)], ids=["run", "task"])
def test_a_rank_that_a_cancel_kills_before_its_job_knows_is_cancelled_not_out_of_memory(project, only):
    status = project.detach({"a": {"inline": f"{HOLD}; kill -KILL $$"}})
    project.await_output(status, "a/begun")
    # As with a step that is still starting: it gets KILL, and the batch script gets TERM only afterwards.
    kill_first = f"""
        touch {status.scratch}/go
        until [[ -e {status["run_dir"]}/records/tasks/a/0/1/failure ]]; do sleep 0.01; done
        exec "$real" "$@"
    """
    wrap(project, "scancel", kill_first)
    status = project.json("cancel", status.id, *only)
    assert status.states == {"a": "cancelled"}
    assert "memory" not in project.launcher("why", status.id, expect=None).stdout


@pytest.mark.on("host", "slurm", "hold")
def test_a_task_that_failed_before_the_cancel_stays_failed(project):
    one_is_slow_to_stop = f"""
        if ((SANDBOX_RANK == 0)); then trap '' TERM; {HOLD}; fi
        until [[ -e $SANDBOX_OUTPUT/begun ]]; do sleep 0.1; done
        exit 3
    """
    status = project.detach({"a": {"inline": one_is_slow_to_stop, "slurm_config": {"ntasks_per_node": 2}}})
    eventually(Path(status["run_dir"], "records/tasks/a/0/1/failure").exists, "the failure")
    time.sleep(0.05)  # file times are coarser than the clock
    status = project.json("cancel", status.id)
    assert (status.states, status.task("a")["exit_code"]) == ({"a": "failed"}, 3)


def test_an_sbatch_that_times_out_after_accepting_doubles_nothing(project):
    complaint = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    wrap(project, "sbatch", f'"$real" "$@" >/dev/null; echo "{complaint}" >&2; exit 1')
    status = project.run({"a": COUNT, "b": COUNT})
    assert status.read("a/count") == status.read("b/count") == "ran"


def test_a_parent_cannot_end_before_its_child_is_submitted(project):
    wrap(
        project,
        "sbatch",
        '[[ $* == *--dependency* ]] && sleep 3 && ls "$notes"/home/runs/*/scratch > "$notes/early"; exec "$real" "$@"',
    )
    status = project.run({"a": {"inline": "exit 1"}, "b": COUNT}, expect=1)
    assert ((project.folder / "early").read_text(), status.states["b"]) == ("", "skipped")


def test_a_launcher_killed_while_submitting_leaves_one_whole_run(project):
    wrap(
        project,
        "sbatch",
        '[[ $* == *--dependency* ]] && touch "$notes/halfway" && sleep 1; exec "$real" "$@"',
    )
    project.pipeline({"a": COUNT, "b": COUNT})
    attached = project.start("run", "p.yaml")
    eventually((project.folder / "halfway").exists, "the second sbatch")
    os.killpg(attached.pid, signal.SIGKILL)
    status = project.json("wait", "last")
    assert status.read("a/count") == status.read("b/count") == "ran"


def test_ctrl_c_while_submitting_leaves_nothing(project):
    wrap(
        project,
        "sbatch",
        '[[ $* == *--dependency* ]] && touch "$notes/halfway" && sleep 1; exec "$real" "$@"',
    )
    project.pipeline({"a": {"inline": HOLD}, "b": COUNT})
    attached = project.start("run", "p.yaml")
    eventually((project.folder / "halfway").exists, "the second sbatch")
    os.killpg(attached.pid, signal.SIGINT)
    attached.communicate(timeout=120)
    assert attached.returncode == 130
    project.assert_nothing_left(project.run_ids()[0])


def test_a_failing_squeue_changes_no_state_and_files_alone_are_enough(project):
    status = project.detach({"a": {"inline": HOLD}})
    project.await_output(status, "a/begun")
    wrap(project, "squeue", "echo 'slurm_load_jobs error: Socket timed out' >&2; exit 1")
    during = project.json("status", status.id)
    assert (during["state"], "squeue failed" in during.stderr) == ("running", True)
    (status.scratch / "go").touch()
    project.json("wait", status.id)


@pytest.mark.parametrize("accounting", [True, False])
def test_a_job_that_slurm_has_forgotten_does_not_wait_for_ever(project, accounting):
    if not accounting:
        project.environment["SLURM_CONF"] = os.environ["LAUNCHER_TEST_SLURM_CONF_NO_ACCOUNTING"]
    status = project.detach(
        {"a": {"inline": "true", "slurm_config": {"additional_parameters": {"begin": "now+1hour"}}}}
    )
    assert status.task("a")["state"] == "pending"
    output_of("scancel", status.task("a")["job_id"])
    wrap(project, "squeue", "exit 0")
    task = project.json("wait", status.id, expect=1).task("a")
    assert task["state"] == ("cancelled" if accounting else "failed")
    assert accounting or "forgotten" in task["reason"]


def test_a_result_that_shows_up_after_the_job_has_gone_is_a_success(project):
    status = project.detach({"a": {"inline": 'echo \'{"n": 1}\' > "$SANDBOX_OUTPUT/metrics.json"; ' + HOLD}})
    project.await_output(status, "a/begun")
    (status.scratch / "go").touch()
    project.assert_nothing_left(status.id)
    result = next(project.home.glob("runs/*/records/tasks/a/0/1/result"))
    hidden = result.rename(project.folder / "result")
    wrap(project, "squeue", "exit 0")
    wrap(project, "sacct", "exit 1")
    assert project.json("status", status.id)["state"] == "running"
    hidden.rename(result)
    assert project.json("wait", status.id).task("a")["metrics"] == {"n": 1}


def test_no_status_is_final_without_its_result_and_the_run_can_still_be_resumed(project):
    status = project.run({"a": COUNT, "b": {"inline": "((SANDBOX_ATTEMPT == 2))"}}, expect=1)
    project.assert_nothing_left(status.id)
    folder = Path(status["run_dir"])
    (folder / "records/tasks/a/0/1/result").unlink()
    forget_final_status(status)
    long_ago = {status.task("a")["job_id"]: ["COMPLETED"]}  # as seen at time 0
    (folder / "submissions/1/scheduler.json").write_text(json.dumps(long_ago))
    assert project.json("status", status.id).states == {"a": "succeeded", "b": "failed"}
    assert not (folder / "submissions/1/status.json").exists()
    assert project.json("resume", status.id).task("a")["attempts"] == 1


def test_a_node_that_dies_under_a_job_is_reported(project):
    """Only root can stop a slurmd, so here Slurm's word for it is put into its real answer."""
    status = project.detach({"a": {"inline": HOLD}, "b": COUNT})
    project.await_output(status, "a/begun")
    wrap(project, "squeue", '"$real" "$@" | sed "s/|RUNNING|/|NODE_FAIL|/"')
    status = project.json("wait", status.id, expect=1)
    assert (status.task("a")["reason"], status.states["b"]) == ("node failure", "skipped")
    project.assert_nothing_left(status.id)


def many_jobs():
    """Enough to be submitted and released in overlapping calls. They never start."""
    later = {"additional_parameters": {"begin": "now+1hour"}}
    return {f"t{number}": {"inline": "true", "needs": [], "slurm_config": later} for number in range(35)}


@pytest.mark.on("slurm", "nemo-slurm")
def test_each_of_many_jobs_is_known_by_its_own_id_and_released(project):
    status = project.detach(many_jobs() | {"last": {"inline": "true", "needs": ["t34"]}})
    lines = output_of("squeue", "--noheader", "--format=%j %i %Q %E").splitlines()
    jobs = {line.split(".")[1]: line.split()[1:] for line in lines if status.id in line}
    assert {name: job[0] for name, job in jobs.items()} == {
        each["name"]: each["job_id"] for each in status["tasks"]
    }
    assert all(int(job[1]) for job in jobs.values())  # a held job has no priority
    assert jobs["last"][2] == f"afterok:{jobs['t34'][0]}(unfulfilled)"


@pytest.mark.parametrize(
    ("command", "fails_if"), [("sbatch", "$* == *.t20.*"), ("scontrol", "$2 != *,*,*,*,*")]
)
def test_one_failed_call_among_many_withdraws_every_job(project, command, fails_if):
    wrap(
        project, command, f'[[ {fails_if} ]] && echo "submission failed: no" >&2 && exit 1; exec "$real" "$@"'
    )
    project.pipeline(many_jobs())
    said = project.launcher("run", "p.yaml", "--detach", expect=3).stderr
    assert f"Slurm refused {'task t20' if command == 'sbatch' else 'the pipeline'}" in said
    assert ("any that had started are cancelled" in said) == (command == "scontrol")
    assert queued_jobs(project.run_ids()[0]) == []


def test_a_large_array_costs_one_sbatch_and_one_query(project):
    for command in ("sbatch", "squeue", "sacct", "scontrol"):
        wrap(project, command, f'echo {command} >> "$notes/calls"; exec "$real" "$@"')
    waiting = {"array": "0-99%2", "additional_parameters": {"begin": "now+1hour"}}
    project.detach({"a": {"inline": "true", "slurm_config": waiting}})
    calls = project.folder / "calls"
    assert calls.read_text().split().count("sbatch") == 1
    project.detach({"a": {"inline": "true", "slurm_config": waiting}})
    for command in (["status", "last"], ["ls"]):
        calls.unlink()
        assert "pending" in project.launcher(*command).stdout
        assert calls.read_text().split() == ["squeue"]
    # Slurm gives a reason only at its next round of scheduling.
    assert eventually(lambda: project.json("status", "last").task("a")["reason"]) == "BeginTime"
    assert project.json("cancel", "last").task("a")["state"] == "cancelled"


def test_slurm_gets_the_options_that_were_asked_for_as_they_were_written(project):
    comment = 'it\'s "a" \\ # $(b) %j'
    config = {"nodes": 2, "gpus_per_node": 1, "cpus_per_task": 2, "mem": "1G", "time": "90m", "mpi": "pmi2"}
    inline = 'scontrol show job "$SLURM_JOB_ID" > "$SANDBOX_OUTPUT/$PMI_RANK"; [[ -e /proc/self/fd/$PMI_FD ]]'
    status = project.run(
        {"a": {"inline": inline, "slurm_config": config | {"additional_parameters": {"comment": comment}}}}
    )
    shown = status.read("a/1")
    for setting in (
        "NumNodes=2",
        "gpu:1",
        "CPUs/Task=2",
        "MinMemoryNode=1G",
        "TimeLimit=01:30:00",
        "Requeue=0",
        f"Comment={comment}",
    ):
        assert setting in shown


def test_a_cluster_with_no_python3_is_refused_until_the_profile_names_one(project):
    tools = project.folder / "tools"
    tools.mkdir()
    slurm = os.path.dirname(shutil.which("sbatch"))
    subprocess.run(
        f"ln -s /usr/bin/* {tools}/; ln -sf {slurm}/* {tools}/; rm {tools}/python*", shell=True, check=True
    )
    task = {
        "inline": 'echo \'{"n": 1}\' > "$SANDBOX_OUTPUT/metrics.json"',
        "gates": [{"metric": "n", "min": 2}],
    }
    project.pipeline({"a": task})
    environment = {"PATH": str(tools)}
    assert "set `python`" in project.launcher("check", "p.yaml", env=environment, expect=3).stdout
    assert "set `python`" in project.launcher("doctor", env=environment).stdout
    project.profile(python="/usr/bin/python3")
    status = project.json("run", "p.yaml", env=environment, expect=1)
    assert status.task("a")["reason"] == "gate n: 1 is below the minimum 2.0"


def bystander_of(rank):
    children = output_of("pgrep", "--parent", str(rank)).split()
    (bystander,) = (pid for pid in children if os.path.realpath(f"/proc/{pid}/fd/1") == "/dev/null")
    return int(bystander)


@pytest.mark.parametrize("signalled", ["first process", "all processes", "all, and one is slow to die"])
def test_a_preemptions_grace_time_brings_one_term_and_a_requeue(project, signalled):
    """proctrack/cgroup signals a rank's first process, and this cluster's linuxproc all of them."""
    inline = """
        ((SANDBOX_ATTEMPT == 1)) || exec test "$T" = kept
        trap 'echo term >> "$SANDBOX_OUTPUT/terms"' TERM
        echo "$PPID" > "$SANDBOX_OUTPUT/entry"
        until [[ -e $SANDBOX_OUTPUT/terms ]]; do sleep 0.1 || true; done
        sleep 1 || true # long enough to notice a second one
    """
    task = {"inline": inline, "environment": {"T": "host:MY_TOKEN"}, "slurm_config": {"requeue": True}}
    status = project.detach({"a": task}, env={"MY_TOKEN": "kept"})
    entry = int(project.await_output(status, "a/entry"))
    if signalled == "first process":
        os.kill(entry, signal.SIGTERM)
    else:
        if signalled != "all processes":
            os.kill(bystander_of(entry), signal.SIGSTOP)
        output_of("scancel", "--signal=TERM", status.task("a")["job_id"])
    status = project.json("wait", status.id)
    assert (status.task("a")["attempts"], status.read("a/terms")) == (2, "term")


def test_a_job_that_slurm_starts_again_has_its_secrets_and_can_be_cancelled_meanwhile(project):
    inline = 'trap "" TERM; echo "$T" > "$SANDBOX_OUTPUT/$SANDBOX_ATTEMPT"; sleep 600'
    task = {
        "inline": inline,
        "environment": {"T": "host:MY_TOKEN"},
        "continuations": 1,
        "slurm_config": {"time": "1h"},
    }
    status = project.detach({"a": task}, env={"MY_TOKEN": "kept"})
    waiting = project.start("wait", status.id)
    assert project.await_output(status, "a/1") == "kept"
    output_of("scontrol", "requeue", status.task("a")["job_id"])
    assert project.await_output(status, "a/2") == "kept"
    waiting.kill()  # or it would hasten a third attempt
    waiting.communicate()
    output_of("scontrol", "requeue", status.task("a")["job_id"])
    assert project.json("cancel", status.id).task("a")["attempts"] == 2
    project.assert_nothing_left(status.id)


def test_the_last_shard_removes_the_secrets(project):
    task = {
        "inline": "[[ $T == kept ]]",
        "environment": {"T": "host:MY_TOKEN"},
        "slurm_config": {"array": "0-2%1"},
    }
    project.pipeline({"a": task})
    run_id = project.launcher("run", "p.yaml", "--detach", env={"MY_TOKEN": "kept"}).stdout.strip()
    project.assert_nothing_left(run_id, seconds=120)
    assert list(project.home.glob("runs/*/secrets/*")) == []
    project.json("wait", run_id)


@pytest.mark.on("pyxis", "slurm-enroot", "slurm-apptainer")
@pytest.mark.parametrize(
    ("number", "heard", "reason"),
    [(signal.SIGURG, "usr1", "time limit"), (signal.SIGTERM, "term", "stopped by Slurm")],
)
def test_signals_reach_the_command_from_the_ranks_first_process_alone(project, number, heard, reason):
    """As with proctrack/cgroup. URG is how the batch script passes on the warning of the time limit."""
    inline = """
        trap 'echo usr1 >> "$SANDBOX_OUTPUT/heard"; exit 0' USR1
        trap 'echo term >> "$SANDBOX_OUTPUT/heard"; exit 0' TERM
        echo "$$" > "$SANDBOX_OUTPUT/pid"
        while true; do sleep 0.1; done
    """
    status = project.detach({"a": {"inline": inline, "slurm_config": {"time": "1h", "signal": "USR1@60"}}})
    first = int(project.await_output(status, "a/pid"))
    while "slurmstepd" not in output_of(
        "ps", "-o", "comm=", parent := output_of("ps", "-o", "ppid=", str(first)).strip()
    ):
        first = int(parent)
    os.kill(first, number)
    status = project.json("wait", status.id, expect=1)
    assert (status.read("a/heard"), status.task("a")["reason"]) == (heard, reason)
    project.assert_nothing_left(status.id)


def test_a_step_that_a_restarted_controller_left_behind_blocks_nothing(project):
    holder = '"$real" sh -c "touch $notes/held; sleep 600" </dev/null >/dev/null 2>&1 &'
    wrap(project, "srun", f'{holder}\nuntil [[ -e $notes/held ]]; do sleep 0.1; done; exec "$real" "$@"')
    assert project.run({"a": COUNT | {"slurm_config": {"time": "1:30"}}}).read("a/count") == "ran"


def test_a_task_that_may_fail_and_is_cancelled_by_hand_holds_nothing_back(project):
    later = {"additional_parameters": {"begin": "now+1hour"}}
    first = {"inline": "true", "allow_to_fail": True, "slurm_config": later}
    status = project.detach({"a": first, "b": COUNT | {"slurm_config": later}})
    output_of("scancel", status.task("a")["job_id"])
    assert project.json("status", "last").states == {"a": "cancelled", "b": "pending"}
    output_of("scontrol", "update", f"JobId={status.task('b')['job_id']}", "StartTime=now")
    assert project.json("wait", "last", expect=1).states == {"a": "cancelled", "b": "succeeded"}


def test_more_cpus_than_a_node_has_are_refused_not_queued_for_ever(project):
    project.pipeline({"a": COUNT | {"slurm_config": {"cpus_per_task": 99}}})
    assert "Slurm would refuse task a" in project.launcher("run", "p.yaml", "--detach", expect=3).stderr


WARNED = """
    trap 'echo warned > "$SANDBOX_OUTPUT/warned"; exit 0' USR1
    for _ in {1..450}; do sleep 0.1; done
"""


@pytest.mark.parametrize("failing_calls", ["1", "2", "*"])
def test_the_warning_comes_although_the_jobs_own_squeue_fails(project, failing_calls):
    """The job asks when it starts, and again just before it acts."""
    script = f"""
        [[ $* == *%L* ]] || exec "$real" "$@"
        echo >> "$notes/asked"
        [[ $(wc -l < "$notes/asked") == {failing_calls} ]] && exit 1
        exec "$real" "$@"
    """
    wrap(project, "squeue", script)
    status = project.run(
        {"a": {"inline": WARNED, "slurm_config": {"time": "1", "signal": "USR1@56"}}}, expect=1
    )
    assert status.read("a/warned") == "warned"
    assert (project.folder / "asked").read_text().count("\n") >= 2


@pytest.mark.on("slurm")
def test_the_warning_comes_although_the_jobs_own_scancel_fails(project):
    script = """
        [[ $* != *--signal=* || -e $notes/failed ]] && exec "$real" "$@"
        touch "$notes/failed"; exit 1
    """
    wrap(project, "scancel", script)
    status = project.run(
        {"a": {"inline": WARNED, "slurm_config": {"time": "1", "signal": "USR1@56"}}}, expect=1
    )
    assert (project.folder / "failed").exists()
    assert status.read("a/warned") == "warned"


@pytest.mark.on("pyxis")
def test_a_container_that_pyxis_left_behind_does_not_stop_the_requeued_job(project):
    leave = '[[ $SLURM_RESTART_COUNT || $* != *--container-image* ]] && exec "$real" "$@"; "$real" "$@"; '
    leave += (
        'for step in 0 1; do enroot create -n "pyxis_$SLURM_JOB_ID.$step" "$LAUNCHER_TEST_SQSH"; done; exit 1'
    )
    wrap(project, "srun", f"LAUNCHER_TEST_SQSH={project.target.image()}\n{leave}")
    task = {"inline": "((SANDBOX_ATTEMPT == 2))", "retries": 1}
    assert project.run({"a": task}).task("a")["attempts"] == 2
