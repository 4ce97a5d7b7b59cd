"""The sandbox's handling of processes, many times over and on a busy machine, where bash has races."""

import subprocess

import pytest

from tests.support.project import REPOSITORY

ROUNDS = """
source "$0"
exec 5> >(exec cat) # a child that outlasts the rest, as a rank's logger does
listen() { read -r _; }
for _ in {1..300}; do
  sb_start_orphan listen
  sb_await_orphan
  exec {sb_fd}>&-
  (exit 7) &
  sb_wait_through_signals $!
  ((sb_status == 7)) || exit 1
done
"""
SIGNALLED_ROUNDS = """
source "$0"
trap 'sb_interrupted=1' WINCH
(while kill -WINCH $$ && kill -WINCH $$; do sleep 0.001; done) 2>/dev/null &
for _ in {1..300}; do
  (sleep 0.002; exit 7) &
  sb_wait_through_signals $!
  ((sb_status == 7 || sb_status == 143)) || exit "$sb_status" # 143: bash has lost the child
  ((sb_status == 7)) || lost=$((lost + 1))
done
((lost < 150)) # with a signal every millisecond, about one in six is lost
"""


@pytest.mark.parametrize("script", [ROUNDS, SIGNALLED_ROUNDS], ids=["quick", "signalled"])
def test_no_wait_for_a_child_hangs_or_mistakes_its_code(script):
    command = ["bash", "-c", script, REPOSITORY / "launcher/sandbox/lib/processes.sh"]
    shells = [subprocess.Popen(command) for _ in range(6)]
    try:
        assert [shell.wait(timeout=600) for shell in shells] == [0] * 6
    finally:
        for shell in shells:
            shell.kill()


MISSED_ONCE = """
source "$0"
sb_mark=$$.
SANDBOX_PROCESS_MARK=$sb_mark setsid sleep 20 &
daemon=$!
until sb_find_rank_processes && ((${#sb_pids[@]})); do sleep 0.01; done
find_as_if_inside_exec_at_first() { sb_pids=(); ((searches++ == 0)) || sb_find_rank_processes; }
sb_kill_rank_processes find_as_if_inside_exec_at_first
wait $daemon
"""


def test_a_process_that_one_search_misses_is_still_killed():
    command = ["bash", "-c", MISSED_ONCE, REPOSITORY / "launcher/sandbox/lib/marked.sh"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 137
