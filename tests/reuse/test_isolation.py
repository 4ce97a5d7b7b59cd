"""A task with `reuse` sees only what was counted, and no run can change another's files."""

import pytest

from tests.reuse.conftest import LARGE, as_root, files_of, reusable
from tests.support.project import COMMAND

pytestmark = pytest.mark.on("host")


def test_it_gets_only_its_files_and_the_variables_that_they_name(project):
    project.write(
        "real/a.sh", 'find . ! -type d | sort; echo "$SANDBOX_VAR_named"; env | grep -c ^SANDBOX_VAR'
    )
    (project.root / "bin").symlink_to("real")
    for name in ("lib/odd [name]\n*.txt", "lib/-T", "notes.txt", "real/b.sh", "z.txt"):
        project.write(name, "")
    tasks = {
        "some": {"script": "bin/a.sh", "reuse": {"code": ["./lib"]}},
        "none": {"inline": "ls -A", "reuse": {"code": []}},
        "all": {"inline": "ls", "reuse": True},
    }
    run = project.run(tasks, global_vars={"named": "yes", "other": "no"})
    assert project.logs(run.id, "some").endswith("./bin\n./lib/-T\n./lib/odd [name]\n./real/a.sh\nyes\n1\n")
    assert project.logs(run.id, "none") == ""
    assert project.logs(run.id, "all").split() == ["bin", "lib", "notes.txt", "real", "z.txt"]


@pytest.mark.parametrize(
    ("inline", "cause"),
    [
        ("python3 -c 'import helper'", "helper.py is in the project, but `reuse.code` of a does not list it"),
        ("cat conf/a.txt", "conf/a.txt is in the project, but `reuse.code` of a does not list it"),
        ("""python3 -c 'import os; os.environ["SANDBOX_" + "VAR_lr"]'""", "gets SANDBOX_VAR_lr only if"),
    ],
    ids=["module", "file", "variable"],
)
def test_why_names_an_undeclared_dependency(project, inline, cause):
    project.write("helper.py", "")
    project.write("conf/a.txt", "")
    project.run({"a": reusable(inline)}, expect=1, global_vars={"lr": 1})
    assert cause in project.json("why", "last")["failure"]["cause"]


@pytest.mark.on("docker", "pyxis", "enroot", "apptainer")
def test_in_a_container_it_reads_only_what_it_needs_and_writes_only_its_own(project):
    probe = """
        ls /scratchspace > "$SANDBOX_OUTPUT/seen"
        for path in loose a/token a/new; do ! echo x >> /scratchspace/$path || exit 9; done
        cat /scratchspace/stranger/token
    """
    tasks = {"a": reusable(), "stranger": reusable(needs=[]), "b": reusable(probe, needs=["a"])}
    run = project.run(tasks, expect=1)
    assert (run.read("b/seen").split(), run.task("b")["exit_code"]) == (["a", "b"], 1)
    assert project.json("why", "last")["failure"]["fix"] == "add stranger to the `needs` of b"


@pytest.mark.on("host", "docker", "pyxis")
def test_a_later_task_cannot_change_the_earlier_runs_files(project):
    first = project.run({"a": reusable(LARGE)})
    before = files_of(first.scratch)
    spoil = {
        "inline": 'cd "$SANDBOX_SCRATCH/a"; for f in token large; do echo x >> $f || :; : > $f || :; done; rm -f large || :',
        "slurm_config": {"docker_user": "root"} if project.target.name == "docker" else {},
    }
    assert project.run({"a": reusable(LARGE), "spoil": spoil}).task("a")["reused_from"] == first.id
    assert files_of(first.scratch) == before
    again = project.run({"a": reusable(LARGE)})
    assert files_of(again.scratch) == before


def test_running_a_reused_task_again_in_either_run_leaves_the_other_whole(project):
    tasks = {"a": reusable('head -c 2000000 /dev/urandom >> "$SANDBOX_OUTPUT/large"')}
    first, second, third = (project.run(tasks) for _ in range(3))
    before = files_of(first.scratch)
    for run in (second, first):
        project.json("resume", run.id, "--rerun", "a")
        after = files_of(run.scratch)
        assert len(after["a/large"]) == 2000000 and after["a/large"] != before["a/large"]
        assert files_of(third.scratch) == before
    assert project.run(tasks).read("a/token") == first.read("a/token")  # the newest result


def test_root_on_the_host_is_given_copies_since_no_mode_stops_it(project):
    first = project.run({"a": reusable(LARGE)})
    before = files_of(first.scratch)
    project.pipeline({"a": reusable(LARGE), "spoil": {"inline": 'echo x >> "$SANDBOX_SCRATCH/a/large"'}})
    done = as_root(project, *COMMAND, "run", "p.yaml")
    assert done.returncode == 0 and "a: reused" in done.stderr
    assert files_of(first.scratch) == before


def test_a_linked_folder_outside_the_project_counts_as_an_input(project):
    data = project.folder / "data"
    data.mkdir()
    (project.root / "data").symlink_to(data)
    (project.root / "elsewhere").symlink_to(project.folder / "only-on-another-machine")
    tasks = {"a": reusable(reuse=True)}
    first = project.run(tasks)
    assert project.run(tasks).task("a")["reused_from"] == first.id
    (data / "more").touch()
    assert project.run(tasks).task("a")["rerun_because"] == f"{data} changed"
