"""`for_each` with the other keys and commands."""

import re

import pytest

from tests.support.items import MARKED, SAVE, SCORE, after, attempts, rows, values
from tests.support.project import eventually

pytestmark = pytest.mark.on("host")
TWO = {
    "train": {"inline": f"{SAVE}save ckpt-1 1; save ckpt-2 2"},
    "score": {"inline": SCORE, "for_each": MARKED},
}


def with_keys(**keys):
    return {name: TWO.get(name, {}) | keys.get(name, {}) for name in {**TWO, **keys}}


def test_nothing_matched_fails_and_resume_takes_another_pattern(project):
    run = project.run(
        with_keys(score={"for_each": MARKED | {"files": "step-*"}}, pick={"inline": "true"}), expect=1
    )
    assert run.states == {"train": "succeeded", "score": "failed", "pick": "skipped"}
    assert run.task("score")["reason"] == "nothing matched `step-*` in the output folder of train"
    assert "score failed first: nothing matched" in project.launcher("why", run.id, expect=None).stdout
    run = project.json("resume", run.id, "score.for_each.files=ckpt-*")
    assert values(project, run) == [("ckpt-1", 1), ("ckpt-2", 2)]


def test_what_a_crash_cut_off_is_left_out_and_named_and_what_follows_is_skipped(project):
    train = f"{SAVE}save ckpt-1 1\n{after('scored-1')}save ckpt-2 2; exit 1"
    settling = {"task": "train", "files": "ckpt-*", "settle": 1}
    run = project.run(
        with_keys(train={"inline": train}, score={"for_each": settling}, pick={"inline": "true"}), expect=1
    )
    assert run.states == {"train": "failed", "score": "succeeded", "pick": "skipped"}
    assert values(project, run) == [("ckpt-1", 1)]
    assert run.task("score")["reason"] == "left out, as never seen complete: ckpt-2"


def test_an_item_saved_at_the_signal_is_kept_for_its_shard(project):
    train = f"""{SAVE}
    [[ $SANDBOX_ATTEMPT == 1 ]] || {{ rm -r ckpt-1; save ckpt-2 2; exit; }}
    trap 'save ckpt-1 1; exit 0' USR1
    while :; do sleep 0.1; done
    """
    limits = {"continuations": 1, "slurm_config": {"time": "60s", "signal": "USR1@59"}}
    slow = {"task": "train", "files": "ckpt-*", "settle": "1h"}
    tasks = with_keys(train={"inline": f"trap '' USR1\n{train}", **limits}, score={"for_each": slow})
    assert values(project, project.run(tasks)) == [("ckpt-1", 1), ("ckpt-2", 2)]


def test_shards_wait_for_their_other_needs_and_are_skipped_with_their_producer(project):
    tasks = {
        "first": {"inline": "test $SANDBOX_ATTEMPT = 2"},
        "train": {"inline": f'{SAVE}save ckpt-1 1; touch "$SANDBOX_SCRATCH/saved"\n{after("scored-1")}'},
        "data": {"inline": f'{after("saved")}sleep 2; touch "$SANDBOX_OUTPUT/set"', "needs": ["first"]},
        "score": {
            "inline": f'test -e "$SANDBOX_SCRATCH/data/set"\n{SCORE}',
            "for_each": MARKED,
            "needs": ["data"],
        },
    }
    run = project.run(tasks, expect=1)
    assert run.states == {"first": "failed", "train": "skipped", "data": "skipped", "score": "skipped"}
    assert values(project, project.json("resume", run.id)) == [("ckpt-1", 1)]


def test_rerun_starts_over_and_from_takes_another_runs_items(project):
    train = f"{SAVE}save ckpt-$SANDBOX_ATTEMPT $SANDBOX_ATTEMPT"
    run = project.run(with_keys(train={"inline": train}))
    assert "nothing left to do" in project.launcher("resume", run.id).stderr
    run = project.json("resume", run.id, "--rerun", "train")
    assert values(project, run) == [("ckpt-2", 2)]
    assert [each.name for each in (run.scratch / "score").iterdir()] == ["1"]
    run = project.json("resume", run.id, "--rerun", "score")
    assert (values(project, run), attempts(run)) == ([("ckpt-2", 2)], 3)

    other = project.json("run", "p.yaml", "--only", "score", "--from", run.id, "score.inline=false", expect=1)
    other = project.json("resume", other.id, "score.inline=true")
    assert values(project, other) == [("ckpt-2", None)]


