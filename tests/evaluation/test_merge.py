import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.project import REPOSITORY

CONFIG = {"files": "score/*.jsonl", "expected": {"id": 3}}


def items(*pairs):
    return "".join(json.dumps({"id": id, "status": status, "steps": 2 * id}) + "\n" for id, status in pairs)


WHOLE = items((0, "success"), (1, "fail"), (2, "success"))


@pytest.mark.parametrize(
    ("recorded", "kind", "said"),
    [
        (items((0, "success"), (1, "fail")), "missing", "id=2"),
        (WHOLE + items((1, "success")), "duplicate", "id=1 (score/0.jsonl:2, score/0.jsonl:4)"),
        (WHOLE + items((7, "success")), "unexpected", "id=7 (score/0.jsonl:4)"),
        (WHOLE + '{"id": 1, "sta', "unreadable", "score/0.jsonl:4: not a whole JSON object"),
        (WHOLE + items((1, "timeout")), "unreadable", "score/0.jsonl:4: status is 'timeout'"),
        (WHOLE + '{"index": 1}', "unreadable", "score/0.jsonl:4: no field id; it has index"),
        (
            items((0, "success"), (1, "fail")) + '{"id": 2, "status": "error", "error": "server gone"}',
            "errored",
            "id=2 (score/0.jsonl:3): server gone",
        ),
    ],
    ids=["missing", "duplicate", "unexpected", "cut", "status", "field", "errored"],
)
def test_an_incomplete_set_is_reported_and_never_scored(ready, recorded, kind, said):
    ready.write("score/0.jsonl", recorded)
    ready.write("it/merged.jsonl", "from an earlier attempt")
    printed = ready.run("MergeShards", CONFIG, expect=1)
    assert f"{kind}: {said}" in printed
    assert f"not scored: 1 {kind};" in printed and "of 3 expected" in printed
    assert ready.json("metrics.json")[kind] == len(ready.json("report.json")[kind]) == 1
    assert "success_rate" not in ready.json("metrics.json")
    assert not (ready.output / "merged.jsonl").exists()


def test_no_file_at_all_is_not_an_empty_success(ready):
    assert "no file matches score/*.jsonl" in ready.run("MergeShards", CONFIG, expect=1)
    assert ready.json("metrics.json")["missing"] == 3


def test_a_failed_item_counts_against_the_score_and_a_retried_error_does_not(ready):
    ready.write("score/0.jsonl", items((2, "error"), (2, "success")))
    ready.write("score/1.jsonl", items((1, "fail"), (0, "success")))
    config = CONFIG | {"files": ["$SANDBOX_SCRATCH/score/*.jsonl", "**/0.jsonl"], "means": ["steps"]}
    assert "success rate 2/3" in ready.run("MergeShards", config, expect=0)
    metrics = ready.json("metrics.json")
    assert (metrics["success_rate"], metrics["failed"], metrics["mean_steps"]) == (2 / 3, 1, 2)
    assert [item["id"] for item in ready.lines("merged.jsonl")] == [0, 1, 2]


def test_identities_can_come_from_a_file_and_statuses_be_booleans(ready):
    due = ready.write("due.jsonl", '{"q": "it\'s $(a)"}\n{"q": "b"}\n')
    ready.write("o'k $x/0", '{"q": "it\'s $(a)", "ok": true}\n{"q": "b", "ok": false}\n')
    config = {"files": "o'k $x/*", "expected_file": str(due), "identity": ["q"], "status_field": "ok"}
    config |= {"success": [True], "failure": [False]}
    assert "1/2" in ready.run("MergeShards", config, expect=0)
    due.write_text('{"q": "b"}\n{"q": "b"}\n')
    assert "due.jsonl:2: this identity is there twice" in ready.run("MergeShards", config, expect=1)


def test_sqlite_is_read_as_its_killed_writer_left_it(ready):
    with closing(sqlite3.connect("live.db", isolation_level=None)) as database:
        database.executescript(
            """PRAGMA journal_mode=WAL; CREATE TABLE other (x); CREATE TABLE "a ""b" (task, n, status);
            INSERT INTO "a ""b" VALUES ('x', 0, 'success'), ('x', 1, 'fail'), ('y', 0, 'success');
            BEGIN; INSERT INTO "a ""b" VALUES ('y', 1, 'success');"""
        )
        for suffix in ("", "-wal"):
            shutil.copy(f"live.db{suffix}", ready.scratch / f"shard.db{suffix}")
    config = {"files": "*.db", "expected": {"task": ["x", "y"], "n": 2}}
    assert "set config.table to one of its tables: other" in ready.run("MergeShards", config, expect=1)
    assert "1 missing; 2 succeeded" in ready.run("MergeShards", config | {"table": 'a "b'}, expect=1)
    assert ready.json("report.json")["missing"] == ["task=y n=1"]


@pytest.mark.on("host")
def test_the_typed_example_runs_from_any_folder(project):
    run = project.json("run", REPOSITORY / "examples/typed.yaml")
    primes = sum(all((n * n + n + 17) % d for d in range(2, n * n + n + 17)) for n in range(40))
    assert run.task("merge")["metrics"]["success_rate"] == primes / 40
