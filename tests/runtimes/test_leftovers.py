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
    first = project.run({"a": {"inline": "true", "sandbox": {"unpack": True}}})
    assert killed.exists()
    project.run({"a": {"inline": "true"}})
    eventually(lambda: first.id not in output_of("enroot", "list"), "the pruning", 30)


@pytest.mark.on("enroot", "apptainer")
def test_a_container_is_removed_whatever_the_task_left_in_it(project):
    temporary = project.folder / "tmp"
    temporary.mkdir()
    deep = """python -c 'import os
for _ in range(1500): os.mkdir("d"); os.chdir("d")
os.chmod("..", 0o500)'"""
    project.run({"a": {"inline": f"cd /tmp; {deep}"}}, env={"TMPDIR": str(temporary), "APPTAINER_TMPDIR": ""})
    assert list(temporary.iterdir()) == []