def test_a_reused_producer_has_its_items_scored(project):
    tasks = with_keys(
        train={"reuse": True},
        pick={"inline": 'ls "$SANDBOX_SCRATCH/score" > "$SANDBOX_OUTPUT/seen"', "reuse": True},
    )
    first, second = project.run(tasks), project.run(tasks)
    assert (second.task("train")["reused_from"], second.task("pick")["reused_from"]) == (first.id, None)
    assert values(project, second) == [("ckpt-1", 1), ("ckpt-2", 2)]
    assert second.read("pick/seen") == "0\n1"


@pytest.mark.parametrize("name", ["weights", "result"])
def test_a_shard_that_writes_into_its_item_fails_and_harms_nothing(project, name):
    writing = f'{after("go")}test -e "$SANDBOX_SCRATCH/mended" || echo 5 > "$SANDBOX_ITEM/{name}"{SCORE}'
    run = project.run(with_keys(score={"inline": writing}), "--detach")
    eventually(lambda: list(run.scratch.parent.glob("records/items/score/*/looked")))
    (run.scratch / "go").touch()
    run = project.json("wait", run.id, expect=1)
    assert run.task("score")["reason"].endswith("(ckpt-1): its item changed while its shard ran")
    (run.scratch / "mended").touch()
    assert values(project, project.json("resume", run.id)) == [("ckpt-1", 1), ("ckpt-2", 2)]


@pytest.mark.on("host", "docker")
def test_a_link_to_the_item_outlasts_its_shard(project):
    link = 'cd "$SANDBOX_OUTPUT"; ln -s "$SANDBOX_ITEM" model; ln -s "$SANDBOX_ITEM/weights" weights'
    run = project.run(with_keys(train={"inline": f"{SAVE}save ckpt-1 1"}, score={"inline": link}))
    assert (run.read("score/0/model/weights"), run.read("score/0/weights")) == ("1", "1")


def test_an_item_that_is_scored_again_never_gets_the_settings_of_a_later_attempt(project):
    def labels(run):
        return [(each["metrics"]["value"], each["params"].get("lr")) for each in rows(project, run)]

    train = f"{SAVE}save ckpt-$SANDBOX_ATTEMPT <<global_vars.lr>>; ((SANDBOX_ATTEMPT > 1))"
    run = project.run(with_keys(train={"inline": train}), global_vars={"lr": 1}, expect=1)
    project.json("resume", run.id, "lr=2", "--rerun", "score")
    assert labels(run) == [(1, "1"), (2, "2")]
    later = project.run(
        with_keys(train={"inline": train}), "--only", "score", "--from", run.id, global_vars={"lr": 2}
    )
    assert labels(later) == [(1, None), (2, None)]


def test_a_service_gets_the_item_and_gates_judge_each(project):
    service = {"inline": 'cd "$SANDBOX_ITEM"; exec python3 -m http.server -b 127.0.0.1 "$SANDBOX_PORT"'}
    fetch = "import os, urllib.request as r; print(int(r.urlopen(os.environ['SANDBOX_SERVICE_WEB_URL'] + '/weights').read()))"
    score = f'echo "{{\\"value\\": $(python3 -c "{fetch}")}}" > "$SANDBOX_OUTPUT/metrics.json"'
    keys = {"inline": score, "services": {"web": service}, "gates": [{"metric": "value", "min": 2}]}
    run = project.run(with_keys(score=keys), expect=1)
    assert [(each["item"], each["state"]) for each in rows(project, run)] == [
        ("ckpt-1", "failed"),
        ("ckpt-2", "succeeded"),
    ]


def test_tables_have_a_row_for_each_item_and_the_plot_goes_by_its_number(project):
    train = f"{SAVE}save ckpt-100 3; save ckpt-20 2; save ckpt-0 1"
    run = project.run(with_keys(train={"inline": train}, again=TWO["score"]))
    wide = project.json("results", run.id, "--wide")
    assert [(row["item"], row["metrics"]) for row in wide if row["item"]] == [
        (f"ckpt-{step}", {"score.value": value, "again.value": value})
        for step, value in ((0, 1), (20, 2), (100, 3))
    ]
    assert re.search(
        r"score +ckpt-20 +succeeded +value +2", project.launcher("results", run.id, "--html", "r.html").stdout
    )
    page = (project.root / "r.html").read_text()
    line = re.search(r'score: value by item.*?<polyline points="([^"]*)"', page, re.DOTALL)[1]
    first, second, third = (float(each.split(",")[0]) for each in line.split())
    assert (second - first) / (third - first) == pytest.approx(0.2, abs=0.01)


