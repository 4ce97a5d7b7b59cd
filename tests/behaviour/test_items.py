"""`for_each`, wherever it runs."""

import csv

import pytest

from tests.support.items import MARKED, SAVE, SCORE, after, attempts, rows, values
from tests.support.project import awaiting, eventually

pytestmark = pytest.mark.on("local-backend", "slurm-backend", "hold", "strict-hold", "pyxis-hold")


@pytest.mark.essential
def test_items_are_scored_while_their_producer_runs_and_outlive_its_cleanup(project):
    train = f"""{SAVE}
    save ckpt-10 10
    {after("began")}
    save ckpt-2 2
    until ls "$SANDBOX_SCRATCH" >/dev/null; [[ -e $SANDBOX_SCRATCH/delete ]]; do sleep 0.1; done
    rm -r ckpt-10 ckpt-2; touch "$SANDBOX_SCRATCH/deleted"
    {after("scored-2")}
    save ckpt-30 30
    """
    score = f'touch "$SANDBOX_SCRATCH/began"\n{after("deleted")}{SCORE}'
    pick = 'for each in "$SANDBOX_SCRATCH"/score/*; do cat "$each/.item"; echo; done > "$SANDBOX_OUTPUT/seen"'
    tasks = {
        "train": {"inline": train},
        "score": {"inline": score, "for_each": MARKED, "max_parallel": 1},
        "pick": {"inline": pick},
    }
    run = project.detach(tasks)
    eventually(lambda: project.json("status", run.id).task("score")["shards"]["total"] == 2, "two items")
    (run.scratch / "delete").touch()
    run = project.json("wait", run.id)

    assert values(project, run) == [("ckpt-2", 2), ("ckpt-10", 10), ("ckpt-30", 30)]
    assert run.read("pick/seen").split() == ["ckpt-10", "ckpt-2", "ckpt-30"]
    assert attempts(run) == 3
    assert not list(run.scratch.parent.glob("items/score/*/*")), "the copies keep deleted items on the disk"
    project.assert_nothing_left(run.id)
    assert not list(run.scratch.parent.glob("secrets/*"))


@pytest.mark.on("host", "slurm-only", "hold", "hosts")
def test_a_failed_producer_has_its_whole_items_scored_and_resume_adds_the_rest(project):
    train = f"""{SAVE}
    if [[ $SANDBOX_ATTEMPT == 1 ]]; then
      save ckpt-1 1; save ckpt-2 2; mkdir ckpt-3; echo 0 > ckpt-3/weights; exit 1
    fi
    rm -r ckpt-1 ckpt-2; save ckpt-3 3
    """
    score = f"[[ $SANDBOX_ITEM != */ckpt-2 || $SANDBOX_ATTEMPT == 2 ]]\n{SCORE}"
    tasks = {
        "train": {"inline": train},
        "score": {"inline": score, "for_each": MARKED},
        "pick": {"inline": "true"},
        "tell": {"inline": 'cp "$SANDBOX_NEEDS" "$SANDBOX_OUTPUT"', "needs": ["score"], "when": "failure"},
    }
    run = project.run(tasks, expect=1)
    assert run.states == {"train": "failed", "score": "failed", "pick": "skipped", "tell": "succeeded"}
    assert run.task("score")["reason"] == "1 of 2 shards failed; shard 1 (ckpt-2): exit code 1"
    assert "shard 1 (ckpt-2): exit code 1" in run.read("tell/needs.json")
    assert values(project, run) == [("ckpt-1", 1), ("ckpt-2", None)]

    run = project.json("resume", run.id, "score.environment.MODE=new")
    assert run.states == {"train": "succeeded", "score": "succeeded", "pick": "succeeded", "tell": "skipped"}
    assert values(project, run) == [("ckpt-1", 1), ("ckpt-2", 2), ("ckpt-3", 3)]
    assert [bool(each["overrides"]) for each in rows(project, run)] == [False, True, True]
    assert attempts(run) == 4


