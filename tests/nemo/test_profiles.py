"""What a nemo profile may say, and what each executor refuses. Nothing here launches a job."""

import pytest

from tests.support.project import Project
from tests.support.targets import TARGETS, require

HELLO = {"inline": "true"}
IN_IMAGE = {"inline": "true", "slurm_config": {"container": "some/image:1"}}


@pytest.fixture
def user(tmp_path):
    return Project(tmp_path, TARGETS["host"])


def use(user, name, tasks=None, fields=None, **keys):
    target = name if "." in name else f"nemo_run.{name}"
    user.profile(backend="nemo", executor={"_target_": target, **(fields or {})}, **keys)
    user.pipeline(tasks or {"a": HELLO})


def shadow_nemo_run(user, file, source):
    user.environment["PYTHONPATH"] = f"{user.write(f'shadow/{file}', source).parent}:" + user.environment.get(
        "PYTHONPATH", ""
    )


@pytest.mark.parametrize(
    ("name", "fields", "complaints"),
    [
        ("os.system", {}, ["unknown executor._target_ 'os.system'", "nemo_run.SlurmExecutor"]),
        ("nemo_run.Script", {}, ["unknown executor._target_"]),
        ("LocalExecutor", {"nodes": 2, "colour": 1}, ["use slurm_config.nodes", "executor.colour"]),
        ("LeptonExecutor", {"mounts": [{"_target_": "os.system"}]}, ["takes plain values only"]),
        ("SlurmExecutor", {"tunnel": {"_target_": "subprocess.Popen"}}, ["nemo_run.SSHTunnel or"]),
        (
            "SlurmExecutor",
            {"partiton": "x", "comment": "a\n#SBATCH --x", "launcher": "torchrun", "env_vars": {"A": "b"}},
            ["did you mean 'partition'", "on one line", "ntasks_per_node", "use environment"],
        ),
        (
            "SlurmExecutor",
            {"tunnel": {"_target_": "nemo_run.SSHTunnel", "host": "a;b"}},
            ["hand the host 'a;b' to a shell", "needs a user"],
        ),
    ],
)
def test_a_wrong_executor_is_refused_with_every_mistake(user, name, fields, complaints):
    use(user, name, fields=fields)
    said = user.launcher("plan", "p.yaml", expect=2).stderr
    assert [each for each in complaints if each not in said] == [], said


def test_what_an_executor_cannot_do_is_refused_by_name(user):
    use(user, "LocalExecutor", {"a": IN_IMAGE})
    assert "LocalExecutor starts no container" in user.launcher("plan", "p.yaml", expect=2).stderr
    user.launcher("plan", "p.yaml", "--runtime", "host")

    wide = {"container": "some/image:1", "nodes": 2, "mem": "1G"}
    tasks = {"a": HELLO, "b": HELLO | {"slurm_config": wide}, "c": IN_IMAGE | {"services": {"s": HELLO}}}
    use(user, "LeptonExecutor", tasks, job_dir="/x/$(id)")
    said = user.launcher("plan", "p.yaml", expect=2).stderr
    assert "holds '$'; set job_dir" in said
    for words in (
        "needs a container",
        "cannot start several nodes",
        "cannot be given mem",
        "cannot run a service",
    ):
        assert f"LeptonExecutor {words}" in said


def test_a_runtime_of_the_wrong_kind_is_refused_with_the_reason(user):
    use(user, "SlurmExecutor", {"a": IN_IMAGE})
    said = user.launcher("plan", "p.yaml", "--runtime", "docker", expect=2).stderr
    assert "which submits to Slurm; use a local cluster" in said
    said = user.launcher("plan", "p.yaml", "--cluster", "local", "--runtime", "pyxis", expect=2).stderr
    assert "which does not submit to Slurm; use a slurm cluster" in said


def test_a_cloud_without_shared_scratch_is_refused_before_nemo_run_is_imported(user):
    use(user, "SkypilotExecutor", fields={"cloud": "kubernetes"})
    shadow_nemo_run(user, "nemo_run.py", "raise SystemExit('imported')")
    assert "mount job_dir" in user.json("plan", "p.yaml")["assumptions"][0]
    assert "SkypilotExecutor has no shared scratch" in user.launcher("run", "p.yaml", expect=3).stderr
    assert user.run_ids() == []


def test_a_plan_needs_no_nemo_run_and_the_task_beats_the_executor(user):
    task = HELLO | {"slurm_config": {"partition": "mine", "mem": "1G"}}
    fields = {"account": "team", "partition": "theirs", "mem_per_cpu": "2G", "exclusive": True}
    use(user, "SlurmExecutor", {"a": task}, fields)
    shadow_nemo_run(user, "nemo_run.py", "raise SystemExit('imported')")
    script = user.json("plan", "p.yaml")["scripts"]["a.sbatch"]
    options = {line.removeprefix("#SBATCH --") for line in script.splitlines()}
    assert {"account=team", "partition=mine", "mem=1G", "exclusive"} <= options
    assert "theirs" not in script and "mem-per-cpu" not in script


@pytest.mark.parametrize(
    ("name", "file", "source", "words"),
    [
        ("LocalExecutor", "nemo_run.py", "import gone_in_a_new_version", "cannot be imported"),
        ("LocalExecutor", "sitecustomize.py", "import sys; sys.modules['nemo_run'] = None", "not installed"),
        ("SlurmExecutor", "sitecustomize.py", "import sys; sys.modules['nemo_run'] = None", "not installed"),
    ],
)
def test_a_missing_or_broken_nemo_run_is_exit_3_with_the_install_command(user, name, file, source, words):
    use(user, name)
    shadow_nemo_run(user, file, source)
    said = user.launcher("run", "p.yaml", expect=3).stderr
    assert words in said and "pip install 'nemo-run>=0.11.1,<0.12' 'leptonai<0.28'" in said
    assert user.run_ids() == []


def test_fields_are_checked_against_the_real_class_without_making_one(user, tmp_path):
    require("nemo")
    use(user, "LeptonExecutor", {"a": IN_IMAGE}, {"node_grup": "x"}, job_dir=str(tmp_path / "jobs"))
    said = user.launcher("check", "p.yaml", expect=2)
    assert "did you mean 'node_group'" in said.stdout + said.stderr
    assert "needs nemo_run_dir" in said.stdout + said.stderr
