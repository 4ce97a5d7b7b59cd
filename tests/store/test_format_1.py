"""Runs that format 1 stored. Every later version must open them, so the folder is never edited.

It lacks only the scripts of its submission, which nothing reads once a run is over.
"""

import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.on("host")

STORED = Path(__file__).with_name("format-1")


@pytest.fixture(params=["as stored", "with no final status"])
def stored(project, request):
    shutil.copytree(STORED, project.home / "runs")
    for final in (
        project.home.glob("runs/*/submissions/*/status.json") if request.param != "as stored" else ()
    ):
        final.unlink()
    return project


def test_it_opens_whole(stored):
    assert [(run["job_name"], run["state"]) for run in stored.json("ls")] == [("stored", "failed")]
    status = stored.json("status", "last")
    assert status.states == {"sweep": "succeeded", "flaky": "failed", "after": "skipped"}
    assert status.task("sweep")["metrics"] == {"0": {"score": 1}, "1": {"score": 2}}
    assert (status.task("flaky")["attempts"], status.task("flaky")["exit_code"]) == (2, 7)
    assert status.read("sweep/1/metrics.json") == '{"score": 2}'
    assert stored.logs("last", "flaky", "--attempt=2") == "attempt 2\n"
    assert stored.json("why", "last")["failure"]["lines"] == ["attempt 2"]
    assert "n=2" in stored.launcher("results", "last").stdout


def test_it_resumes_with_its_own_code(stored):
    status = stored.json("resume", "last")
    assert (status.task("flaky")["attempts"], status.task("sweep")["attempts"]) == (3, 1)
    assert stored.logs("last", "after") == "from the snapshot\n"


def test_a_newer_format_is_refused_by_name(stored):
    record = next(stored.home.glob("runs/*/run.json"))
    record.write_text(record.read_text().replace('"format": 1', '"format": 999'))
    assert "a newer launcher wrote this run" in stored.launcher("status", "last", expect=2).stderr