@pytest.mark.on("host", "slurm-only", "hold", "hosts")
def test_an_item_that_changes_is_scored_again_and_only_that_counts(project):
    """One changes after its shard has succeeded, and the other while its shard hangs."""
    train = f"""cd "$SANDBOX_OUTPUT"
    mkdir ckpt-1 ckpt-2; echo 1 > ckpt-1/weights; echo 2 > ckpt-2/weights
    {after("scored-1")}{after("scored-2")}
    echo 10 > new; mv new ckpt-1/weights; echo 20 > ckpt-2/weights
    """
    score = f'value=$(cat "$SANDBOX_ITEM/weights")\n{SCORE}[[ $value != 2 ]] || sleep 1000'
    tasks = {
        "train": {"inline": train},
        "score": {"inline": score, "for_each": {"task": "train", "files": "ckpt-*", "settle": 1}},
        "pick": {"inline": 'cat "$SANDBOX_SCRATCH"/score/*/metrics.json > "$SANDBOX_OUTPUT/seen"'},
    }
    run = project.run(tasks)
    assert values(project, run) == [("ckpt-1", 10), ("ckpt-2", 20)]
    assert sorted(run.read("pick/seen").splitlines()) == ['{"value": 10}', '{"value": 20}']
    assert run.task("score")["shards"] == {"total": 2, "succeeded": 2, "failed": 0}


@pytest.mark.on("host", "pyxis-only", "ssh")
def test_names_are_data_and_items_carry_their_point(project):
    names = ["a b", "$(touch pwned)", "it's\n", "-rf *", "é;%j,\\", "=1+1"]
    project.write(
        "make.py",
        f"""
        import os
        names = [name.encode() for name in {names!r}] + [b"\\xff"]
        for name in names[int(os.environ["SANDBOX_SHARD"]) :: 2]:
            with open(os.environb[b"SANDBOX_OUTPUT"] + b"/" + name, "wb") as file:
                file.write(name)
        """,
    )
    score = """cmp "$SANDBOX_ITEM" <(printf %s "${SANDBOX_ITEM##*/}")
    echo '{"value": <<sweep.lr>>}' > "$SANDBOX_OUTPUT/metrics.json"
    """
    tasks = {
        "train": {"script": "make.py", "sweep": {"lr": [1, 3]}},
        "score": {"inline": score, "for_each": {"task": "train", "files": "*"}},
    }
    run = project.run(tasks)
    found = [(each["item"], each["sweep"]["lr"], each["metrics"]["value"]) for each in rows(project, run)]
    shown = [*names, "\\xff"]
    assert found == [
        (name, str(lr), lr) for at, lr in enumerate((1, 3)) for name in sorted(shown[at::2], key=_order)
    ]
    assert ",'=1+1," in project.launcher("results", run.id, "--csv").stdout
    assert not list(project.folder.rglob("pwned"))


@pytest.mark.on("host")
def test_the_csv_names_the_shard_that_made_each_item(project):
    scored = awaiting("$SANDBOX_SCRATCH/score/0/metrics.json")
    train = f'((SANDBOX_SHARD)) || {{ {scored}; }}; echo $SANDBOX_SHARD > "$SANDBOX_OUTPUT/ckpt"'
    score = """echo "{\\"fold\\": $(cat "$SANDBOX_ITEM")}" > "$SANDBOX_OUTPUT/metrics.json" """
    tasks = {
        "train": {"inline": train, "slurm_config": {"array": "0-1"}},
        "score": {"inline": score, "for_each": {"task": "train", "files": "ckpt"}},
    }
    table = csv.DictReader(project.launcher("results", project.run(tasks).id, "--csv").stdout.splitlines())
    found = {(each["shard"], each["item_shard"], each["value"]) for each in table if each["metric"]}
    assert found == {("0", "1", "1"), ("1", "0", "0")}


def _order(name):
    return "\udcff" if name == "\\xff" else name


@pytest.mark.on("host", "slurm-only", "hold")
@pytest.mark.parametrize("which", [(), ("score",)])
def test_cancel_leaves_nothing_that_starts_later(project, which):
    train = f"{SAVE}save ckpt-1 1; save ckpt-2 2\n{after('go')}save ckpt-3 3"
    score = 'echo yes > "$SANDBOX_SCRATCH/began"; sleep 1000'
    run = project.detach(
        {"train": {"inline": train}, "score": {"inline": score, "for_each": MARKED, "max_parallel": 1}}
    )
    project.await_output(run, "began")
    project.launcher("cancel", run.id, *which)
    (run.scratch / "go").touch()
    run = project.json("wait", run.id, expect=None)
    assert run.states == {"train": "succeeded" if which else "cancelled", "score": "cancelled"}
    project.assert_nothing_left(run.id)
    assert attempts(run) == 1
