"""The sandbox's handling of processes, many times over and on a busy machine, where bash has races."""

import subprocess

from tests.support.project import REPOSITORY

ROUNDS = """
source "$0"
exec 5> >(exec cat) # a child that outlasts the rest, as a rank's logger does
listen() { read -r _; }
for _ in {1..300}; do
  sb_start_orphan listen
  exec {sb_fd}>&-
  (exit 7) &
  sb_wait_through_signals $!
  ((sb_status == 7)) || exit 1
done
"""


def test_no_wait_for_a_quick_child_hangs_or_loses_its_code():
    command = ["bash", "-c", ROUNDS, REPOSITORY / "launcher/sandbox/processes.sh"]
    shells = [subprocess.Popen(command) for _ in range(6)]
    try:
        assert [shell.wait(timeout=120) for shell in shells] == [0] * 6
    finally:
        for shell in shells:
            shell.kill()
