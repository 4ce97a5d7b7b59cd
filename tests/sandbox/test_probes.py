"""What a service that is never ready says of its probe. Its deadline comes when a probe has failed."""

import socket
import subprocess

import pytest

from tests.support.project import REPOSITORY

SERVICE = """
sb_lib=$0; source "$0/lib/records.sh"; source "$0/rank/serving.sh"
sb_attempt_dir=$PWD sb_step_dir=$PWD sb_node_dir=$PWD sb_service=web sb_ready_timeout=9 sb_address=127.0.0.1
sb_ready_kind=$1 sb_ready_target=$2 SANDBOX_PORT=$3
sb_export_task_environment() { :; }; sb_activate_packages() { :; }; kill() { :; }
sb_claim_rank_failure() { echo "$3"; }
sleep() { [[ $1 == 9 ]] || exit; until [[ -s probe-error ]]; do command sleep 0.01; done; }
sb_watch_readiness
"""


@pytest.mark.parametrize(
    ("kind", "target", "said"),
    [
        ("http", "/", "127.0.0.1:{port}: Connection refused"),
        ("command", "echo loading; echo no such model >&2; false", "no such model"),
    ],
)
def test_the_reason_has_the_last_error(tmp_path, kind, target, said):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        command = ["bash", "-c", SERVICE, REPOSITORY / "launcher/sandbox", kind, target, str(port)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=True)
    assert (
        done.stdout
        == f"service web was not ready within 9 s; the last probe said: {said.format(port=port)}\n"
    )
