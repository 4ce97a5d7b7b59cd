"""What a task used, and the advice that follows."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.project import COMMAND, REPOSITORY, eventually
from tests.support.teammate import as_teammate

FORKED_WORKERS = """
    import json, os, pathlib, time

    def burn(seconds):
        while time.process_time() < seconds:
            pass

    shared = b"x" * (300 << 20)
    for _ in range(3):
        if os.fork() == 0:
            own = b"y" * (50 << 20)
            burn(1)
            pathlib.Path(os.environ["SANDBOX_OUTPUT"], str(os.getpid())).touch()
            while len(os.listdir(os.environ["SANDBOX_OUTPUT"])) < 3:
                time.sleep(0.1)
            time.sleep(7)  # longer than the gap between two samples
            os._exit(0)
    for _ in range(3):
        os.wait()

    groups = dict(line.split(":")[1:] for line in open("/proc/self/cgroup").read().split())

    def read(controller, file):
        for names, path in groups.items():
            if controller in names.split(",") and "/job_" in path:
                return int(next(pathlib.Path("/sys/fs/cgroup").glob(f"*{controller}*"), None).joinpath(path[1:], file).read_text())

    figures = {"memory": read("memory", "memory.max_usage_in_bytes"), "cpu": read("cpuacct", "cpuacct.usage")}
    pathlib.Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text(json.dumps(figures))
"""
# A busy GPU, two idle ones, one under MIG and one of another job. The words under MIG are those that an A100
# with driver 535 prints in a container; the numbers are made up.
GPUS = """
    case $* in
      *utilization*) printf '%s\\n' '0, GPU-a, 97, 61234, 612.40' '1, GPU-b, 0, 1, 71.02' '2, GPU-c, 0, 1, [N/A]' \\
        '3, GPU-d, [N/A], [Insufficient Permissions], 80.50' '4, GPU-other, 100, 80000, 700.00' ;;
      *) printf '%s\\n' '0, GPU-a' '1, GPU-b' '2, GPU-c' '3, GPU-d' '4, GPU-other' ;;
    esac
