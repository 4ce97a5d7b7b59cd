"""What `why` says about a module or file that the task could not find. Its advice is followed, and works."""

import subprocess

import pytest

from launcher.api.debug.causes import likely_cause
from launcher.model.states import Cause


def why(project, tasks, *arguments, **keys):
    status = project.run(tasks, *arguments, expect=1, **keys)
    failure = project.json("why", status.id)["failure"]
    return failure["cause"] or "", failure["fix"] or ""


@pytest.mark.on("host", "docker")
@pytest.mark.parametrize(("file", "folder"), [("src/mine/__init__.py", "src"), ("mine.py", ".")])
def test_a_module_of_the_project_is_not_sent_to_reqs(project, file, folder):
    project.write(file, "")
    project.write("scripts/train.py", "import mine")
    cause, fix = why(project, {"a": {"script": "scripts/train.py"}})
    assert f"the project has {file.removesuffix('/__init__.py').removesuffix('.py')}," in cause
    assert f"`environment: {{PYTHONPATH: {folder}}}`" in fix
    project.run({"a": {"script": "scripts/train.py", "environment": {"PYTHONPATH": folder}}})


@pytest.mark.on("host")
def test_a_submodule_of_the_same_name_is_not_the_missing_package(project):
    project.write("tools/__init__.py", "")
    project.write("tools/absent.py", "")
    assert why(project, {"a": {"inline": "python3 -c 'import absent'"}})[1] == "add it to the task's `reqs`"


@pytest.mark.on("host", "docker", "ssh")
def test_a_file_that_git_ignores_names_code_include(project):
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    project.write(".gitignore", "data/\nlocal_settings.py\n")
    project.write("data/my set.csv", "1")
    project.write("local_settings.py", "")
    readers = {
        'cat "data/my set.csv"': "data/my set.csv",
        """python3 -c "open('$SANDBOX_CODE/data/my set.csv')" """: "data/my set.csv",
        "python3 -c 'import local_settings'": "local_settings.py",
    }
    for inline, name in readers.items():
        cause, fix = why(project, {"a": {"inline": inline}})
        assert cause == f"{name} was not shipped, because git ignores it"
        assert f"add {name} to `code.include`" in fix
    project.run({"a": {"inline": "\n".join(readers)}}, code={"include": list(readers.values())})


@pytest.mark.on("host")
def test_other_missing_files_are_not_blamed_on_git(project):
    reads = {"a": {"inline": "cat ./notes.txt"}}
    assert why(project, reads) == ("", "")
    project.write("notes.txt", "1")
    assert "--current-code" in project.json("why", "last")["failure"]["fix"]
    assert "`code.exclude` matches it" in why(project, reads, code={"exclude": ["*.txt"]})[0]


@pytest.mark.on("host", "docker", "ssh")
def test_the_output_of_a_task_that_only_left_out_names_from(project):
    tasks = {
        "train": {"inline": "touch $SANDBOX_OUTPUT/model"},
        "score": {"inline": "cat $SANDBOX_SCRATCH/train/model"},
        "other": {"inline": "cat $SANDBOX_SCRATCH/misspelled/model"},
    }
    cause, fix = why(project, tasks, "--only=score")
    assert cause == "train/model is an output of task train, which --only left out"
    assert "`--from RUN`" in fix
    assert why(project, tasks, "--only=other") == ("", "")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pyxis:     [ERROR] File already exists: /tmp/enroot/data/pyxis_41.0", "left its container"),
        ("pyxis:     write failed: No space left on device", "a disk is full"),
        ("pyxis:     [ERROR] Invalid image format", "could not be unpacked"),
    ],
)
def test_a_failure_to_unpack_is_not_blamed_on_the_registry(line, expected):
    log = ["pyxis: failed to create container filesystem", line]
    known = likely_cause(Cause.LAUNCH, "launch", log, "RUN pipeline.tasks.a")
    assert expected in known.cause
    assert "credentials" not in known.fix


@pytest.mark.on("host")
def test_why_shows_the_users_last_frame_of_a_deep_crash_and_knows_a_breakpoint(project):
    calls = "".join(f"def f{n}():\n    f{n + 1}()\n" for n in range(20))
    project.write("lib/site-packages/deep.py", calls + "def f20():\n    raise RuntimeError('shapes differ')")
    project.write("train.py", "import deep\n\ndef step():\n    deep.f0()\n\nstep()")
    status = project.run({"a": {"inline": "PYTHONPATH=lib/site-packages python train.py"}}, expect=1)
    lines = project.json("why", status.id)["failure"]["lines"]
    assert lines[0].endswith('train.py", line 4, in step')
    assert (lines[1].strip(), lines[-1]) == ("deep.f0()", "RuntimeError: shapes differ")
    status = project.run({"a": {"inline": "python -c 'breakpoint(); print(1)'"}}, expect=1)
    assert "launcher shell" in project.json("why", status.id)["failure"]["fix"]
