"""A cluster behind a real sshd."""

import hashlib
import os
import shutil
import subprocess

import pytest

from tests.support.project import eventually, queued_jobs
from tests.support.relay import Relay
from tests.support.targets import ssh_settings

pytestmark = pytest.mark.on("ssh")

MB = 1_000_000
HOLD = 'echo yes > "$SANDBOX_OUTPUT/begun"; until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done'


def record_ssh(project):
    """Notes every command that goes over ssh, and makes each fail while the file `down` exists."""
    project.stand_in(
        "ssh",
        f"""
        if [[ $* != *" -G "* ]]; then
          echo "${{*: -1}}" >> {project.folder}/calls
          [[ -e {project.folder}/down ]] && echo "ssh: connect to host: Network is unreachable" >&2 && exit 255
        fi
        exec {shutil.which("ssh")} "$@"
        """,
    )
    return project.folder / "calls"


def test_round_trips_do_not_grow_with_the_tasks_and_code_goes_once(project):
    calls = record_ssh(project)
    project.write("weights.bin", os.urandom(1 << 20))
    waiting = {
        "inline": "true",
        "needs": [],
        "slurm_config": {"additional_parameters": {"begin": "now+1hour"}},
    }

    def trips(count):
        calls.unlink(missing_ok=True)
        project.pipeline({f"t{number}": waiting for number in range(count)}, code={"exclude": ["p.yaml"]})
        project.launcher("run", "p.yaml", "--detach")
        return len(calls.read_text().splitlines())

    assert (trips(1), trips(1), trips(20)) == (5, 4, 4)
    assert len({path.stat().st_ino for path in project.folder.glob("jobs/*/submissions/1/code.tar")}) == 1


def test_waiting_outlasts_a_dropped_connection(project):
    record_ssh(project)
    status = project.detach({"a": {"inline": f"{HOLD}; exit 3"}})
    project.await_output(status, "a/begun")
    (project.folder / "down").touch()
    waiting = project.start("wait", status.id)
    eventually(lambda: "still trying" in waiting.stderr.readline(), "a warning")
    (status.scratch / "go").touch()
    eventually(lambda: not queued_jobs(status.id), "the job to end")
    (project.folder / "down").unlink()
    assert "exit code 3" in waiting.communicate(timeout=120)[0]
    assert waiting.returncode == 1


def test_a_login_with_tcsh_and_a_banner_works(project):
    jobs = project.folder / "their jobs!"
    jobs.mkdir()
    jobs.chmod(0o777)
    project.profile(**ssh_settings(os.environ["LAUNCHER_TEST_SSH_TCSH_USER"]), job_dir=str(jobs))
    project.environment["BASH_ENV"] = str(project.write("../greet.sh", "echo hello from BASH_ENV"))
    fill = f'head -c {20 * MB} /dev/urandom > "$SANDBOX_OUTPUT/model"'
    status = project.run(
        {"a": {"inline": f'echo "$T" from "$(whoami)"; {fill}', "environment": {"T": "host:MY_TOKEN"}}},
        env={"MY_TOKEN": "!x $y"},
    )
    assert f"!x $y from {os.environ['LAUNCHER_TEST_SSH_TCSH_USER']}\n" in project.logs(status.id)
    project.launcher("results", status.id, "--fetch", "out")
    assert digest(project.root / "out" / status.id / "a/model") == digest(status.scratch / "a/model")
    project.launcher("gc", status.id)
    assert not status.scratch.exists()


def test_the_users_own_master_connection_and_jump_host_are_used(project):
    """As after MFA: the master is open, and a new connection could not log in."""
    settings = ssh_settings()
    key = shutil.copy(settings["identity"], project.folder / "key")
    config = project.write(
        "../ssh_config",
        f"""
        Host cluster
          ProxyJump gateway
          ControlPath {project.folder}/master
        Host *
          HostName 127.0.0.1
          Port {settings["port"]}
          IdentityFile {key}
          IdentitiesOnly yes
          BatchMode yes
          StrictHostKeyChecking no
          UserKnownHostsFile /dev/null
        """,
    )
    ssh = [shutil.which("ssh"), "-F", str(config)]
    project.stand_in("ssh", f'exec {" ".join(ssh)} "$@"')
    project.profile(host="cluster", port=None, identity=None, ssh_options=[])
    with subprocess.Popen([*ssh, "-M", "-N", "cluster"], stderr=subprocess.DEVNULL) as master:
        try:
            eventually((project.folder / "master").exists, "the master connection")
            os.unlink(key)
            assert project.run({"a": {"inline": "true"}})["state"] == "succeeded"
        finally:
            master.terminate()


