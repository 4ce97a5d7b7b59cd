"""Bad input is exit 2 and a machine that cannot do it exit 3, both before anything starts."""

import json
import os
import sys

import pytest

from tests.support.targets import require

pytestmark = pytest.mark.on("host")


def refused(project, *arguments, expect, env=None):
    said = project.launcher("run", "p.yaml", *arguments, expect=expect, env=env).stderr
    assert project.run_ids() == []
    return said


def test_what_is_missing_is_all_named_at_once_with_its_line(project):
    project.write("train.py", "")
    project.write("secret.sh", "")
    project.write(".gitignore", "secret.sh")
    project.write(
        "p.yaml",
        """
        pipeline:
          tasks:
            a: {script: trian.py}
            b: {script: secret.sh, reqs_file: requirements.txt}
            c: {inline: "true", environment: {TOKEN: "host:NO_SUCH_TOKEN"}}
            d: {inline: "true", slurm_config: {container: <your-image>}}
            e: {inline: "true", slurm_config: {container_mounts: ["/tmp:/data"]}}
            f: {inline: "true", sandbox: {network: none}}
        """,
    )
    said = refused(project, expect=2)
    for line, words in (
        (3, "did you mean train.py?"),
        (4, "add it to code.include"),
        (4, "reqs_file requirements.txt does not exist"),
        (5, "this shell has no NO_SUCH_TOKEN"),
        (6, "is a placeholder"),
        (7, "cannot be mounted without a container"),
        (8, "cannot cut off the network"),
    ):
        assert any(each.startswith(f"p.yaml:{line}") and words in each for each in said.splitlines()), said


def test_plan_only_warns_of_them_and_changes_nothing(project):
    project.pipeline(
        {"a": {"script": "absent.sh", "args": ["--lr 1e-4"], "slurm_config": {"container": "<image>"}}}
    )
    plan = project.json("plan", "p.yaml", "--cluster=slurm", env={"PATH": "/nonexistent"})
    assert (len(plan["warnings"]), plan.task("a")["args"]) == (2, ["--lr", "1e-4"])
    assert "--container-image=" in plan["scripts"]["a.sbatch"]
    assert not project.home.exists()


@pytest.mark.on("container")
def test_a_missing_mount_source_is_refused_and_never_made(project):
    mounts = [f"{project.folder}/absent:/data"]
    project.pipeline({"a": {"inline": "true", "slurm_config": {"container_mounts": mounts}}})
    assert "absent does not exist" in refused(project, expect=2)
    status = project.json("run", "p.yaml", "--no-check", expect=1)
    assert "a mount's source is missing" in status.stderr
    assert not (project.folder / "absent").exists()


def test_no_docker_is_exit_3_and_never_the_host(project):
    project.pipeline({"a": {"inline": "touch ran", "slurm_config": {"container": "python:3.12"}}})
    said = refused(
        project, "--runtime=docker", expect=3, env={"DOCKER_HOST": f"unix://{project.folder}/none.sock"}
    )
    assert "start it, or set DOCKER_HOST" in said
    assert project.json("run", "p.yaml", "--runtime=host")["state"] == "succeeded"


def test_an_engine_behind_ssh_is_refused_as_such(project):
    project.pipeline({"a": {"inline": "true", "slurm_config": {"container": "python:3.12"}}})
    said = refused(project, "--runtime=docker", expect=3, env={"DOCKER_HOST": "ssh://127.0.0.1:1"})
    assert "on another machine" in said


def test_an_image_that_cannot_be_pulled_is_exit_3(project):
    require("docker", "registry")
    project.pipeline({"a": {"inline": "true"}})
    image = f"{os.environ['LAUNCHER_TEST_REGISTRY']}/nonesuch:1"
    assert f"could not get the image {image}" in refused(
        project, "--image", image, "--runtime=docker", expect=3
    )


def test_no_slurm_is_exit_3(project):
    tools = project.folder / "tools"
    tools.mkdir()
    (tools / "bash").symlink_to("/bin/bash")
    project.pipeline({"a": {"inline": "true"}})
    assert "there is no sbatch on this machine" in refused(
        project, "--cluster=slurm", expect=3, env={"PATH": str(tools)}
    )


def test_absent_gpus_are_exit_3_unless_the_request_is_dropped(project):
    project.pipeline({"a": {"script": "common/smoke/nvidia_smi.sh", "slurm_config": {"gpus_per_node": 64}}})
    assert "--gpus none" in refused(project, expect=3)
    assert "this task has no GPU" in project.launcher("run", "p.yaml", "--gpus=none", expect=1).stdout


def test_a_home_that_cannot_be_written_is_exit_3(project):
    project.pipeline({"a": {"inline": "true"}})
    assert "p.yaml/home" in refused(
        project, expect=3, env={"LAUNCHER_HOME": str(project.root / "p.yaml/home")}
    )