"""


@pytest.mark.on("host", "docker", "strict")
def test_memory_counts_shared_pages_once_and_cpu_counts_every_worker(project):
    project.write("work.py", FORKED_WORKERS)
    status = project.run({"a": {"script": "work.py", "slurm_config": {"mem": "2G", "cpus_per_task": 2}}})
    used, cgroup = status.task("a")["usage"], status.task("a")["metrics"]
    assert used["peak_memory_mib"] == pytest.approx(460, rel=0.1)
    assert 3 <= used["cpu_seconds"] < 5
    assert (used["gpu_hours"], used["gpu_utilization"], used["peak_gpu_memory_mib"]) == (0, None, None)
    if project.target.name == "strict":
        assert used["peak_memory_mib"] == pytest.approx(cgroup["memory"] / 2**20, rel=0.15)
        assert used["cpu_seconds"] == pytest.approx(cgroup["cpu"] / 1e9, rel=0.15)
    assert re.search(
        r"a: asked for 2G, used 4\d\dM: `mem: 768M`", project.launcher("usage", status.id).stdout
    )
    project.launcher("results", status.id, "--html", "page.html")
    assert (project.root / "page.html").read_text().count("clip-path:polygon(") == 2


@pytest.mark.on("host")
def test_gpu_figures_come_from_nvidia_smi_and_idle_gpus_are_named(project, running):
    project.stand_in("nvidia-smi", GPUS)
    inline = "until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.2; done; sleep 3"
    wants = {"gpus_per_node": 4, "ntasks_per_node": 2}
    status = running(
        {"a": {"inline": inline, "slurm_config": wants, "stall": {"after": "2s", "gpu_above": 90}}}, ranks=2
    )
    gpus = eventually(lambda: project.json("top", status.id)[1]["gpus"])
    assert [list(gpu.values()) for gpu in gpus] == [
        [0, 97, 61234, 612.4],
        [1, 0, 1, 71.02],
        [2, 0, 1, None],
        [3, None, None, 80.5],
    ]
    (status.scratch / "go").touch()
    used = project.json("wait", status.id).task("a")["usage"]
    assert (used["gpu_utilization"], used["peak_gpu_memory_mib"]) == (32.3, 61234)
    ((report,),) = (run["tasks"] for run in project.json("usage", status.id))
    assert used["gpu_hours"] == pytest.approx(4 * report["longest_seconds"] / 3600, rel=0.05)
    assert [each.partition(":")[0] for each in report["advice"]] == ["GPUs 1 and 2 were idle"]

    idle = {"inline": "yes | while sleep 0.3; do echo busy; done", "slurm_config": {"gpus_per_node": 1}}
    status = project.run(
        {"a": idle | {"stall": {"after": "2s", "gpu_above": 10}}}, env={"CUDA_VISIBLE_DEVICES": "1"}, expect=1
    )
    assert "stalled" in status.task("a")["reason"]


@pytest.mark.on("docker", "strict")
def test_why_gives_the_peak_when_memory_ran_out(project):
    inline = 'python -c \'import time; a = b"x" * (150 << 20); time.sleep(6); b = b"y" * (900 << 20)\''
    status = project.run({"a": {"inline": inline, "slurm_config": {"mem": "300M"}}}, expect=1)
    assert re.search(
        r"highest peak measured was [123]\d\d", project.json("why", status.id)["failure"]["cause"]
    )
    assert "try `mem: 600M`" in project.launcher("usage", status.id).stdout


def test_a_year_of_samples_is_under_a_thousand_lines(tmp_path):
    script = """
        source "$0"; sb_step_dir=. sb_node_dir=. sb_rank=0 sb_node=0 sb_ranks_per_node=1 sb_worker=$$ sb_quiet=0 sb_gpus=0
        sb_read_process_tree() { sb_parents=([$$]=1); }; sb_measure_memory() { :; }
        for ((age = 0; age < 365 * 86400; age += 1 + age / 400)); do SECONDS=$age; sb_sample; done
    """
    subprocess.run(
        ["bash", "-c", script, REPOSITORY / "launcher/sandbox/watch/sample.sh"], cwd=tmp_path, check=True
    )
    assert 500 < len((tmp_path / "node-0.samples").read_text().splitlines()) < 1000


@pytest.mark.on("slurm")
def test_another_user_can_neither_enter_a_job_nor_write_what_it_runs(project, running):
    """With no umask, which opens to everyone what a group's umask opens to the group."""
    shared = project.folder / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    project.profile(job_dir=str(shared))
    project.write("helper.py", "")
    inline = "python -c 'import helper'; umask; until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.2; done"
    task = {"inline": inline, "environment": {"T": "host:MY_TOKEN"}, "slurm_config": {"nodes": 2}}
    before = os.umask(0)
    try:
        status = running({"a": task, "b": {"inline": "true"}}, ranks=2, env={"MY_TOKEN": "hunter2"})
    finally:
        os.umask(before)
    folder = shared / status.id
    writable = as_teammate(f"cd {folder}; find . ! -type l -writable 2>/dev/null").split()
    assert [
        path
        for path in writable
        if not re.fullmatch(r"./records/(\S+\.log|jobs-1)", path) or "/tasks/" in path
    ] == []
    assert as_teammate(f"grep -rs hunter2 {folder} {project.home} /proc/[0-9]*/environ") == ""
    assert as_teammate(f"cat {folder}/records/tasks/a/0/1/rank-0.log") == "0000\n"
    launcher = f"LAUNCHER_HOME={project.home} {' '.join(COMMAND)}"
    for words in ("exec last a -- id", "stacks last", "top last", "forward last a 80", "cancel last a"):
        assert "only its owner" in as_teammate(f"{launcher} {words}")
    where = dict(
        line.split("=", 1)
        for line in (folder / "records/tasks/a/0/1/rank-0.where").read_text().split("\n")[:-2]
    )
    direct = f"bash {where['lib']}/watch/enter.sh {where['pid']} {where['mark']} bash lib id run printenv T"
    assert "no longer running" in as_teammate(direct)
    (status.scratch / "go").touch()
    assert json.dumps(project.json("wait", status.id).states) == '{"a": "succeeded", "b": "succeeded"}'


@pytest.mark.on("host", "docker", "pyxis")
def test_the_start_is_split_into_its_parts_and_a_slow_one_gets_advice(project, index):
    service = {"inline": 'sleep 2; touch "$SANDBOX_OUTPUT/up"; sleep 200', "reqs": ""}
    service["ready"] = {"command": 'test -e "$SANDBOX_OUTPUT/up"'}
    tasks = {
        "plain": {"inline": "sleep 1"},
        "installs": {"inline": "true", "reqs": "greeter", "environment": index.environment},
        "served": {"inline": "true", "services": {"slow": service}},
    }
    status = project.run(tasks)
    used = {name: status.task(name)["usage"] for name in tasks}
    for name, parts in (("plain", []), ("installs", ["packages"]), ("served", ["services"])):
        assert [part for part, seconds in used[name]["startup"].items() if seconds] == ["sandbox", *parts]
        assert used[name]["startup_seconds"] == pytest.approx(sum(used[name]["startup"].values()))
    assert used["served"]["startup_seconds"] >= 2
    (report,) = project.json("usage", status.id)
    assert report["tasks"][0]["longest_seconds"] >= used["plain"]["startup_seconds"] + 0.9

    record = Path(status["run_dir"], "records/tasks/installs/0/1/startup")
    record.write_text(re.sub(r"(?m)^time=(\d+)", lambda end: f"time={int(end[1]) + 100}", record.read_text()))
    advice = project.launcher("usage", status.id).stdout
    assert re.search(r"installs: waited 1\d\d s for its packages: set `prepare_on`", advice)
