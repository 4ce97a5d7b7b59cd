"""Where each item's shard is a Slurm job, which another job submits."""

import shutil
import subprocess

import pytest

from tests.support.items import MARKED, SAVE, SCORE, after, attempts, values
from tests.support.project import eventually, queued_jobs
from tests.support.serving import ASK, LLM, SERVER, user

pytestmark = pytest.mark.on("slurm")
THREE = f"{SAVE}save ckpt-1 1; save ckpt-2 2; save ckpt-3 3\n"
SCORED = [("ckpt-1", 1), ("ckpt-2", 2), ("ckpt-3", 3)]
LIMIT = """echo "sbatch: error: AssocMaxSubmitJobLimit
sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit, \
user's size and/or time limits)" >&2; exit 1"""


def tasks(train=THREE, score=SCORE, **keys):
    return {"train": {"inline": train, **keys}, "score": {"inline": score, "for_each": MARKED, **keys}}


def for_shards(project, script):
    """`script` runs in place of an sbatch of a shard of `score`. It may call $sbatch."""
    real = shutil.which("sbatch")
    project.stand_in(
        "sbatch",
        f'sbatch={real}\nif [[ $* == *--parsable*/score.sbatch* ]]; then\n{script}\nfi\nexec $sbatch "$@"',
    )


@pytest.mark.on("ssh")
def test_it_needs_no_launcher_and_holds_no_allocation_while_it_waits(project):
    score = f"""test "$TOKEN" = secret-value -a "$SLURM_JOB_NUM_NODES" = 1 -a -z "$CUDA_VISIBLE_DEVICES"
    {SCORE}{after("go")}"""
    pipeline = tasks(f"{SAVE}save ckpt-1 1\n{after('scored-1')}save ckpt-2 2", score)
    pipeline["train"]["slurm_config"] = {"nodes": 2, "gpus_per_node": 1}
    pipeline["train"]["inline"] = f"((SANDBOX_RANK == 0)) || exit 0\n{pipeline['train']['inline']}"
    pipeline["score"]["environment"] = {"TOKEN": "host:TOKEN"}
    run = project.detach(
        pipeline | {"pick": {"inline": 'touch "$SANDBOX_SCRATCH/picked"'}}, env={"TOKEN": "secret-value"}
    )

    def running():
        return [line.split(".")[1] for line in queued_jobs(run.id) if " PENDING " not in line]

    eventually(lambda: list(run.scratch.parent.glob("records/items/score/*/closing")), "the closing to wait")
    eventually(lambda: running() == ["score", "score"], "only the shards to run")
    (run.scratch / "go").touch()
    eventually((run.scratch / "picked").exists, "the task behind it", 200)
    assert values(project, project.json("wait", run.id)) == SCORED[:2]


def test_a_submit_limit_delays_items_and_loses_none(project):
    for_shards(project, f"[[ -e {project.folder}/room ]] || {{ {LIMIT}; }}")
    run = project.detach(tasks(f"{THREE}{after('go')}rm -r ckpt-*"))

    def is_waiting():
        task = project.json("status", run.id).task("score")
        return task["shards"]["total"] == 3 and "AssocMaxSubmitJobLimit" in (task["reason"] or "")

    eventually(is_waiting, "status to name the limit")
    (run.scratch / "go").touch()
    eventually(lambda: list(run.scratch.parent.glob("records/items/score/*/closing")), "the closing to wait")
    (project.folder / "room").touch()
    assert values(project, project.json("wait", run.id)) == SCORED


@pytest.mark.heavy  # it uses up the limit that other tests count on
@pytest.mark.on("strict")
def test_items_pass_one_by_one_through_a_real_submit_limit(project):
    pipeline = tasks(slurm_config={"account": "small"})
    run = project.run(pipeline | {"pick": {"inline": "true", "slurm_config": {"account": "small"}}})
    assert values(project, run) == SCORED
    assert "MaxSubmit" in next(run.scratch.parent.glob("records/items/score/*/refusal")).read_text()


def test_a_job_that_slurm_took_although_sbatch_failed_does_not_run_twice(project):
    lost = 'echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1'
    for_shards(
        project,
        f'mkdir {project.folder}/once-${{@: -1}} 2>/dev/null && {{ $sbatch --begin=now+4 "$@" >/dev/null; {lost}; }}',
    )
    run = project.run(tasks(f"{SAVE}save ckpt-1 1"))
    assert (values(project, run), attempts(run)) == (SCORED[:1], 1)


def test_a_lasting_refusal_fails_the_task_and_resume_has_the_items(project):
    for_shards(
        project, f'[[ -e {project.folder}/fixed ]] || {{ echo "sbatch: error: Access denied" >&2; exit 1; }}'
    )
    run = project.run(tasks(), expect=1)
    assert run.states == {"train": "succeeded", "score": "failed"}
    assert "Slurm refused the job of shard 0" in run.task("score")["reason"]
    (project.folder / "fixed").touch()
    assert values(project, project.json("resume", run.id)) == SCORED


def test_the_items_of_a_job_that_was_killed_outright_are_scored(project):
    for_shards(project, f"[[ -e {project.folder}/killed ]] || {{ {LIMIT}; }}")
    run = project.detach(tasks(f'{THREE}echo yes > "$SANDBOX_SCRATCH/saved"; sleep 1000'))
    project.await_output(run, "saved")
    job = project.json("status", run.id).task("train")["job_id"]
    subprocess.run(["scancel", "--batch", "--signal=KILL", job], check=True)
    (project.folder / "killed").touch()
    run = project.json("wait", run.id, expect=None)
    assert run.states["score"] == "succeeded" != run["state"]
    assert values(project, run) == SCORED


def test_a_job_that_is_submitted_during_a_cancel_is_withdrawn(project):
    """Its sbatch is slow, and ignores the signal."""
    late = f"""trap '' TERM; touch {project.folder}/submitting
    until [[ -e {project.folder}/cancelled ]]; do sleep 0.1; done
    $sbatch --begin=now+1hour "$@"; touch {project.folder}/submitted; exit"""
    for_shards(project, late)
    run = project.detach(tasks(f"{SAVE}save ckpt-1 1; sleep 1000"))
    eventually((project.folder / "submitting").exists)
    project.launcher("cancel", run.id, "score")
    (project.folder / "cancelled").touch()
    eventually((project.folder / "submitted").exists)
    eventually(lambda: not any(".score" in line for line in queued_jobs(run.id)), "the job to be withdrawn")


def test_a_pack_has_room_for_items_beside_their_producer(project):
    run = project.run(tasks(f"{THREE}{after('scored-3')}"), "--pack", "2")
    assert values(project, run) == SCORED
    assert len({task["job_id"] for task in run["tasks"]}) == 1


@pytest.mark.on("host", "slurm")
def test_a_producer_may_use_a_shared_service(project):
    project.write("server.py", SERVER)
    train = user(ASK, f"{SAVE}save ckpt-1 1", after("scored-1"), "save ckpt-2 2")
    pipeline = tasks() | {
        "train": train,
        "pick": user('ls "$SANDBOX_SCRATCH/scored-2"', ASK, needs=["score"]),
    }
    assert values(project, project.run(pipeline, services={"llm": LLM})) == SCORED[:2]


def test_it_is_skipped_if_a_need_fails_in_the_job_of_a_shared_service(project):
    project.write("server.py", SERVER)
    run = project.run({"data": user("false")} | tasks(), "--detach", services={"llm": LLM})
    eventually(lambda: not queued_jobs(run.id), "the queue to empty")
    assert project.json("wait", run.id, expect=1).states["score"] == "skipped"
