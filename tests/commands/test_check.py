"""`check` names what a plan cannot see, and `why` what went wrong."""

import re
import shutil

import pytest

from launcher.api.debug.causes import likely_cause


def failures(report):
    return "\n".join(each["detail"] for each in report["checks"] if each["result"] == "failed")


@pytest.mark.on("slurm", "ssh")
def test_jobs_that_cannot_run_are_named_and_nothing_is_submitted(project):
    wrong = {
        "big": {"nodes": 9},
        "gpu": {"gpus_per_node": 1, "partition": "cpu"},
        "where": {"partition": "nonesuch"},
    }
    project.pipeline(
        {"fine": {"inline": "true"}}
        | {name: {"inline": "true", "slurm_config": config} for name, config in wrong.items()}
    )
    said = failures(project.json("check", "p.yaml", expect=3))
    assert [name for name in ("fine", *wrong) if f"refuse task {name}" in said] == list(wrong)
    assert project.run_ids() == []


@pytest.mark.on("docker", "pyxis")
def test_links_that_would_dangle_in_the_sandbox_are_named(project):
    outside = project.write("../elsewhere/model.bin", "").resolve()
    for name, destination in (("broken", "nothing"), ("escaping", outside), ("fine", "../data.txt")):
        project.write(f"../{name}/data.txt", "")
        (project.folder / name / "sub").mkdir()
        (project.folder / name / "sub/link").symlink_to(destination)
    (project.folder / "gone").symlink_to("nothing")
    mounts = [f"{project.folder}/{name}:/{name}" for name in ("broken", "escaping", "fine", "gone")]
    project.pipeline(
        {
            "a": {
                "script": "absent.sh",
                "environment": {"T": "host:NO_SUCH"},
                "slurm_config": {"container_mounts": mounts},
            }
        }
    )
    said = failures(project.json("check", "p.yaml", expect=2))
    for words in (
        "broken/sub/link leads to nothing",
        f"also mount {outside}:{outside}",
        "gone does not exist",
        "absent.sh",
        "NO_SUCH",
    ):
        assert words in said
    assert "fine/" not in said


@pytest.mark.on("host", "docker", "ssh")
def test_an_absent_script_outside_the_project_is_a_warning(project):
    folder = project.write("../tools/there.sh", "").resolve().parent
    inside, config = folder, {}
    if project.target.name == "docker":
        inside, config = "/tools", {"container_mounts": [f"{folder}:/tools"]}
    scripts = {"a": f"{inside}/there.sh", "b": f"{inside}/absent.sh", "c": "/scratchspace/a/made.sh"}
    project.pipeline({name: {"script": path, "slurm_config": config} for name, path in scripts.items()})
    checks = project.json("check", "p.yaml")["checks"]
    (warning,) = (each["detail"] for each in checks if each["check"] == "paths" and each["result"] != "ok")
    assert f"script {folder}/absent.sh does not exist" in warning
    assert any(each["check"] == "image" for each in checks) == (project.target.name == "docker")


@pytest.mark.on("host")
def test_a_disk_with_no_room_is_named(project):
    project.start_python_with(
        "import os; os.statvfs = lambda _: os.statvfs_result((1024, 1024, 9, 1, 1, 0, 0, 0, 0, 255))"
    )
    project.pipeline({"a": {"inline": "true"}})
    assert "has 1 KiB free" in failures(project.json("check", "p.yaml", expect=3))
    assert "has 1 KiB free" in project.launcher("run", "p.yaml", expect=3).stderr


@pytest.mark.on("docker", "slurm")
def test_a_canary_starts_each_sandbox_once_and_runs_no_command(project, index):
    task = {
        "inline": 'touch "$SANDBOX_SCRATCH/ran"',
        "reqs": "greeter",
        "slurm_config": {"nodes": 2, "array": "0-9"},
    }
    project.pipeline(
        {"a": task, "b": task, "c": task | {"reqs": "nonesuch"}}, defaults={"environment": index.environment}
    )
    report = project.json("check", "p.yaml", "--canary", expect=1)
    assert [(task["name"], task["state"]) for task in report["canary"]["tasks"]] == [
        ("a", "succeeded"),
        ("c", "failed"),
    ]
    assert (len(index.downloads), list(project.folder.glob("**/scratch/ran"))) == (1, [])


@pytest.mark.on("host")
def test_why_gives_the_first_failure_and_the_line_that_chatter_pushed_away(project, index):
    index.add("app", "1.0", requires=["greeter==2.0"])
    index.add("greeter", "2.0")
    quiet = "echo \"PermissionError: [Errno 13] Permission denied: '/.cache/hf'\"; seq 100; exit 1"
    loud = "until [[ -e $SANDBOX_SCRATCH/../records/tasks/quiet/0/1/result ]]; do sleep 0.1; done; yes ERROR | head -n 999; exit 2"
    project.run({"loud": {"inline": loud}, "quiet": {"inline": quiet, "needs": []}}, expect=1)
    failure = project.json("why", "last")["failure"]
    assert (failure["task"], failure["lines"][-1]) == ("quiet", "100")
    assert "Permission denied" in failure["lines"][0]
    assert "cache is not writable" in failure["cause"]

    status = project.run(
        {"a": {"inline": "true", "reqs": "app greeter==1.0", "environment": index.environment}}, expect=1
    )
    assert "the requirements conflict" in status.stderr
    assert "not known to the launcher" in project.run({"a": {"inline": "exit 1"}}, expect=1).stderr


