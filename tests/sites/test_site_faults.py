"""A start that fails through the site is tried again and uses no retry. The user's own mistakes are not."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.project import COMMAND, eventually, output_of, queued_jobs

COUNT = {"inline": 'echo "$HOSTNAME" >> "$SANDBOX_OUTPUT/ran"'}
FULL = "write failed: No space left on device"


def break_srun(project, condition):
    """While `condition` holds, a step fails as it does when the node has no room for its container."""
    fail = f"[[ $* == *entry.sh* ]] && {{ {condition}; }} && {{ echo '{FULL}' >&2; exit 1; }}"
    project.stand_in("srun", f'notes={project.folder}\n{fail}\nexec {shutil.which("srun")} "$@"')


@pytest.mark.on("strict-pyxis", "pyxis")
def test_a_container_left_under_the_same_name_is_no_failure(project):
    leave = (
        f'mkdir {project.folder}/once && enroot create -n "pyxis_$SLURM_JOB_ID.0" {project.target.image()}'
    )
    project.stand_in("srun", f'[[ $SLURM_JOB_ID ]] && {leave}\nexec {shutil.which("srun")} "$@"')
    status = project.run({"a": COUNT | {"sandbox": {"unpack": True}}})  # or pyxis has no part in it
    assert (status.task("a")["attempts"], len(status.read("a/ran").split())) == (2, 1)


@pytest.mark.on("slurm", "strict")
def test_a_job_leaves_a_node_that_fails_twice_and_keeps_its_retry_and_its_dependents(project):
    break_srun(
        project,
        "[[ -e $notes/bad ]] || hostname >$notes/bad; [[ $(<$notes/bad) == $(hostname) && $SLURM_JOB_NAME == *.a.* ]]",
    )
    flaky = {"inline": COUNT["inline"] + "; ((SANDBOX_ATTEMPT == 4))", "retries": 1}
    status = project.run({"a": flaky if project.target.like else COUNT, "b": COUNT})
    assert status.task("a")["attempts"] == (4 if project.target.like else 3)
    assert (project.folder / "bad").read_text().strip() not in status.read("a/ran").split()


@pytest.mark.on("strict")
def test_with_no_other_node_the_site_and_the_node_are_named(project):
    break_srun(project, "[[ $* == *' s.0 '* ]]")
    task = COUNT | {"retries": 2, "services": {"s": {"inline": "true"}}, "slurm_config": {"partition": "cpu"}}
    status = project.run({"a": task}, expect=1)
    assert status.task("a")["reason"] == f"the site failed to start it on n4: {FULL}"
    assert status.task("a")["attempts"] == 4
    assert project.json("why", status.id)["failure"]["host"] == "n4"


@pytest.mark.on("strict")
def test_of_several_nodes_the_one_that_failed_is_left(project):
    bad = f"{project.folder}/bad"
    project.stand_in(
        "bash",
        f"""
        [[ $SLURM_NODEID == 1 && ! -e {bad} ]] && hostname >{bad}
        [[ $1 == */entry.sh && -e {bad} && $(<{bad}) == $(hostname) ]] && echo '{FULL}' >&2 && exit 1
        exec /bin/bash "$@"
        """,
    )
    status = project.run({"a": COUNT | {"slurm_config": {"nodes": 2}}})
    assert sorted([*status.read("a/ran").split(), Path(bad).read_text().strip()]) == ["n1", "n2", "n3"]


@pytest.mark.on("docker")
def test_a_docker_container_left_under_the_same_name_is_no_failure(project):
    status = project.detach(
        {"a": {"inline": "until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done"}, "b": COUNT}
    )
    left = output_of(
        "docker", "create", f"--name=sandbox-{status.id}-b-0-1-command-0", project.target.image()
    )
    try:
        (status.scratch / "go").touch()
        assert project.json("wait", status.id).task("b")["attempts"] == 2
    finally:
        output_of("docker", "rm", left.strip())


@pytest.mark.on("host")
def test_a_full_temporary_folder_is_tried_again_on_this_machine_too(project):
    """The folder is a real tmpfs, in a mount namespace of the launcher's own."""
    full = project.folder / "full"
    full.mkdir()
    project.pipeline({"a": COUNT})
    script = f'mount -t tmpfs -o size=4k tmpfs {full} && echo >{full}/filler && TMPDIR={full} exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    command = [*prefix, *COMMAND, "run", "p.yaml"]
    assert subprocess.run(command, cwd=project.root, env=project.environment, check=False).returncode == 1
    task = project.json("status", "last").task("a")
    assert task["reason"].startswith(f"the site failed to start it on {socket.gethostname()}: ")
    assert task["attempts"] == 4


