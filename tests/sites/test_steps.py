"""A task and its services each get their own CPUs, memory and GPUs, where Slurm enforces them and where not."""

import os

import pytest

SERVE = 'exec python3 -m http.server --bind 127.0.0.1 "$SANDBOX_PORT"'
NOTE_CPUS = """python3 -c 'import os; print(*os.sched_getaffinity(0))' > "$SANDBOX_OUTPUT/%s" """
FILL = """python3 -c 'b"x" * (400 << 20)'"""


def service(first="true", replicas=1, **config):
    return {"inline": f"{first}\n{SERVE}", "replicas": replicas, "slurm_config": config}


@pytest.mark.on("strict", "strict-pyxis")
def test_a_task_and_its_service_run_on_different_cpus(project, node_n5):
    task = {
        "inline": NOTE_CPUS % "task" + "; ((SLURM_CPUS_PER_TASK == 1))",
        "services": {"s": service(NOTE_CPUS % "service", cpus_per_task=1)},
        "slurm_config": {"cpus_per_task": 1, "partition": "preemptible"},
    }
    status = project.run({"a": task})
    own, other = (set(status.read(f"a/{name}").split()) for name in ("task", "service"))
    assert own and other and not own & other


@pytest.mark.on("slurm")
def test_nothing_is_pinned_to_cpus_that_are_not_the_jobs_own(project):
    """The step's CPUs are more than Slurm says that the job has, as on any site that binds nothing."""
    project.stand_in("srun", 'exec /usr/bin/srun --task-prolog="${0%/*}/prolog" "$@"')
    project.stand_in("prolog", "echo export SLURM_CPUS_ON_NODE=1")
    status = project.run({"a": {"inline": NOTE_CPUS % "task", "services": {"s": service()}}})
    assert len(status.read("a/task").split()) == len(os.sched_getaffinity(0))


@pytest.mark.on("strict")
def test_a_task_cannot_take_its_services_memory(project):
    task = {"inline": FILL, "services": {"s": service(mem="2G")}, "slurm_config": {"mem": "200M"}}
    status = project.run({"a": task}, expect=1)
    assert status.task("a")["reason"].startswith("out of memory")


@pytest.mark.on("strict", "strict-pyxis")
def test_a_child_that_is_killed_for_memory_is_named(project):
    status = project.run({"a": {"inline": f"{FILL} || true", "slurm_config": {"mem": "300M"}}}, expect=1)
    assert status.task("a")["reason"] == "out of memory: the kernel killed one of its processes"
    assert ".mem=" in project.json("why", status.id)["failure"]["fix"]


@pytest.mark.on("slurm", "strict")
def test_replicas_get_a_gpu_each_whoever_hands_them_out(project):
    if not project.target.like:
        project.profile(gpu_option="none")
    note = 'echo "$CUDA_VISIBLE_DEVICES" > "$SANDBOX_OUTPUT/gpu$SANDBOX_REPLICA"'
    status = project.run({"a": {"inline": note, "services": {"s": service(note, 2, gpus_per_node=1)}}})
    assert [status.read(f"a/gpu{replica}") for replica in ("", 0, 1)] == ["", "0", "1"]


@pytest.mark.on("slurm")
@pytest.mark.parametrize(
    ("task", "own", "expected"),
    [
        ({}, {}, {"cpus-per-task=2"}),
        ({}, {"gpus_per_node": 2}, {"cpus-per-task=9"}),
        ({"mem": "1G"}, {"gpus_per_node": 1}, {"cpus-per-task=5", "mem=17G"}),
        ({}, {"mem": "10G", "cpus_per_task": 3}, {"cpus-per-task=4", "mem=14G"}),
        ({"additional_parameters": {"cpus-per-gpu": 8}}, {"gpus_per_node": 1}, set()),
    ],
)
def test_a_step_that_names_no_size_still_adds_to_the_job(project, task, own, expected):
    project.pipeline({"a": {"inline": "true", "slurm_config": task, "services": {"s": service(**own)}}})
    lines = project.json("plan", "p.yaml")["scripts"]["a.sbatch"].splitlines()
    sizes = ("#SBATCH --cpus-per-task", "#SBATCH --mem")
    assert {line.removeprefix("#SBATCH --") for line in lines if line.startswith(sizes)} == expected


@pytest.mark.on("pyxis")
def test_slurms_token_stays_out_of_the_container(project):
    project.stand_in("sbatch", 'exec /usr/bin/sbatch --export=ALL,BASH_ENV="${0%/*}/token" "$@"')
    project.stand_in("token", "export SLURM_JWT=not-a-real-token")
    status = project.run({"a": {"inline": 'cat /proc/{$$,$PPID}/environ > "$SANDBOX_OUTPUT/seen"'}})
    assert "SLURM_JOB_ID" in status.read("a/seen")
    assert "not-a-real-token" not in status.read("a/seen")
