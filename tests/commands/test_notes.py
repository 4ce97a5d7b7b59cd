"""`run` shows each of the launcher's notes once, however many ranks and shards write it."""

import pytest

pytestmark = pytest.mark.on("host")

SAYS = "echo same line; echo 'launcher: my own line'"


def test_a_note_is_shown_once_and_the_logs_keep_every_copy(project):
    environment = {"HERE": "runtime:NO_SUCH_VARIABLE", "TEXT": "$HOME"}
    tasks = {
        "ranks": {"inline": SAYS, "slurm_config": {"nodes": 2, "ntasks_per_node": 2}},
        "shards": {"inline": SAYS, "slurm_config": {"array": "0-19"}},
    }
    status = project.run(tasks, defaults={"environment": environment})
    assert status.stderr.count("NO_SUCH_VARIABLE") == 1
    assert status.stderr.count("is not expanded in environment") == 1
    assert status.stderr.count("] same line\n") == status.stderr.count("] launcher: my own line\n") == 24
    assert project.logs(status.id).count("NO_SUCH_VARIABLE") == 24


def test_the_note_about_cached_requirements_is_shown_once(project, index):
    task = {"reqs": "greeter==1.0", "inline": "greeter", "environment": index.environment}
    project.run({"fill": task})
    status = project.run({"a": task | {"slurm_config": {"nodes": 2, "ntasks_per_node": 2}}})
    assert status.stderr.count("already installed") == 1
    assert status.stderr.count("] greeter 1.0\n") == 4
    assert project.logs(status.id).count("already installed") == 2
