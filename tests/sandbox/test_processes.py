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
INTERRUPTED_ROUNDS = """
source "$0"
mkfifo "$1/$$" && exec 5<>"$1/$$"
trap 'sb_interrupted=1; echo >&5' WINCH
for _ in {1..300}; do
  (kill -WINCH $$; read -r -t 5 -u 5; exit 7) & # it ends once the signal has been handled
  sb_wait_through_signals $!
  ((sb_status == 7)) || exit 1
done
"""
# Where a signal meets the very end of a child, bash drops the child's code, and its own `wait` would never return.
FLOODED_ROUNDS = """
source "$0"
trap 'sb_interrupted=1' WINCH
(while kill -WINCH $$ && kill -WINCH $$; do sleep 0.001; done) 2>/dev/null &
for _ in {1..300}; do
  (sleep 0.002; exit 7) &
  sb_wait_through_signals $!
  ((sb_status == 7 || sb_status == 143)) || exit 1
done
"""


@pytest.mark.parametrize("script", [ROUNDS, INTERRUPTED_ROUNDS], ids=["quick", "interrupted"])
def test_every_wait_for_a_child_gives_its_code(script, tmp_path):
    run_side_by_side(script, tmp_path)


def test_a_child_that_bash_loses_neither_hangs_the_wait_nor_succeeds(tmp_path):
    run_side_by_side(FLOODED_ROUNDS, tmp_path)


def test_a_signal_while_a_child_is_collected_does_not_end_the_shell(tmp_path):
    script = """
        source "$0"
        trap 'sb_interrupted=1' WINCH
        (while kill -WINCH $$; do :; done) 2>/dev/null &
        for _ in {1..50}; do sb_collect 1; done
    """
    run_side_by_side(script, tmp_path)


def run_side_by_side(script, folder):
    command = ["bash", "-c", script, REPOSITORY / "launcher/sandbox/lib/processes.sh", folder]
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
