"""A secret reaches the task that names it, and is found nowhere else."""

import hashlib
import os
from pathlib import Path

import pytest

from tests.support.project import AWAIT_GO, containers_of, eventually, output_of

DIGEST = 'printf %s "$TOKEN" | sha256sum > "$SANDBOX_OUTPUT/digest"'


def files_holding(secret, folder):
    return [path for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            yield path.read_bytes().decode(errors="replace")
        except OSError:
            continue


@pytest.mark.essential
def test_a_secret_is_in_no_script_record_or_command_line(project):
    secret = f"hf_{os.urandom(12).hex()}"
    status = project.detach(
        {
            "a": {"inline": f"{DIGEST}; {AWAIT_GO}", "environment": {"TOKEN": "host:MY_TOKEN"}},
            "other": {"inline": 'env > "$SANDBOX_OUTPUT/env"', "needs": []},
        },
        env={"MY_TOKEN": secret},
    )
    project.await_output(status, "a/digest")
    eventually(lambda: project.json("status", status.id).states["other"] == "succeeded", "the other task")
    assert status.read("a/digest").split()[0] == hashlib.sha256(secret.encode()).hexdigest()

    shown = [*command_lines(), project.launcher("plan", "p.yaml", env={"MY_TOKEN": secret}).stdout]
    for engine in {"docker", "podman"}.intersection(project.target.needs):
        shown.append(output_of(engine, "inspect", *containers_of(status.id, engine)))
    if project.target.is_slurm:
        job = project.json("status", status.id).task("a")["job_id"]
        shown += [
            output_of("scontrol", "show", "job", job),
            output_of("scontrol", "write", "batch_script", job, "-"),
        ]
    assert not [text for text in shown if secret in text]
    stored = files_holding(secret, project.folder)
    # A Slurm job outlives the launcher, so it needs a private file. Elsewhere a secret is never on disk.
    allowed = [("secrets", 0o600)] if project.target.is_slurm else []
    assert [(path.parent.name, path.stat().st_mode & 0o777) for path in stored] == allowed

    (status.scratch / "go").touch()
    project.assert_nothing_left(status.id)
    assert files_holding(secret, project.folder) == []
    project.json("wait", status.id)


@pytest.mark.on("host", "slurm", "ssh")
def test_the_secret_of_a_task_that_never_ran_goes_and_resume_reads_it_afresh(project):
    tasks = {
        "a": {"inline": "((SANDBOX_ATTEMPT > 1))"},
        "b": {"inline": DIGEST, "environment": {"TOKEN": "host:MY_TOKEN"}},
    }
    status = project.run(tasks, env={"MY_TOKEN": "the-first-token"}, expect=1)
    assert files_holding("the-first-token", project.folder) == []
    assert "no MY_TOKEN" in project.launcher("resume", status.id, expect=2).stderr
    project.json("resume", status.id, env={"MY_TOKEN": "the-second-token"})
    assert status.read("b/digest").split()[0] == hashlib.sha256(b"the-second-token").hexdigest()
    assert files_holding("the-second-token", project.folder) == []