def test_too_many_items_are_refused_before_any_runs(project):
    tasks = with_keys(
        train={"inline": 'mkdir all; cd all; touch ckpt-{0..10000}; mv ../all "$SANDBOX_OUTPUT"'}
    )
    tasks["score"]["for_each"] = {"task": "train", "files": "all/ckpt-*"}
    run = project.run(tasks, expect=1)
    assert run.task("score")["reason"].startswith("over the limit of 10,000 items")
    assert attempts(run) == 0


def test_a_mark_does_not_vouch_for_what_was_written_after_it(project):
    train = f"{SAVE}save ckpt-1 1; save draft 2; sleep 0.1; echo 3 > draft/weights; mv draft ckpt-2; exit 1"
    run = project.run(with_keys(train={"inline": train}), expect=1)
    assert values(project, run) == [("ckpt-1", 1)]


def test_an_item_that_was_taken_under_its_temporary_name_counts_once(project):
    train = f"{SAVE}save ckpt-1.tmp 1\n{after('scored-1')}mv ckpt-1.tmp ckpt-1"
    run = project.run(with_keys(train={"inline": train}))
    assert (values(project, run), run.task("score")["reason"]) == ([("ckpt-1", 1)], None)


def test_links_are_followed_and_a_pattern_may_have_folders(project):
    train = f"""{SAVE}mkdir -p runs/a; save real 1; mv real/weights blob; ln -s ../blob real/weights
    ln -s . real/loop; ln -s ../../real runs/a/ckpt-1; touch runs/a/ckpt-1.log
    until [[ -e ../../records/items/score/0 ]]; do sleep 0.1; done
    rm -r runs real blob; touch "$SANDBOX_SCRATCH/go"
    """
    score = {"inline": after("go") + SCORE, "for_each": MARKED | {"files": "runs/*/ckpt-*/"}}
    run = project.run(with_keys(train={"inline": train}, score=score))
    assert (values(project, run), run.task("score")["reason"]) == ([("runs/a/ckpt-1", 1)], None)


def test_a_checkpoint_that_is_rotated_away_before_it_settles_fails_the_task(project):
    train = f"""{SAVE}save ckpt-1 1; touch ckpt-lock; save ckpt-0 0
    until [[ -e ../../records/items/seen/0 ]]; do sleep 0.1; done; sleep 1
    save ckpt-2 2; rm -r ckpt-1 ckpt-lock
    """
    slow = {"for_each": {"task": "train", "files": "ckpt-*", "settle": "1h"}}
    seen = {"inline": "true", "for_each": MARKED | {"files": "ckpt-0"}}
    run = project.run(with_keys(train={"inline": train}, score=slow, seen=seen), expect=1)
    assert run.task("score")["reason"].startswith("train deleted ckpt-1 before it had settled")
    run = project.json("resume", run.id)
    assert (values(project, run), attempts(run)) == ([("ckpt-0", 0), ("ckpt-2", 2)], 2)


def test_half_an_item_that_a_retry_left_behind_counts_in_no_later_run(project):
    train = f"""{SAVE}[[ $SANDBOX_ATTEMPT == 1 ]] || {{ save ckpt-3 3; sleep 0.1; touch ckpt-3/late; exit; }}
    save ckpt-1 1; mkdir ckpt-2; echo 0 > ckpt-2/weights; sleep 0.1; exit 1
    """
    tasks = with_keys(
        train={"inline": train, "retries": 1, "reuse": True}, score={"inline": SCORE.split("touch")[0]}
    )
    first, reused = project.run(tasks), project.run(tasks)
    assert reused.task("train")["reused_from"] == first.id
    for run in (first, reused, project.run(tasks, "--only", "score", "--from", first.id)):
        assert values(project, run) == [("ckpt-1", 1), ("ckpt-3", 3)]
    assert "--from RUN" in project.launcher("run", "p.yaml", "--only", "score", expect=2).stderr


def test_a_row_has_the_settings_that_its_item_was_written_with(project):
    train = f"{SAVE}save ckpt-$SANDBOX_ATTEMPT <<global_vars.lr>>; [[ $SANDBOX_ATTEMPT == 2 ]]"
    score = f"[[ $SANDBOX_SHARD != 0 || $SANDBOX_ATTEMPT == 2 ]]\n{SCORE}"
    tasks = with_keys(train={"inline": train}, score={"inline": score}, pick={"inline": "true"})
    run = project.run(tasks, "train.environment.A=1", global_vars={"lr": "1"}, expect=1)
    project.json("resume", run.id, "global_vars.lr=3", "train.environment.B=1")
    first = {"train.environment.A": "1"}
    assert [(each["differs"], each["overrides"]) for each in rows(project, run)] == [
        ({"lr": "1"}, first),
        ({"lr": "3"}, first | {"train.environment.B": "1"}),
    ]
    later = project.json("run", "p.yaml", "--only", "pick", "--from", run.id)
    assert rows(project, later, "pick")[0]["overrides"] == first | {"train.environment.B": "(mixed)"}


