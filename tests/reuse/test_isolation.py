"""A task with `reuse` sees only what was counted, and no run can change another's files."""

import pytest

from tests.reuse.conftest import LARGE, as_root, files_of, origins, reusable
from tests.support.project import COMMAND

pytestmark = pytest.mark.on("host")


READABLE = """find . ! -type d -print0 | sort -z | while IFS= read -r -d '' name; do
    if [[ -d $name ]] || cat -- "$name" &> /dev/null; then echo "${name%%[[]*}"; fi; done"""


def test_it_can_read_only_its_files_and_gets_the_variables_that_they_name(project):
    project.write("real/a.sh", f'{READABLE}; echo "$SANDBOX_VAR_named"; env | grep -c ^SANDBOX.VAR')
    (project.root / "bin").symlink_to("real")
    for name in ("lib/odd[name]\n*.txt", "lib/-T", "notes.txt", "real/b.sh"):
        project.write(name, "")
    tasks = {
        "some": {"script": "bin/a.sh", "reuse": {"code": ["./lib"]}},
        "none": {"inline": f"{READABLE}; ls", "reuse": {"code": []}},
        "all": {"inline": READABLE, "reuse": True},
        "any": reusable('name=other; name=SANDBOX_VAR_$name; echo "${!name}"'),
    }
    run = project.run(tasks, global_vars={"named": "yes", "other": "no"})
    assert project.logs(run.id, "some").split() == [
        "./bin",
        "./lib/-T",
        "./lib/odd",
        "./real/a.sh",
        "yes",
        "1",
    ]
    assert project.logs(run.id, "none").split() == ["bin", "lib", "notes.txt", "p.yaml", "real"]
    assert {"./notes.txt", "./p.yaml"}.intersection(project.logs(run.id, "all").split()) == {"./notes.txt"}
    assert project.logs(run.id, "any") == "no\n"
    assert not any(task["code_changes"] for task in run["tasks"])
    assert origins(project.run(tasks, global_vars={"named": "yes", "other": "yes"}))["any"] is None


@pytest.mark.parametrize(
    ("inline", "cause"),
    [
        ("python3 -c 'try: import helper\nexcept ImportError: pass'", "helper.py is in the project, but"),
        (
            "if [ -f conf/a.txt ]; then cat conf/a.txt; fi",
            "conf/a.txt is in the project, but `reuse.code` of a",
        ),
        (
            """python3 -c 'import glob; [open(each) for each in glob.glob("conf/*.txt")]'""",
            "conf/a.txt is in",
        ),
        ("""python3 -c 'import os; os.environ["SAND" + "BOX_VAR_lr"]'""", "gets SANDBOX_VAR_lr only if"),
    ],
    ids=["module", "file", "pattern", "variable"],
)
def test_what_is_withheld_does_not_look_absent_and_why_names_it(project, inline, cause):
    project.write("helper.py", "")
    project.write("conf/a.txt", "")
    project.run({"a": reusable(inline)}, expect=1, global_vars={"lr": 1})
    assert cause in project.json("why", "last")["failure"]["cause"]


@pytest.mark.on("host", "docker")
def test_root_cannot_read_what_is_withheld_either(project):
    project.write("config.json", "{}")
    config = {"docker_user": "root"} if project.target.image_kind else {}
    project.pipeline(
        {"a": reusable("((EUID == 0)); test -f config.json; cat config.json", slurm_config=config)}
    )
    assert (
        project.launcher("run", "p.yaml", expect=1) if config else as_root(project, *COMMAND, "run", "p.yaml")
    ).returncode == 1
    assert "config.json is in the project, but" in project.json("why", "last")["failure"]["cause"]


def test_a_new_file_is_a_miss_only_if_the_code_may_look_for_it(project):
    tasks = {"a": reusable("test ! -e config.json")}
    first = project.run(tasks)
    project.write("notes.txt", "")
    assert origins(project.run(tasks)) == {"a": first.id}
    project.write("config.json", "{}")
    assert project.run(tasks, expect=1).task("a")["rerun_because"] == "config.json is new"


@pytest.mark.on("host", "slurm", "docker", "pyxis", "enroot", "apptainer")
def test_it_reads_only_the_outputs_that_it_needs(project):
    probe = """
        cd "$SANDBOX_SCRATCH"; find a -type f > "$SANDBOX_OUTPUT/found"
        if [ -f stranger/token ]; then cat "$SANDBOX_SCRATCH/stranger/token"; fi
    """
    if project.target.image_kind:
        probe = (
            f"for path in loose a/token a/new; do ! echo x >> /scratchspace/$path || exit 9; done\n{probe}"
        )
    tasks = {"a": reusable(), "stranger": reusable(needs=[]), "b": reusable(probe, needs=["a"])}
    project.run({name: tasks[name] for name in ("a", "stranger")})
    run = project.run(tasks, expect=1)
    assert (run.read("b/found"), run.task("b")["exit_code"]) == ("a/token", 1)
    assert project.json("why", "last")["failure"]["fix"] == "add stranger to the `needs` of b"


@pytest.mark.on("host", "hold", "docker", "pyxis", "slurm-enroot", "slurm-apptainer")
@pytest.mark.essential
def test_with_needs_each_it_reads_only_its_own_point(project):
    train = reusable(sweep={"lr": [1, 2]})
    own = 'cp "$SANDBOX_SCRATCH/train/$SANDBOX_SHARD/token" "$SANDBOX_SCRATCH/score/$SANDBOX_SHARD/read"'
    run = project.run({"train": train, "score": reusable(own, needs_each=["train"])})
    assert [run.read(f"score/{shard}/read") for shard in "01"] == [
        run.read(f"train/{each}/token") for each in "01"
    ]
    every = reusable('cat "$SANDBOX_SCRATCH"/train/*/token', needs_each=["train"])
    project.run({"train": train, "score": every}, expect=1)
    assert "move train from `needs_each` to `needs`" in project.json("why", "last")["failure"]["fix"]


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


@pytest.mark.on("host", "docker")
def test_a_withheld_file_has_its_size_and_a_task_that_goes_on_without_it_is_not_reused(project):
    project.write("data.txt", "12345")
    program = """
        import contextlib, os
        print(os.path.getsize("data.txt"), file=open(os.environ["SANDBOX_OUTPUT"] + "/size", "w"))
        with contextlib.suppress(OSError):
            open("data.txt")
    """
    project.write("score.py", program)
    tasks = {"a": {"script": "score.py", "reuse": {"code": ["*.py"]}}}
    first = project.run(tasks)
    assert first.read("a/size") == "5" and "warning: it went on without data.txt" in first.stderr
    assert project.run(tasks).task("a")["reused_from"] is None
