"""The ready tasks that need no packages, on a node whose python3 is 3.6 and whose locale is C."""

import os

import pytest

from tests.evaluation.test_chat_smoke import completion, endpoint  # noqa: F401
from tests.support.targets import require


@pytest.fixture
def old(ready, monkeypatch):
    require("python3.6")
    monkeypatch.setenv("LC_ALL", "C")
    ready.python = os.environ["LAUNCHER_TEST_OLD_PYTHON"]
    return ready


def test_shards_are_merged(old):
    old.write("score/0.jsonl", '{"id": 0, "status": "success", "note": "é"}\n{"id": 1, "status": "fail"}\n')
    old.run("MergeShards", {"files": "score/*.jsonl", "expected": {"id": 2}}, expect=0)
    assert (old.json("metrics.json")["succeeded"], old.lines("merged.jsonl")[0]["note"]) == (1, "é")
    assert "id=2" in old.run("MergeShards", {"files": "score/*.jsonl", "expected": {"id": 3}}, expect=1)


def test_a_chat_endpoint_is_tried(old, endpoint):  # noqa: F811
    endpoint.replies = [(429, {"Retry-After": "0"}, ""), completion("très bien")]
    old.run("ChatSmoke", endpoint.config | {"api_key_env": "", "prompts": ["ça va?"]}, expect=0)
    assert old.json("metrics.json")["answered"] == 1
    assert endpoint.requests[-1][1]["messages"][-1]["content"] == "ça va?"
