"""Tasks and runs in one allocation. The behaviour suite also runs in a hold; see the targets."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.project import eventually, output_of, processes_of, queued_jobs

SHOW = 'echo "$SLURM_JOB_ID/$CUDA_VISIBLE_DEVICES/$(grep Cpus_allowed_list /proc/self/status)" > "$SANDBOX_OUTPUT/has"'
WAIT = "until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done"
BEGIN = 'echo begun >> "$SANDBOX_OUTPUT/begun"'


def meet(*tasks):
    """Bash that waits until those tasks have run SHOW, so that they must be running at once."""
    return "; ".join(f"until [[ -s $SANDBOX_SCRATCH/{task}/has ]]; do sleep 0.1; done" for task in tasks)


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def task(inline, **config):
    return {"inline": inline, "needs": [], "slurm_config": config}


@pytest.mark.on("slurm")
def test_a_warning_from_scontrol_does_not_make_a_hold_look_like_an_ordinary_job(project):
    hold = project.start_hold()
    warning = "echo 'scontrol: error: Ignoring obsolete FastSchedule=1 option' >&2"
    project.stand_in("scontrol", f'{warning}; exec {shutil.which("scontrol")} "$@"')
    steps = 'squeue --steps "--jobs=$SLURM_JOB_ID" --format=%j > "$SANDBOX_OUTPUT/steps"'
    status = project.run({"a": task(steps)}, "--in", hold["name"])
    assert "launcher-runner" not in status.read("a/steps")  # in an ordinary job, the runner is a step


@pytest.mark.on("slurm", "strict")
def test_a_pack_is_one_job_whose_tasks_have_their_own_gpus_limits_and_retries(project):
    both = f"{SHOW}; {meet('a', 'b')}"
    tasks = {
        "a": task(both, gpus_per_node=1, mem="500M"),
        "b": task(both, gpus_per_node=1),
        "slow": task("sleep 300", time="1s") | {"allow_to_fail": True},
        "flaky": task("((SANDBOX_ATTEMPT == 2))", array="0-1") | {"retries": 1, "needs": ["slow"]},
    }
    status = project.run(tasks, "--time=10", pack=2)
    assert status.states == {"a": "succeeded", "b": "succeeded", "slow": "failed", "flaky": "succeeded"}
    assert status.task("slow")["reason"] == "time limit"
    (job,) = {each["job_id"] for each in status["tasks"]}
    assert {status.read(f"{name}/has").split("/")[0] for name in "ab"} == {job}
    assert all(status.read(f"{name}/has").split("/")[1].isdecimal() for name in "ab")
    project.assert_nothing_left(status.id)


@pytest.mark.on("slurm")
def test_a_pack_that_has_begun_is_not_said_to_wait_in_the_queue(project):
    run = project.detach({name: task(f"{BEGIN}; {WAIT}") for name in "ab"}, "--pack=1")
    project.await_output(run, "a/begun")
    project.stand_in("squeue", f'{shutil.which("squeue")} "$@" | sed s/RUNNING/PENDING/')
    assert project.json("status", run.id).task("b")["reason"] == "waits for room in the pack"


@pytest.mark.on("slurm")
def test_a_run_counts_as_submitted_if_its_launcher_dies_while_it_wakes_the_hold(project):
    name = project.start_hold("--cpus=1")["name"]
    project.run({"a": task("true")}, "--in", name)
    project.stand_in("scancel", f'[[ $* != *--batch* ]] || kill -KILL $PPID\n{shutil.which("scancel")} "$@"')
    project.launcher("run", "p.yaml", "--in", name, expect=-signal.SIGKILL)
    (project.folder / "bin/scancel").unlink()
    status = project.json("wait", "last")
    assert Path(status["run_dir"], "records/jobs-1").read_text().endswith("submitted\n")


@pytest.mark.on("strict")
def test_neighbours_have_separate_cores_gpus_and_memory(project, node_n5):
    name = project.start_hold("--partition=urgent", "--cpus=2", "--gpus=2", "--mem=1G")["name"]
    show = SHOW.replace("$CUDA_VISIBLE_DEVICES", "$SLURM_STEP_GPUS")
    greedy = "python3 -c 'b\"x\" * (900 << 20)'"
    tasks = {
        "a": task(f"{show}; {meet('b')}; {greedy}", gpus_per_node=1, mem="200M") | {"allow_to_fail": True},
        "b": task(f"{show}; {meet('a', 'after')}", gpus_per_node=1, mem="200M"),
        "after": task(show) | {"needs": ["a"]},
    }
    status = project.run(tasks, "--in", name)
    a, b = (status.read(f"{each}/has").split("/") for each in "ab")
    assert a[0] == b[0] and a[1] != b[1] and a[2] != b[2]
    assert "out of memory" in status.task("a")["reason"]
    assert status.states["b"] == "succeeded"


@pytest.mark.on("strict")
def test_the_tasks_of_a_preempted_hold_say_so(project, node_n5):
    name = project.start_hold("--partition=preemptible", "--cpus=1")["name"]
    run = project.detach({"a": task(f"{BEGIN}; {WAIT}") | {"retries": 1}}, "--in", name)
    project.await_output(run, "a/begun")
    output_of("srun", "--partition=urgent", "--exclusive", "--ntasks=1", "true")
    ended = project.json("wait", run.id, expect=1).task("a")
    assert (ended["state"], ended["reason"], ended["attempts"]) == ("failed", f"hold {name} was preempted", 1)
    assert f"`launcher resume {run.id} --in NAME`" in project.json("why", run.id)["failure"]["fix"]
    project.assert_nothing_left(run.id)


@pytest.mark.on("slurm")
def test_runs_wait_for_a_queued_hold_and_one_that_is_cancelled_never_starts(project):
    project.profile(slurm_config={"additional_parameters": {"begin": "now+1hour"}})
    hold = project.start_hold()
    dropped, kept = (project.detach({"a": task(BEGIN)}, "--in", hold["name"]) for _ in range(2))
    assert f"waits for hold {hold['name']}" in project.json("status", kept.id).task("a")["reason"]
    assert project.json("cancel", dropped.id)["state"] == "cancelled"
    assert [each["runs"] for each in project.json("hold", "ls") if each["name"] == hold["name"]] == [
        [kept.id]
    ]
    output_of("scontrol", "update", f"JobId={hold['job_id']}", "StartTime=now")
    project.json("wait", kept.id)
    project.assert_nothing_left(dropped.id)
    assert not (dropped.scratch / "a").exists()


@pytest.mark.on("slurm", "strict")
def test_a_service_keeps_off_a_neighbours_gpu(project):
    name = project.start_hold("--cpus=4", "--gpus=2")["name"]
    server = task(
        'echo $CUDA_VISIBLE_DEVICES > "$SANDBOX_OUTPUT/gpu"; sleep 300', gpus_per_node=1, cpus_per_task=1
    )
    del server["needs"]
    first = project.detach({"a": task(f"{SHOW}; {WAIT}", gpus_per_node=1, cpus_per_task=1)}, "--in", name)
    project.await_output(first, "a/has")
    services = {"s": server | {"ready": {"command": 'test -s "$SANDBOX_OUTPUT/gpu"'}}}
    second = project.run({"a": task(SHOW) | {"services": services}}, "--in", name)
    assert (first.read("a/has").split("/")[1], second.read("a/gpu")) == ("0", "1")
    assert second.read("a/has").split("/")[1] == ""


@pytest.mark.on("ssh")
def test_runs_wait_for_room_and_cancelling_one_spares_the_hold_and_the_other(project):
    hold = project.start_hold("--cpus=1", "--time=10")
    inside = ("--in", hold["name"])
    first = project.detach({"a": task(f"{BEGIN}; {WAIT}", time="1h")}, *inside)
    assert "has only" in first.stderr
    project.await_output(first, "a/begun")
    second, third = (project.detach({"a": task(SHOW, time="2s")}, *inside) for _ in range(2))
    eventually(
        lambda: "container" in (project.json("status", third.id).task("a")["reason"] or ""), "its wait"
    )
    assert queued_jobs(first.id) == []
    listed = next(each for each in project.json("hold", "ls") if each["name"] == hold["name"])
    assert set(listed["runs"]) == {first.id, second.id, third.id}
    assert project.json("cancel", second.id)["state"] == "cancelled"
    assert project.launcher("exec", first.id, "a", "--", "printenv", "SANDBOX_TASK").stdout == "a\n"
    assert project.json("cancel", first.id, "a").states == {"a": "cancelled"}
    assert project.json("wait", third.id).read("a/has").startswith(hold["job_id"])
    project.pipeline({"a": task("true", nodes=2)})
    assert "can never fit" in project.launcher("run", "p.yaml", *inside, expect=3).stderr
    for run in (first, second, third):
        project.assert_nothing_left(run.id)


@pytest.mark.on("slurm")
def test_after_a_dead_runner_and_a_released_hold_resume_does_the_rest_once(project):
    name = project.start_hold("--cpus=1")["name"]
    tasks = {"a": {"inline": BEGIN}, "b": {"inline": f'echo 1 > "$SANDBOX_OUTPUT/$SANDBOX_ATTEMPT"; {WAIT}'}}
    run = project.detach(tasks | {"c": {"inline": BEGIN}}, "--in", name)
    project.await_output(run, "b/1")
    (runner,) = (pid for pid, command in processes_of(run.id).items() if "runner.json" in command)
    os.kill(runner, signal.SIGKILL)
    status = project.json("wait", run.id, expect=1)
    assert status.states == {"a": "succeeded", "b": "failed", "c": "skipped"}
    assert "runner died" in status.task("b")["reason"]
    project.assert_nothing_left(run.id)

    project.launcher("resume", run.id, "--in", name, "--detach")
    project.await_output(run, "b/2")
    project.launcher("hold", "release", name)
    status = project.json("wait", run.id, expect=1)
    assert (status.states["b"], status.task("b")["reason"]) == (
        "cancelled",
        f"hold {name} was released or cancelled",
    )
    assert f"b: hold {name} was released" in project.launcher("why", run.id).stdout
    project.assert_nothing_left(run.id)

    (run.scratch / "go").touch()
    assert project.json("resume", run.id)["state"] == "succeeded"
    assert (run.read("a/begun"), run.read("c/begun")) == ("begun", "begun")


@pytest.mark.on("slurm")
def test_an_idle_hold_ends_and_leaves_no_folder(project):
    hold = project.start_hold("--idle=1s")
    eventually(lambda: not queued_jobs(hold["name"]), "the hold to end")
    assert list(project.home.glob(".hold-*")) == []
    assert "has no hold" in project.launcher("run", "-c", "true", "--in", hold["name"], expect=2).stderr


@pytest.mark.on("slurm")
def test_a_run_and_a_shell_go_into_the_users_own_allocation(project):
    granted = subprocess.run(["salloc", "--no-shell", "--time=5"], capture_output=True, text=True, check=True)
    job = granted.stderr.partition("Granted job allocation ")[2].split()[0]
    try:
        status = project.run({"a": task(f"{SHOW}; [[ $WORD == hi ]]")}, "--in", job, env={"WORD": "hi"})
        assert status.read("a/has").startswith(f"{job}/")
        shell = project.start("shell", "p.yaml", "a", "--in", job, stdin=subprocess.PIPE)
        assert shell.communicate("echo $SLURM_JOB_ID; exit 5\n", timeout=120)[0].strip() == job
        assert shell.returncode == 5
    finally:
        subprocess.run(["scancel", job], check=True)


@pytest.mark.on("slurm")
def test_a_dead_node_fails_what_ran_there_and_resume_does_the_rest_once(project):
    """Only root can stop a slurmd, so the task's processes are killed, and Slurm's answer is edited."""
    hold = project.start_hold("--cpus=1")
    tasks = {
        "a": {"inline": BEGIN},
        "b": {"inline": f"{BEGIN}; {WAIT}", "retries": 1},
        "c": {"inline": BEGIN},
    }
    run = project.detach(tasks, "--in", hold["name"])
    project.await_output(run, "b/begun")
    victims = set()
    while found := set(processes_of(run.id)) - victims:
        victims |= found
        send(found, signal.SIGSTOP)
    send(victims, signal.SIGKILL)
    output_of("scancel", hold["job_id"])
    real = shutil.which("squeue")
    project.stand_in("squeue", f'{real} "$@" | sed -E "s/[|](COMPLETING|CANCELLED)[|]/|NODE_FAIL|/"')
    status = project.json("wait", run.id, expect=1)
    assert status.states == {"a": "succeeded", "b": "failed", "c": "skipped"}
    assert status.task("b")["reason"] == f"hold {hold['name']} ended with a node failure"
    project.assert_nothing_left(run.id)
    for folder in Path(os.environ["LAUNCHER_TEST_NODE_TMP"]).glob(f"*/sandbox-{run.id}-*"):
        shutil.rmtree(folder)  # as the node's restart would

    (project.folder / "bin/squeue").unlink()
    (run.scratch / "go").touch()
    assert [each["attempts"] for each in project.json("resume", run.id, "--pack=1")["tasks"]] == [1, 2, 1]


@pytest.mark.on("slurm")
def test_a_run_is_refused_and_leaves_no_secrets_if_its_hold_ends_while_it_is_submitted(project):
    project.profile(slurm_config={"additional_parameters": {"begin": "now+1hour"}})
    hold = project.start_hold("--idle=1s")
    project.profile()
    pause = project.folder / "pause"
    project.stand_in(
        "scontrol",
        f"""{shutil.which("scontrol")} "$@" || exit
        [[ $* != *"show job"* ]] || {{ touch {pause}; while [[ -e {pause} ]]; do sleep 0.1; done; }}""",
    )
    project.pipeline({"a": task(BEGIN)})
    launcher = project.start("run", "p.yaml", "--in", hold["name"])
    eventually(pause.exists, "the submission")
    output_of("scontrol", "update", f"JobId={hold['job_id']}", "StartTime=now")
    eventually(lambda: not queued_jobs(hold["name"]), "the hold to end")
    pause.unlink()
    assert "the hold has just ended" in launcher.communicate(timeout=120)[1]
    status = project.json("wait", "last", expect=1)
    assert "the hold has just ended" in status.task("a")["reason"]
    project.assert_nothing_left(status.id)
    assert list(status.scratch.parent.glob("secrets/*")) == []
    assert project.json("resume", status.id).read("a/begun") == "begun"


@pytest.mark.on("slurm")
def test_a_pack_that_is_past_its_time_limit_says_so(project):
    """It takes no more steps, although Slurm needs up to a minute to notice."""
    overrun = "until scontrol update JobId=$SLURM_JOB_ID EndTime=now+3; do :; done; sleep 4"
    status = project.run({"a": {"inline": overrun}, "b": {"inline": BEGIN}}, "--time=10", pack=1, expect=1)
    assert any("the pack reached its time limit" in (each["reason"] or "") for each in status["tasks"])
    assert f"`launcher resume {status.id} --time TIME`" in project.json("why", status.id)["failure"]["fix"]


@pytest.mark.on("slurm")
def test_a_task_that_checkpoints_as_its_hold_ends_is_not_told_to_ask_for_more_time(project):
    hold = project.start_hold("--time=1")
    saving = task(f"trap exit USR1; {WAIT}", time="1h", signal="USR1@120") | {"continuations": 1}
    status = project.run({"a": saving}, "--in", hold["name"], expect=1)
    assert status.task("a")["reason"] == "time limit of its allocation"
    assert "start another hold" in project.json("why", status.id)["failure"]["fix"]


@pytest.mark.on("slurm")
def test_a_hold_that_is_past_its_time_limit_has_no_time_left(project):
    """squeue prints INVALID until Slurm notices, which may happen at any moment, so its answer is edited."""
    hold = project.start_hold("--time=5")
    project.stand_in("squeue", f'{shutil.which("squeue")} "$@" | sed -E "s/[|][0-9]+:[0-9]+[|]/|INVALID|/"')
    assert [each["seconds_left"] for each in project.json("hold", "ls") if each["name"] == hold["name"]] == [
        0
    ]


@pytest.mark.on("slurm", "strict")
@pytest.mark.parametrize("victims", [("runner.sh",), ("runner.sh", "runner.json", "srun --export")])
def test_no_attempt_starts_while_one_that_lost_its_runner_is_alive(project, victims):
    inside = ("--in", project.start_hold("--cpus=2")["name"])
    inline = f"""exec 9>"$SANDBOX_OUTPUT/lock"; flock --nonblock 9; trap '' TERM
        ((SANDBOX_ATTEMPT > 1)) || {{ {BEGIN}; {WAIT}; }}"""
    run = project.detach({"a": task(inline)}, *inside)
    project.await_output(run, "a/begun")
    found = processes_of(run.id)
    doomed = [pid for pid, command in found.items() if any(name in command for name in victims)]
    send(doomed, signal.SIGSTOP)
    send(doomed, signal.SIGKILL)
    assert project.json("wait", run.id, expect=1).states == {"a": "failed"}
    assert project.json("resume", run.id, *inside).task("a")["attempts"] == 2
    project.assert_nothing_left(run.id)
