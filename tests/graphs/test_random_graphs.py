"""Random graphs with `when`, `needs_each`, `allow_to_fail` and `uses` end the same way on every backend.

Each is compared with a model of the manual's rules, shard by shard.
"""

import json
import random
import signal

import pytest

from tests.support.project import eventually, output_of

POINTS = [{"x": "a"}, {"x": "b"}]
TELL = 'cat "${SANDBOX_NEEDS:-/dev/null}" > "$SANDBOX_OUTPUT/needs"'


def random_graph(seed, size):
    dice, tasks, failing = random.Random(seed), {}, set()
    for number in range(size):
        name, task = f"t{number}", {"allow_to_fail": dice.random() < 0.25}
        needs = dice.sample(list(tasks)[-4:], min(number, dice.choice([0, 1, 1, 1, 2, 2])))
        twins = [need for need in needs if shards_of(tasks[need]) and dice.random() < 0.7]
        task |= {"needs": [need for need in needs if need not in twins], "needs_each": twins}
        if not twins and dice.random() < 0.5:
            task["sweep"] = list(POINTS)
        if needs:
            task["when"] = dice.choice(["success", "success", "failure", "always"])
        fails = [shard for shard in shards_of(task) or [0] if dice.random() < 0.25]
        failing |= {(name, shard) for shard in fails}
        task["inline"] = f'{TELL}\n[[ "{fails}" != *$SANDBOX_SHARD* ]]'
        tasks[name] = task
    return tasks, failing


def doom(tasks, failing, seed, fates):
    """Some tasks without shards run until they meet one of the `fates`, cancelled or lost."""
    dice = random.Random(seed)
    doomed = {
        name: dice.choice(fates)
        for name, task in tasks.items()
        if not shards_of(task) and dice.random() < 0.5
    }
    for name in doomed:
        tasks[name]["inline"] = f'{TELL}\necho "$SLURM_JOB_ID" > "$SANDBOX_OUTPUT/up"; sleep 600'
        failing.add((name, 0))
    return doomed


def share_services(tasks, seed):
    """Half of the tasks use one service or both, and fail if it is not up."""
    dice = random.Random(seed)
    for task in tasks.values():
        task["uses"] = dice.choice([[], [], [], ["X"], ["X"], ["Y"], ["X", "Y"]])
        for name in task["uses"]:
            address = f"$SANDBOX_SERVICE_{name}_HOST/$SANDBOX_SERVICE_{name}_PORT"
            task["inline"] = f': <> "/dev/tcp/{address}"\n{task["inline"]}'
    return {
        name: {"inline": 'exec python3 -m http.server -b "$SANDBOX_HOST" "$SANDBOX_PORT"'} for name in "XY"
    }


def kill_job(job):
    """Kills the process that would write the result. For KILL, Slurm would cancel the job instead."""
    output_of("scancel", "--batch", f"--signal={signal.SIGVTALRM.value}", job)


def deal_fates(project, status, doomed):
    """In whatever order the tasks start."""
    left = dict(doomed)
    while left:
        name = eventually(
            lambda: next((each for each in left if job_of(status, each)), None), "a doomed task"
        )
        if left.pop(name) == "cancelled":
            project.launcher("cancel", status.id, name)
        else:
            kill_job(job_of(status, name).strip())


def job_of(status, name):
    path = status.scratch / name / "up"
    return path.exists() and path.read_text()


def shards_of(task):
    return [0, 1] if task.get("sweep") or task["needs_each"] else []


def expected_outcomes(tasks, failing, doomed):
    """By (task, shard): one of `worst_first`; and what each shard is told. A lost job is a failure."""
    outcomes, told = {}, {}
    worst_first = ["failed", "cancelled", "skipped", "unneeded", "excused", "succeeded"]
    for name, task in tasks.items():
        for shard in shards_of(task) or [0]:
            seen = {need: outcomes[need, shard] for need in task["needs_each"]} | {
                need: min((each for key, each in outcomes.items() if key[0] == need), key=worst_first.index)
                for need in task["needs"]
            }
            found, when = set(seen.values()), task.get("when", "success")
            if when == "success" and found & {"failed", "cancelled", "skipped"}:
                outcome = "skipped"
            elif (when == "success" and "unneeded" in found) or (
                when == "failure" and found <= {"succeeded", "unneeded"}
            ):
                outcome = "unneeded"
            else:
                told[name, shard] = {need: shown(each) for need, each in seen.items()}
                bad = "excused" if task["allow_to_fail"] else "failed"
                bad = "cancelled" if doomed.get(name) == "cancelled" else bad
                outcome = bad if (name, shard) in failing else "succeeded"
            outcomes[name, shard] = outcome
    return outcomes, told


def shown(outcome):
    return {"excused": "failed", "unneeded": "skipped"}.get(outcome, outcome)


def check(project, seed, size, fates=(), *, has_services=False):
    tasks, failing = random_graph(seed, size)
    doomed = doom(tasks, failing, seed, fates) if fates else {}
    outcomes, told = expected_outcomes(tasks, failing, doomed)
    status = project.detach(tasks, services=share_services(tasks, seed) if has_services else {})
    deal_fates(project, status, {name: fate for name, fate in doomed.items() if (name, 0) in told})
    project.launcher("wait", status.id, expect=int(bool({"failed", "cancelled"} & {*outcomes.values()})))
    results = project.json("results", status.id, expect=None)
    results = (results[0] if isinstance(results, list) else results)["results"]
    assert {(each["task"], each["shard"] or 0): each["state"] for each in results} == {
        key: shown(outcome) for key, outcome in outcomes.items()
    }
    ran = {}
    for path in status.scratch.rglob("needs"):
        name, *shard = path.parent.relative_to(status.scratch).parts
        needs = json.loads(path.read_text() or "{}")
        ran[name, int(*shard)] = {need: each["state"] for need, each in needs.items()}
    assert ran == told
    project.assert_nothing_left(status.id)


@pytest.mark.on("host", "slurm", "hold")
def test_a_random_graph_ends_the_same_way_everywhere(project):
    check(project, 1528, 12)  # a seed whose graph has most kinds of outcome


@pytest.mark.on("host")
@pytest.mark.parametrize("seed", range(3))
def test_larger_random_graphs(project, seed):
    check(project, seed, 40)


@pytest.mark.on("host", "slurm", "hold")
def test_a_random_graph_with_cancelled_and_lost_tasks(project):
    has_jobs = project.target.is_slurm and not project.target.hold  # elsewhere, no task is lost alone
    # A seed whose graph has most pairs of a fate and a dependent's `when`.
    check(project, 4566, 12, ["cancelled", "lost" if has_jobs else "cancelled"])


@pytest.mark.on("host", "slurm", "hold")
def test_a_random_graph_with_shared_services(project):
    check(project, 4566, 12, ["cancelled"], has_services=True)


@pytest.mark.heavy
@pytest.mark.on("host", "slurm")
@pytest.mark.parametrize("seed", [1528, 1, 2])
def test_more_random_graphs_with_shared_services(project, seed):
    check(project, seed, 20, has_services=True)


@pytest.mark.on("host")
@pytest.mark.parametrize("seed", range(2))
def test_larger_random_graphs_with_cancelled_tasks(project, seed):
    check(project, seed, 30, ["cancelled"])