def test_a_full_disk_is_exit_3_and_leaves_no_half_run(project):
    """A limit on the size of files stands in for the disk."""
    import resource

    project.pipeline({"a": {"inline": "true" + " " * 200_000}}, code={"exclude": ["p.yaml"]})
    process = project.start(
        "run", "p.yaml", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000,) * 2)
    )
    assert (process.communicate()[1].strip(), process.returncode) == ("launcher: File too large", 3)
    assert list(project.home.glob("runs/*")) == []


@pytest.mark.parametrize(
    "arguments",
    [["status", "nonesuch"], ["wait", "last"], ["rnu"], ["run", "absent.yaml"], ["gc", "--older-than=x"]],
)
def test_a_wrong_command_line_is_exit_2(project, arguments):
    assert project.launcher(*arguments, expect=2).stderr


def test_every_command_has_help_and_starts_without_the_heavy_libraries(project):
    import subprocess

    from launcher.cli import COMMANDS

    listing = project.launcher("--help").stdout.partition("\n\nOptions:")[2]
    assert "...\n" not in listing and max(map(len, listing.splitlines())) < 80
    names = [line.split()[0] for line in listing.splitlines() if line.startswith("  ") and line[2] != " "]
    assert {"run", "plan", "check", "results", "image"} <= set(names) and set(COMMANDS) <= set(names)
    project.pipeline({"a": {"inline": "true"}})
    for command in (["plan", "p.yaml"], ["run", "p.yaml"], ["status", "last"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "launcher", *command],
            cwd=project.root,
            env=project.environment,
            capture_output=True,
            text=True,
            check=True,
        )
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "click" in imported
        assert not {"docker", "rich", "nemo_run"} & imported


def test_a_typo_does_not_hide_what_is_missing(project):
    project.write("here.sh", "")
    tasks = {
        "a": {"script": "here.sh", "retrys": 2, "environment": {"T": "host:NO_SUCH_TOKEN"}},
        "b": {"script": "absent.sh"},
        "c.d": {"script": "<<sweep.x>>.sh", "sweep": {"x": []}},
    }
    project.pipeline(tasks)
    said = refused(project, expect=2)
    assert all(words in said for words in ("'retries'?", "no NO_SUCH_TOKEN", "absent.sh does not exist"))
    assert "absent.sh does not exist" in project.launcher("--yaml", "p.yaml", "--yes", expect=2).stderr
    assert said.count("does not exist") == 1


@pytest.mark.parametrize(
    ("arguments", "code", "place", "words"),
    [
        (["run", "bad.yaml"], 2, ("bad.yaml", 3), "did you mean 'retries'?"),
        (["plan", "absent.yaml"], 2, ("absent.yaml", None), "cannot read"),
        (
            ["run", "p.yaml", "pipeline.tasks.a.retries=x:3"],
            2,
            (None, None),
            "override pipeline.tasks.a.retries=x:3",
        ),
        (["run", "p.yaml", "--nonesuch"], 2, (None, None), "--nonesuch"),
        (["status"], 2, (None, None), "RUN"),
        (["rnu"], 2, (None, None), "No such command"),
        (["why", "nonesuch"], 2, (None, None), "no run"),
        (["--yaml", "absent.yaml"], 2, ("absent.yaml", None), "cannot read"),
        (["check", "missing.yaml"], 2, ("missing.yaml", 2), "absent.sh does not exist"),
        (["run", "p.yaml", "--gpus=64"], 3, (None, None), "--gpus none"),
    ],
)
def test_with_json_a_refusal_is_json(project, arguments, code, place, words):
    project.pipeline({"a": {"inline": "true"}})
    project.write("bad.yaml", "pipeline:\n  task_0:\n    retrys: 1\n    inline: x\n")
    project.write("missing.yaml", "pipeline:\n  task_0: {script: absent.sh}\n")
    (error,) = json.loads(project.launcher(*arguments, "--json", expect=code).stdout)["errors"]
    assert words in error.pop("message")
    assert error == {"file": place[0], "line": place[1]}


def test_the_plan_shows_cpus_and_memory(project):
    project.pipeline({"a": {"inline": "true", "slurm_config": {"cpus_per_task": 4, "mem": "16G"}}})
    assert "4 CPUs/rank, 16G memory/node" in project.launcher("plan", "p.yaml", "--brief").stdout


@pytest.mark.on("slurm")
def test_slurm_is_asked_for_the_gpu_type(project):
    project.pipeline({"a": {"inline": "true", "slurm_config": {"gpus_per_node": "nonesuch:1"}}})
    assert "--gpus-per-node=nonesuch:1" in refused(project, expect=3)