@pytest.mark.on("strict-pyxis", "strict", "docker")
def test_the_users_own_mistakes_are_neither_retried_nor_blamed_on_the_site(project):
    tasks = {
        "says": {"inline": f"echo '{FULL}' >&2; exit 1"},
        "pip": {"inline": "true", "reqs": "absent", "environment": {"PIP_NO_INDEX": "1"}},
    }
    if project.target.is_slurm:
        tasks["option"] = {"inline": "true", "slurm_config": {"srun_args": ["--no-such-option"]}}
    if project.target.image_kind:
        hide_bash = {"container_mounts": ["/dev/null:/usr/bin/bash"]}
        tasks["bash"] = {"inline": "true", "slurm_config": hide_bash}
    if project.target.image_kind == "SQSH":
        tasks["image"] = {
            "inline": "true",
            "slurm_config": {"container": str(project.write("x.sqsh", "no image"))},
        }
    status = project.run({name: task | {"needs": []} for name, task in tasks.items()}, expect=1)
    for task in status["tasks"]:
        assert (task["state"], task["attempts"]) == ("failed", 1)
        assert "site" not in task["reason"]


@pytest.mark.on("strict")
def test_a_job_held_after_failed_launches_is_released_and_then_reported(project):
    broken = COUNT | {"allow_to_fail": True, "slurm_config": {"partition": "broken"}}
    status = project.run({"a": broken, "b": COUNT})
    assert status.task("a")["reason"] == "the site failed to start it on n6: launch failed requeued held"
    assert status.states == {"a": "failed", "b": "succeeded"}
    project.assert_nothing_left(status.id)


@pytest.mark.on("strict")
def test_a_refused_requeue_is_in_the_reason(project):
    task = {"inline": 'scontrol update "JobId=$SLURM_JOB_ID" Requeue=0; exit 3', "retries": 1}
    task = project.run({"a": task}, expect=1).task("a")
    assert task["reason"].startswith("exit code 3; Slurm refused to requeue the job")
    assert (task["exit_code"], task["attempts"]) == (3, 1)


@pytest.mark.on("strict")
@pytest.mark.parametrize("requeue", [True, False])
def test_a_preempted_task_runs_again_only_if_it_asks_to(project, node_n5, requeue):
    # Slurm does not take the job's own word that it must not be requeued.
    project.stand_in("scontrol", f'[[ $* == *Requeue=0 ]] || exec {shutil.which("scontrol")} "$@"')
    config = {"partition": "preemptible", "exclusive": True, "requeue": requeue}
    task = {"inline": COUNT["inline"] + "; ((SANDBOX_ATTEMPT > 1)) || sleep 600", "slurm_config": config}
    status = project.detach({"a": task})
    project.await_output(status, "a/ran")
    output_of("srun", "--partition=urgent", "--exclusive", "--ntasks=1", "true")
    project.json("wait", status.id, expect=0 if requeue else 1)
    eventually(lambda: not queued_jobs(status.id))
    assert len(status.read("a/ran").split()) == 1 + requeue


@pytest.mark.on("strict")
def test_the_exit_code_of_a_job_with_no_record_comes_from_a_new_squeue(project):
    project.stand_in("sbatch", f'exec {shutil.which("sbatch")} --export=ALL,BASH_ENV="${{0%/*}}/quit" "$@"')
    project.stand_in("quit", "exit 3")
    assert project.run({"a": COUNT}, expect=1).task("a")["exit_code"] == 3
