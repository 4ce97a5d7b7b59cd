"""Unpacked containers that a killed process left on a node."""

import shutil

import pytest

from tests.support.project import eventually, output_of


@pytest.mark.on("enroot")
def test_a_container_whose_removal_was_killed_is_removed_by_the_next_task(project):
    killed = project.folder / "killed"
    project.stand_in(
        "enroot",
        f"""
        [[ $1 == remove && $* == *$(ls {project.home}/runs)* && ! -e {killed} ]] && touch {killed} && kill -KILL $$
        exec {shutil.which("enroot")} "$@"
        """,
    )
    first = project.run({"a": {"inline": "true"}})
    assert killed.exists()
    project.run({"a": {"inline": "true"}})
    eventually(lambda: first.id not in output_of("enroot", "list"), "the pruning", 30)
