"""`stall` ends a task that hangs, and no other."""

import os
import signal
import subprocess
import time

import pytest

from tests.support.project import eventually, processes_of

HANGS_ONCE = """
    import os, pathlib, time

    def read_sample():
        time.sleep(600)

    print("starting")
    if os.environ["SANDBOX_ATTEMPT"] == "1":
        read_sample() if os.environ["RANK"] == "1" else time.sleep(600)
"""
BRIEF = {"after": "3s", "first": "6s"}


def every_half_second(command, seconds):
    return f"for _ in {{1..{2 * seconds}}}; do {command}; sleep 0.5; done"


@pytest.mark.on("host", "docker", "slurm", "pyxis", "ssh")
def test_a_hang_is_ended_with_no_launcher_attached_and_why_names_the_rank(project):
    project.write("train.py", HANGS_ONCE)
    task = {"script": "train.py", "slurm_config": {"ntasks_per_node": 3}}
    task["stall"] = {"after": "5s", "first": "2m", "log": "start\\w+"}
    status = project.detach({"a": task})
    project.assert_nothing_left(status.id, seconds=120)
    assert "stalled" in project.json("wait", status.id, expect=1).task("a")["reason"]
    failure = project.json("why", status.id)["failure"]
    assert (failure["rank"], failure["lines"][0]) == (1, "starting")
    assert "rank 1 was in a different place from the others, at train.py:4 in read_sample" in failure["cause"]


@pytest.mark.on("host")
def test_each_sign_of_progress_keeps_a_task_alive_and_only_the_named_ones_count(project):
    step, noise = every_half_second("echo step $RANDOM", 9), every_half_second("echo waiting", 60)
    write = every_half_second('mkdir -p "$SANDBOX_OUTPUT/ckpt/1"; echo >> "$SANDBOX_OUTPUT/ckpt/1/part"', 9)
    named = BRIEF | {"log": r"step \d+", "file": "ckpt/*"}
    tasks = {
        "bar": {"inline": every_half_second("printf '\\r50%%'", 9), "stall": BRIEF},
        "matching-bar": {"inline": every_half_second("printf '\\rstep 1'", 9), "stall": named},
        "log": {"inline": step, "stall": named},
        "file": {"inline": write, "stall": named},
        "warm-up": {"inline": "echo hello; sleep 6", "stall": {"after": "1s", "first": "1m"}},
        "unwatched": {"inline": "sleep 9"},
        "noise": {"inline": f"echo step 1; {noise}", "stall": named},
        "retried": {"inline": "((SANDBOX_ATTEMPT == 2)) || sleep 600", "stall": "4s", "retries": 1},
    }
    status = project.run(tasks, defaults={"needs": []}, expect=1)
    assert {name for name, state in status.states.items() if state != "succeeded"} == {"noise"}
    assert (status.task("noise")["reason"][:7], status.task("retried")["attempts"]) == ("stalled", 2)


@pytest.mark.on("host", "slurm")
def test_a_slow_install_a_slow_service_and_the_queue_are_no_stall(project, index):
    index.hold_from = 1
    service = {
        "inline": 'sleep 5; touch "$SANDBOX_OUTPUT/up"; sleep 600',
        "ready": {"command": 'test -e "$SANDBOX_OUTPUT/up"'},
    }
    tasks = {
        "install": {"inline": "greeter", "reqs": "greeter", "environment": index.environment},
        "service": {"inline": "true", "services": {"s": service}},
        "queued": {"inline": "true", "needs": ["install"]},
    }
    status = project.detach(tasks, defaults={"stall": "2s", "needs": []})
    eventually(lambda: index.downloads, "the install")
    time.sleep(5)
    index.release.set()
    assert project.json("wait", status.id)["state"] == "succeeded"


@pytest.mark.on("host", "slurm")
def test_a_suspended_task_has_not_stalled(project, running):
    """As `scontrol suspend` does, which only an administrator may. A laptop's sleep looks the same."""
    inline = "until [[ -e $SANDBOX_SCRATCH/go ]]; do echo; sleep 0.5; done; sleep 2"
    status = running({"a": {"inline": inline, "stall": "6s"}})
    supervisors = project.home.glob("runs/*/submissions/1/supervisor.pid")
    frozen = [*(int(path.read_text()) for path in supervisors), *processes_of(status.id)]
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for pid in frozen:
            if os.path.exists(f"/proc/{pid}"):
                subprocess.run(["kill", f"-{number}", str(pid)], check=False)
        time.sleep(9 if number == signal.SIGSTOP else 0)
    (status.scratch / "go").touch()
    project.json("wait", status.id)


@pytest.mark.on("host")
def test_a_dead_watcher_and_an_nvidia_smi_that_hangs_harm_no_task(project, running):
    project.stand_in(
        "nvidia-smi", '[[ $* == *utilization* ]] && exec sleep 600; echo "0, GPU-a"; echo "1, GPU-b"'
    )
    task = {
        "inline": "sleep 9",
        "stall": {"after": "2s", "gpu_above": 10},
        "slurm_config": {"gpus_per_node": 1},
    }
    status = running({"a": task, "b": task | {"needs": []}}, ranks=2)
    watchers = [
        pid
        for pid, command in processes_of(status.id).items()
        if "watcher.sh" in command and "/b/" in command
    ]
    for pid in watchers:
        os.kill(pid, signal.SIGKILL)
    assert watchers
    assert project.json("wait", status.id).task("a")["usage"]["gpu_utilization"] is None
    project.assert_nothing_left(status.id)


@pytest.mark.on("host", "slurm")
def test_why_tells_of_a_long_silence_and_does_not_advise_more_time(project):
    quiet = {"inline": "trap 'echo bye' TERM; echo hello; sleep 600 & wait", "slurm_config": {"time": "0:28"}}
    status = project.detach({"a": quiet})
    eventually(
        lambda: time.sleep(2) or "has been quiet for" in project.launcher("why", status.id).stdout, seconds=60
    )
    assert project.json("wait", status.id, expect=1).task("a")["reason"] == "time limit"
    failure = project.json("why", status.id)["failure"]
    assert ("quiet for" in failure["cause"], "time=" in failure["fix"]) == (True, False)


@pytest.mark.on("host")
@pytest.mark.parametrize(
    ("stall", "message"),
    [
        ("soon", "stall"),
        ({"log": "x"}, "needs a time"),
        ({"after": 1, "log": "("}, "not a regular expression"),
        ({"after": 1, "log": "step [[:digit:]]"}, "which lacks [:digit:]"),
        ({"after": 1, "file": "/ckpt"}, "relative to the task's output"),
        ({"after": 1, "gpu_above": 5}, "the task has no GPUs"),
    ],
)
def test_a_stall_that_cannot_work_is_refused(project, stall, message):
    project.pipeline({"a": {"inline": "true", "stall": stall}})
    said = project.launcher("plan", "p.yaml", expect=2).stderr
    assert ("p.yaml:" in said, message in said) == (True, True)


@pytest.mark.on("host")
def test_why_tells_a_silent_task_that_was_working_from_one_that_hung(project):
    project.write("train.py", "import time\nwhile True:\n" + "    time.sleep(0.005)\n" * 50)
    status = project.run({"a": {"script": "train.py", "stall": "3s"}}, expect=1)
    failure = project.json("why", status.id)["failure"]
    assert "its stack was moving" in failure["cause"]
    assert "`stall.file`" in failure["fix"]
