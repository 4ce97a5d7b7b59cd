"""On a busy node a child can be well under way before its parent has gone past the fork."""

import shutil

import pytest

PAUSE_AFTER_EACH_FORK = """
[[ $0 == */sandbox/{script} ]] || return 0
set -o functrace
trap '[[ $BASHPID != $$ || $! == "$seen" ]] || {{ seen=$!; echo >> {note}; sleep 1.5; }}' DEBUG
"""
SIGNAL_AN_ANCESTOR = """
trap 'echo term >> "$SANDBOX_OUTPUT/terms"' TERM
target=$PPID
until grep -qF {script} /proc/$target/cmdline; do read -r _ _ _ target _ < /proc/$target/stat; done
kill -TERM $target
for _ in {{1..300}}; do [[ -e $SANDBOX_OUTPUT/terms ]] || sleep 0.1 || true; done
sleep 0.5 || true # long enough to notice a second one
"""
LISTEN_LATE = """
sleep 2
trap 'echo warned >> "$SANDBOX_OUTPUT/warnings"' USR1
for _ in {1..200}; do [[ -e $SANDBOX_OUTPUT/warnings ]] || sleep 0.1; done
sleep 1
"""
WARN_TWICE = """
trap 'echo warned >> "$SANDBOX_OUTPUT/warnings"' USR1
for _ in {1..200}; do [[ -e $SANDBOX_OUTPUT/warnings ]] || sleep 0.1 || true; done
kill -URG $PPID
for _ in {1..25}; do sleep 0.1 || true; done
"""


def load_at_the_start_of_each_bash(project, file):
    if project.target.is_slurm:
        project.stand_in("srun", f'BASH_ENV={file} exec {shutil.which("srun")} "$@"')
    else:
        project.environment["BASH_ENV"] = str(file)


def run_behind_a_slow(script, project, task, expect):
    note, start_up = project.folder / "paused", project.folder / "pause.sh"
    start_up.write_text(PAUSE_AFTER_EACH_FORK.format(script=script, note=note))
    load_at_the_start_of_each_bash(project, start_up)
    status = project.run({"a": task}, expect=expect)
    assert note.exists()
    project.assert_nothing_left(status.id)
    return status


def assert_term_passes_through_a_slow(script, project, ranks=1):
    inline = "((SANDBOX_RANK == 0)) || exec sleep 600\n" + SIGNAL_AN_ANCESTOR.format(
        script=f"sandbox/{script}"
    )
    task = {"inline": inline, "slurm_config": {"ntasks_per_node": ranks}}
    assert run_behind_a_slow(script, project, task, expect=1).read("a/terms") == "term"


@pytest.mark.on("host", "slurm")
def test_a_command_that_has_begun_gets_one_term_from_its_rank(project):
    assert_term_passes_through_a_slow("rank/entry.sh", project)


@pytest.mark.on("host")
def test_a_command_that_has_begun_gets_one_term_from_its_node(project):
    assert_term_passes_through_a_slow("rank/node.sh", project, ranks=2)


@pytest.mark.on("slurm-enroot", "slurm-apptainer")
@pytest.mark.essential
def test_a_command_that_has_begun_gets_one_term_from_outside_its_container(project):
    status = project.run({"a": {"inline": SIGNAL_AN_ANCESTOR.format(script="run-container")}}, expect=1)
    assert status.read("a/terms") == "term"
    project.assert_nothing_left(status.id)


@pytest.mark.on("host", "slurm")
@pytest.mark.parametrize("seconds", [1, 6], ids=["as the rank starts", "as its worker starts"])
def test_the_warning_of_the_time_limit_waits_for_a_handler(project, seconds):
    task = {"inline": LISTEN_LATE, "slurm_config": {"time": "0:59", "signal": f"USR1@{59 - seconds}"}}
    assert run_behind_a_slow("rank/entry.sh", project, task, expect=1).read("a/warnings") == "warned"


@pytest.mark.on("host")
def test_a_warning_that_comes_while_the_first_is_passed_on_is_dropped(project):
    task = {"inline": WARN_TWICE, "slurm_config": {"time": "0:59", "signal": "USR1@51"}}
    assert run_behind_a_slow("rank/entry.sh", project, task, expect=1).read("a/warnings") == "warned"


@pytest.mark.on("host", "slurm")
def test_no_command_begins_if_a_rank_of_its_node_is_killed_as_it_starts(project):
    start_up = project.folder / "kill.sh"
    start_up.write_text("[[ $0 == */rank/entry.sh && $SLURM_PROCID == 1 ]] && sleep 2 && kill -KILL $$")
    load_at_the_start_of_each_bash(project, start_up)
    task = {"inline": f'touch "{project.folder}/began"', "slurm_config": {"ntasks_per_node": 3}}
    status = project.run({"a": task}, expect=1)
    project.assert_nothing_left(status.id)
    assert not (project.folder / "began").exists()
