"""Runs that c7e2719 stored, the last version whose jobs ran bash. The folder is never edited.

It lacks only the scripts of its submissions and their data, which nothing reads once a run is over.
"""

import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.on("host")

STORED = Path(__file__).with_name("format-1-later")
FAILED, INHERITING, PACKED = sorted(each.name for each in STORED.iterdir())


@pytest.fixture(params=["as stored", "with no final status"])
def stored(project, request):
    shutil.copytree(STORED, project.home / "runs")
    for name in ("status.json", "summary.json") if request.param != "as stored" else ():
        for run in (FAILED, INHERITING):  # for the pack, Slurm would be asked
            (project.home / "runs" / run / "submissions/1" / name).unlink()
    return project


def test_they_open_whole(stored):
    listed = {run["job_name"]: run["state"] for run in stored.json("ls")}
    assert listed == {"stored": "failed", "inheriting": "failed", "packed": "succeeded"}
    status = stored.json("status", FAILED)
    assert status.states == {
        "train": "succeeded",
        "score": "succeeded",
        "flaky": "failed",
        "report": "skipped",
        "alarm": "succeeded",
    }
    assert status.task("score")["metrics"] == {"0": {"score": 1}, "1": {"score": 2}}
    assert (status.task("flaky")["attempts"], status.task("flaky")["exit_code"]) == (1, 7)
    assert status.read("train/1/weights") == "small 2"
    assert stored.json("why", FAILED)["failure"]["lines"] == ["attempt 1"]
    assert "n=2" in stored.launcher("results", FAILED).stdout
    assert stored.json("status", INHERITING)["provenance"]["started_from"] == FAILED
    assert stored.logs(PACKED, "one") == "packed\n"


def test_they_resume_with_their_own_code_and_outputs(stored):
    status = stored.json("resume", FAILED)
    assert (status.task("flaky")["attempts"], status.task("train")["attempts"]) == (2, 1)
    assert (status.states["report"], status.states["alarm"]) == ("succeeded", "skipped")
    assert stored.logs(FAILED, "report") == "from the snapshot\nsmall 2\n"
    status = stored.json("resume", INHERITING)
    assert (status.states, status.read("score/1/metrics.json")) == ({"flaky": "succeeded"}, '{"score": 2}')