def test_no_shard_starts_if_a_need_failed_that_its_producer_does_without(project):
    train = {"inline": f"{SAVE}save ckpt-1 1; sleep 1", "needs": ["data"], "when": "always"}
    tasks = with_keys(train=train, score={"needs": ["data"]}, data={"inline": "false", "needs": []})
    run = project.run(tasks, expect=1)
    assert (run.states["score"], attempts(run)) == ("skipped", 0)


def test_a_producer_that_deleted_an_item_is_not_reused(project):
    """Or the second run would score only what is left."""
    taken = "until [[ -e $SANDBOX_OUTPUT/../../records/items/score/0 ]]; do sleep 0.1; done"
    train = {"inline": f"{SAVE}save ckpt-1 1; {taken}; save ckpt-2 2; rm -r ckpt-1", "reuse": True}
    tasks = with_keys(train=train, score={"inline": "true"})
    project.run(tasks)
    second = project.run(tasks)
    assert "it deleted 'ckpt-1'" in second.task("train")["rerun_because"]
    assert [each["item"] for each in rows(project, second)] == ["ckpt-1", "ckpt-2"]


def test_a_producer_that_ran_with_no_scorer_is_not_reused_for_one(project):
    """Nothing saw which items it deleted."""
    tasks = with_keys(train={"reuse": {"code": []}})
    project.run({"train": tasks["train"]})
    scored = project.run(tasks)
    assert "may have deleted items of score" in scored.task("train")["rerun_because"]
    assert project.run({"train": tasks["train"]}).task("train")["reused_from"] == scored.id


@pytest.mark.on("host")
def test_an_item_that_a_crash_cut_short_is_never_scored(project):
    """The first attempt hangs in its item, and the second goes on from its own before it dies."""
    train = """cd "$SANDBOX_OUTPUT"; ((SANDBOX_ATTEMPT < 3)) || exit 0; echo > ckpt-$SANDBOX_ATTEMPT; set +e
    if ((SANDBOX_ATTEMPT == 1)); then until [[ -e ../../records/items/score/0 ]]; do sleep 0.1; done; fi
    while ((SANDBOX_ATTEMPT == 2)); do
      (($(cat ../../records/tasks/train/0/2/.printed) + 0 > $(date -r ckpt-2 +%s%N) + 10 ** 9)) && break
      sleep 0.1; echo step
    done
    echo last words; kill -KILL $$"""
    score = {"inline": "true", "for_each": {"task": "train", "files": "ckpt-*", "settle": 1}}
    first = project.run({"train": {"inline": train, "retries": 2}, "score": score})
    for run in (first, project.json("run", "p.yaml", "--only", "score", "--from", first.id)):
        rows = project.json("results", run.id)[0]["results"]
        assert [row["item"] for row in rows if row["task"] == "score"] == ["ckpt-2"]
        assert "never seen complete: ckpt-1" in run["tasks"][-1]["reason"]


def test_the_mark_of_an_item_that_a_crash_left_half_overwritten_does_not_count(project):
    train = """cd "$SANDBOX_OUTPUT"; mkdir -p best; ((SANDBOX_ATTEMPT == 1)) || exit 0
    echo 1 > best/a; touch best/DONE; until [ -e ../scored ]; do sleep 0.1; done; rm best/a; echo 2 > best/a; exit 1"""
    score = {
        "inline": 'touch "$SANDBOX_SCRATCH/scored"',
        "for_each": {"task": "train", "files": "best", "done": "DONE"},
    }
    run = project.run({"train": {"inline": train, "retries": 1}, "score": score}, expect=None)
    assert "never seen complete: best" in run.task("score")["reason"]


def test_resume_drops_the_scores_of_deleted_items_only_if_asked(project):
    train = f"{SAVE}save ckpt-1 1; {after('scored-1')}save ckpt-2 2; rm -r ckpt-1"
    tasks = {"base": {"inline": "true"}} | with_keys(
        train={"inline": train, "needs": []}, score={"needs": ["base"]}
    )
    run = project.run(tasks)
    said = project.launcher("resume", run.id, "--rerun", "base", expect=2).stderr
    assert "1 of its items, which train has deleted (ckpt-1)" in said
    assert values(project, run) == [("ckpt-1", 1), ("ckpt-2", 2)]
    project.launcher("resume", run.id, "--rerun", "base", "--rerun", "score")
    assert values(project, run) == [("ckpt-2", 2)]