def test_a_host_that_does_not_answer_is_exit_3(project):
    record_ssh(project)
    (project.folder / "down").touch()
    project.pipeline({"a": {"inline": "true"}})
    assert "cannot reach 127.0.0.1 over ssh" in project.launcher("run", "p.yaml", expect=3).stderr
    assert "failed" in project.launcher("check", "p.yaml", expect=3).stdout
    assert project.run_ids() == []


def digest(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@pytest.fixture
def link(project):
    """The cluster is reached through a relay that can drop the connection."""
    with Relay(int(ssh_settings()["port"])) as relay:
        project.profile(port=relay.port)
        yield relay


def test_outputs_come_back_whole_and_a_dropped_download_goes_on(project, link):
    status = project.run({"a": {"inline": f'head -c {80 * MB} /dev/urandom > "$SANDBOX_OUTPUT/model"'}})
    link.drop_after(50 * MB)
    said = project.launcher("results", status.id, "--fetch", "out").stderr
    copy = project.root / "out" / status.id / "a"
    assert (link.drops, os.listdir(copy)) == (1, ["model"])
    assert digest(copy / "model") == digest(status.scratch / "a/model")
    assert "trying again" in said
    assert link.carried < 100 * MB, "it began again from the start"


def test_a_large_project_goes_up_whole_through_a_dropped_connection(project, link):
    weights = project.write("weights.bin", os.urandom(40 * MB))
    link.drop_after(25 * MB)
    status = project.run({"a": {"inline": 'sha256sum < weights.bin > "$SANDBOX_OUTPUT/sum"'}})
    assert (link.drops, status.read("a/sum").split()[0]) == (1, digest(weights))
    assert link.carried < 55 * MB, "it began again from the start"


def test_results_do_not_wait_for_logs_and_a_failed_copy_is_not_final(project, link):
    loud = f"""head -c {60 * MB} /dev/zero | tr '\\0' x; echo '{{"loss": 1}}' > "$SANDBOX_OUTPUT/metrics.json\""""
    status = project.detach({"a": {"inline": loud}})
    eventually(lambda: not queued_jobs(status.id), "the job to end")
    submitted = link.carried  # with the agent, which is about 1 MB
    # As when the disk is full: the result arrives, and the metrics do not.
    refusal = f'{shutil.which("rsync")} --exclude=metrics.json "$@"; echo "No space left" >&2; exit 23'
    project.stand_in("rsync", refusal)
    for _ in range(2):
        assert "No space left" in project.launcher("results", status.id).stderr
    assert not list(project.home.glob("runs/*/submissions/1/status.json"))
    (project.folder / "bin/rsync").unlink()
    assert project.json("results", status.id)[0]["results"][0]["metrics"] == {"loss": 1}
    assert link.carried - submitted < MB
    link.drop_after(20 * MB)
    assert (project.logs(status.id).count("x"), link.drops) == (60 * MB, 1)


def test_a_run_whose_job_folder_was_deleted_still_ends(project):
    status = project.detach(
        {"a": {"inline": "true", "slurm_config": {"additional_parameters": {"begin": "now+1hour"}}}}
    )
    shutil.rmtree(status.scratch.parent)
    assert project.json("cancel", status.id, expect=None)["state"] == "cancelled"
    assert "are gone" in project.launcher("results", status.id, "--fetch", "out", expect=3).stderr
    project.launcher("gc", status.id)
    assert project.run_ids() == []


@pytest.mark.parametrize("stale", [b"old", b"much longer than the output is now"])
def test_the_rest_of_an_interrupted_download_is_not_trusted(project, stale):
    status = project.run({"a": {"inline": 'echo the new model > "$SANDBOX_OUTPUT/m[1]*"'}})
    copy = project.write(f"out/{status.id}/a/.launcher-partial/m[1]*", stale).parents[1]
    project.launcher("results", status.id, "--fetch", "out")
    assert {path.name: path.read_text() for path in copy.iterdir()} == {"m[1]*": "the new model\n"}