@pytest.mark.parametrize(
    ("cause", "phase", "line", "expected"),
    [
        (
            "refused",
            "submit",
            "QOSMinGRES; Job violates accounting/QOS policy",
            "only accepts jobs that request a GPU",
        ),
        (
            "refused",
            "submit",
            "Jobs in this partition must request at least 1 GPU",
            "only accepts jobs that request a GPU",
        ),
        ("launch", "launch", "pyxis: failed to import docker image: x", "image could not be pulled"),
        ("exit", "command", "torch.OutOfMemoryError: CUDA out of memory.", "GPU memory"),
        ("node", "command", "", "node failed"),
        ("exit", "command", "tests with no GPU were skipped; ResolutionImpossible", None),
    ],
)
def test_causes_that_cannot_be_staged_here_are_known_by_their_words(cause, phase, line, expected):
    known = likely_cause(cause, phase, [line], "RUN")
    assert known is None if expected is None else expected in known.cause


@pytest.mark.on("host")
def test_doctor_says_what_is_missing_and_still_exits_0(project):
    found = project.json("doctor", env={"DOCKER_HOST": f"unix://{project.folder}/none.sock"})
    works = {each["name"]: each["works"] for each in found}
    assert (works["host"], works["docker"]) == (True, False)


@pytest.mark.on("host", "docker")
def test_an_old_bash_is_refused_unless_every_task_has_a_container(project):
    project.stand_in("bash", "echo 'GNU bash, version 3.2.57(1)-release (arm64-apple-darwin23)'; exit 1")
    for tool in ("find", "mv", "cp", "stat", "grep", "sed"):
        project.stand_in(tool, "exit 64")
    score = 'echo \'{"n": 1}\' > "$SANDBOX_OUTPUT/metrics.json"'
    project.pipeline(
        {
            "score": {"inline": score, "reuse": True, "gates": [{"metric": "n", "min": 1}]},
            "tell": {"inline": "true", "when": "failure"},
        }
    )
    if project.target.image_kind:
        assert project.json("run", "p.yaml").states == {"score": "succeeded", "tell": "skipped"}
        assert project.json("run", "p.yaml").task("score")["reused_from"]
    else:
        assert "brew install bash" in project.launcher("run", "p.yaml", expect=3).stderr
        assert "PATH has bash 3.2" in project.launcher("doctor", expect=3).stdout


@pytest.mark.on("slurm")
def test_a_job_is_not_refused_while_a_restarted_controller_waits_for_its_nodes(project):
    # What Slurm answers for some seconds after a restart, which the tests' user cannot cause.
    unknown = project.folder / "unknown"
    complaint = "allocation failure: Requested node configuration is not available"
    project.stand_in(
        "sbatch",
        f'[[ $1 == --test-only && -e {unknown} ]] && echo {complaint} && exit 1; exec {shutil.which("sbatch")} "$@"',
    )
    project.stand_in(
        "sinfo",
        f'[[ $* == *=unknown* ]] && rm {unknown} && echo n1 && exit; exec {shutil.which("sinfo")} "$@"',
    )
    project.pipeline({"a": {"inline": "true", "slurm_config": {"nodes": 2}}})
    for command in (("check", "p.yaml"), ("run", "p.yaml")):
        unknown.touch()
        project.launcher(*command)
        assert not unknown.exists()
    unknown.touch()
    project.start_hold("--cpus=1")
    assert not unknown.exists()


@pytest.mark.on("slurm")
def test_a_refusal_names_the_nodes_that_are_out_of_service(project):
    project.stand_in("sinfo", "[[ $* == *=unknown* ]] || echo 'cpu|8|32|64000|(null)|infinite|1/0/7/8'")
    project.pipeline({"a": {"inline": "true", "slurm_config": {"nodes": 2, "partition": "cpu"}}})
    said = project.json("run", "p.yaml", expect=3)["errors"][0]["message"]
    assert "7 of its nodes are out of service now" in said


@pytest.mark.on("slurm", "ssh")
def test_a_job_that_cannot_fit_is_set_beside_its_partition(project):
    project.profile(cpu_partition="cpu")
    project.pipeline({"a": {"inline": "true", "slurm_config": {"cpus_per_task": 999}}})
    for command in ("run", "check"):
        said = project.json(command, "p.yaml", expect=3)["errors"][0]["message"]
        assert "--cpus-per-task=999 in partition cpu (the profile's cpu_partition" in said
        assert re.search(r"Partition cpu has \d+ nodes? with \d+ CPUs, \d+ MiB and", said)
        assert "launcher check" not in said
