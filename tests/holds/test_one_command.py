"""`run -c`, and the flags of shared allocations where there is no Slurm."""

import pytest

pytestmark = pytest.mark.on("host")


def test_a_command_runs_as_it_was_typed_with_its_reqs_and_overrides(project, index):
    project.profile(environment=index.environment)
    command = 'greeter; echo "<<global_vars.x>> $WORD" > "$SANDBOX_OUTPUT/said"'
    status = project.json(
        "run", "-c", command, "--reqs=greeter", "pipeline.tasks.command.environment.WORD=hi"
    )
    assert status.states == {"command": "succeeded"}
    assert status.read("command/said") == "<<global_vars.x>> hi"


def test_time_is_the_commands_limit_and_pack_changes_nothing_here(project):
    assert (
        project.json("run", "-c", "sleep 60", "--time=1s", expect=1).task("command")["reason"] == "time limit"
    )
    assert project.json("run", "-c", "exit 7", "--pack=2", expect=1).task("command")["exit_code"] == 7


def test_flags_that_cannot_be_honoured_are_refused(project):
    project.pipeline({"a": {"inline": "true"}})
    for arguments, complaint in {
        ("run", "-c", "true", "p.yaml"): "instead of a file",
        ("run", "-c", " "): "-c is empty",
        ("run", "p.yaml", "--reqs=x"): "only works with -c",
        ("run", "p.yaml", "--time=1h"): "only applies with --pack",
        ("run", "p.yaml", "--in=dev"): "has no holds",
        ("run", "p.yaml", "--in=dev", "--pack=2", "--cluster=slurm"): "choose one",
        ("hold", "start"): "is a Slurm allocation",
        ("hold", "start", "123"): "not a valid name for a hold",
        ("hold", "start", "--mem=much"): "--mem",
    }.items():
        assert complaint in project.launcher(*arguments, expect=2).stderr
    assert project.run_ids() == []
