"""Importing from a real registry. A wrapper around the real enroot counts the imports, or disturbs them."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.runtimes.tiny_image import base_layer
from tests.support.project import eventually, output_of, processes_of
from tests.support.targets import require, ssh_settings

on = pytest.mark.on


def show_version(image, **more):
    return {
        "inline": 'echo "$(cat /version) $FROM_IMAGE" >"$SANDBOX_OUTPUT/seen"',
        "slurm_config": {"container": image},
    } | more


def seen(status, task="a"):
    version, from_image = status.read(f"{task}/seen").split()
    assert from_image == "set"
    return version


def watch_enroot(project, on_import="", on_digest=""):
    """Returns a function that lists the partition of each import so far."""
    calls = project.folder / "imports"
    calls.touch()
    project.stand_in(
        "enroot",
        f"""case $1 in
        import) echo "${{SLURM_JOB_PARTITION:-here}}" >>{calls}; {on_import or ":"} ;;
        digest) {on_digest or ":"} ;;
        esac
        exec {shutil.which("enroot")} "$@" """,
    )
    return lambda: calls.read_text().split()


@on("enroot")
def test_five_runs_at_once_cause_one_import(project, repository):
    digest = repository.push("v1", "one")
    imports = watch_enroot(project)
    project.pipeline({"a": show_version(f"{repository.name}:v1")})
    runs = [project.start("run", "p.yaml", "--json") for _ in range(5)]
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert [result["state"] for result in results] == ["succeeded"] * 5
    assert {result["provenance"]["images"][f"{repository.name}:v1"] for result in results} == {digest}
    assert imports() == ["here"]


@on("enroot", "apptainer")
def test_tags_never_mix_and_a_moved_one_is_noticed_except_by_resume(project, repository):
    old, other = repository.push("v1", "one"), repository.push("v2", "two")
    name = f"{repository.name}:v1"
    flaky = show_version(name)
    flaky["inline"] += "; [[ $SANDBOX_ATTEMPT == 2 ]]"
    first = project.run(
        {"a": flaky, "b": show_version(f"docker://{repository.registry}#{repository.path}:v2", needs=[])},
        expect=1,
    )
    assert (seen(first), seen(first, "b")) == ("one", "two")
    assert sorted(first["provenance"]["images"].values()) == sorted([old, other])

    new = repository.push("v1", "moved")
    later = project.run({"a": show_version(name)})
    assert (seen(later), later["provenance"]["images"]) == ("moved", {name: new})

    project.launcher("image", "rm", old.removeprefix("sha256:")[:12])
    resumed = project.json("resume", first.id)
    assert (seen(resumed), resumed["provenance"]["images"][name]) == ("one", old)
    listed = {each["digest"]: each["names"] for each in project.json("image", "ls")}
    assert listed == {old: [], new: [name], other: [f"{repository.name}:v2"]}


@on("enroot")
@pytest.mark.parametrize("by", ["ctrl-c", "kill"])
def test_a_killed_import_leaves_nothing_that_is_used(project, repository, by):
    repository.push("v1", "one")
    pid = project.folder / "pid"
    watch_enroot(project, on_import=f'echo half an image >"$5"; echo $$ >{pid}; exec sleep 200')
    pull = project.start("image", "pull", f"{repository.name}:v1")
    importer = int(eventually(lambda: pid.exists() and pid.read_text()))
    if by == "kill":
        os.killpg(os.getpgid(importer), signal.SIGKILL)
    else:
        pull.send_signal(signal.SIGINT)
    pull.communicate()
    assert pull.returncode == (3 if by == "kill" else 130)
    eventually(lambda: not processes_of(repository.path), "the import to end")
    assert project.json("image", "ls") == []
    watch_enroot(project)
    assert seen(project.run({"a": show_version(f"{repository.name}:v1")})) == "one"
    assert not [path for path in (project.home / "images/.work").iterdir() if path.is_dir()]


@on("enroot", "apptainer", "pyxis")
def test_an_image_that_does_not_exist_is_refused_before_the_queue(project, repository):
    project.pipeline({"a": show_version(f"{repository.name}:typo")})
    assert "has no such image" in project.launcher("run", "p.yaml", expect=3).stderr
    assert project.run_ids() == []


@on("enroot")
def test_the_cached_image_is_used_with_a_notice_when_the_registry_is_silent(project, repository):
    digest, name = repository.push("v1", "one"), f"{repository.name}:v1"
    assert project.json("image", "pull", name)[0]["digest"] == digest
    imports = watch_enroot(project)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = dict.fromkeys(("http_proxy", "https_proxy"), "http://{}:{}".format(*closed.getsockname()))
        status = project.run({"a": show_version(name)}, env=proxy | {"no_proxy": "", "NO_PROXY": ""})
    assert (seen(status), imports()) == ("one", [])
    assert f"using the cached {digest}" in status.stderr


@on("enroot")
def test_a_cached_image_costs_no_pull(project, repository):
    digest, name = repository.push("v1", "one"), f"{repository.name}:v1"
    project.launcher("image", "pull", name)
    log = Path(os.environ["LAUNCHER_TEST_SHARE"]).with_name("log") / "registry.log"
    before = log.stat().st_size
    assert project.run({"a": show_version(name)})["provenance"]["images"] == {name: digest}
    requests = re.findall(rf'"(\w+) /v2/{repository.path}/', log.read_bytes()[before:].decode())
    assert set(requests) == {"HEAD"}


@on("pyxis")
def test_a_cpu_job_imports_for_the_gpu_jobs_and_later_runs_need_none(project, repository):
    digest = repository.push("v1", "one")
    project.profile(cpu_partition="cpu")
    imports = watch_enroot(project)
    task = show_version(f"{repository.name}@{digest}", needs=[])
    task["slurm_config"]["gpus_per_node"] = 1
    status = project.run({"a": task, "b": task})
    assert (seen(status), seen(status, "b"), imports()) == ("one", "one", ["cpu"])
    again = project.run({"a": task})
    assert (project.home / "runs" / again.id / "records/jobs-1").read_text().count("job ") == 1


@on("slurm-enroot")
def test_a_job_finds_the_digest_where_the_login_node_cannot(project, repository):
    digest, name = repository.push("v1", "one"), f"{repository.name}:v1"
    watch_enroot(project, on_digest="[[ $SLURM_JOB_ID ]] || exit 1")
    task = show_version(name)
    task["inline"] += "; [[ $SANDBOX_ATTEMPT == 2 ]]"
    first = project.run({"a": task}, expect=1)
    assert first["provenance"]["images"] == {name: digest}
    repository.push("v1", "moved")
    assert seen(project.json("resume", first.id)) == "one"


@on("pyxis")
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("echo '[ERROR] No space left on device' >&2; exit 1", "No space left on device"),
        ("scancel $SLURM_JOB_ID; exec sleep 200", "was cancelled in Slurm"),
    ],
    ids=["fails", "is-cancelled"],
)
def test_a_failed_import_fails_the_task_with_its_reason(project, repository, fault, reason):
    repository.push("v1", "one")
    watch_enroot(project, on_import=fault)
    status = project.run({"a": show_version(f"{repository.name}:v1"), "b": {"inline": "true"}}, expect=1)
    assert status.states == {"a": "failed", "b": "skipped"}
    assert reason in status.task("a")["reason"]
    assert repository.name in status.task("a")["reason"]
    assert '"phase": "prepare"' in project.launcher("why", status.id, "--json", expect=None).stdout
    project.assert_nothing_left(status.id)


@on("slurm-enroot")
def test_rm_spares_what_a_live_run_needs(project, repository):
    repository.push("v1", "one")
    name = f"{repository.name}:v1"
    project.profile(prepare_on="login")
    imports = watch_enroot(project)
    task = show_version(name)
    task["slurm_config"]["additional_parameters"] = {"begin": "now+3600"}
    status = project.detach({"a": task})
    assert imports() == ["here"]
    record, copy = (Path(status["run_dir"], each) for each in ("run.json", "submissions/1/run.json"))
    whole = copy.read_bytes()
    for damaged in (None, record, copy):
        if damaged:
            damaged.write_text("{")
        assert status.id in project.launcher("image", "rm", name, expect=2).stderr
        assert project.json("image", "rm", "--older-than", "0") == []
    record.write_bytes(whole)
    project.launcher("cancel", status.id, expect=None)
    assert project.json("image", "rm", "--older-than", "1d") == []
    assert [each["names"] for each in project.json("image", "rm", "--older-than", "0")] == [[name]]
    assert "has no image" in project.launcher("image", "rm", name, expect=2).stderr


@on("pyxis", "apptainer")
def test_an_image_built_here_runs_there(project):
    require("docker", "ssh")
    if project.target.is_slurm:
        project.profile(**ssh_settings(), job_dir=str(project.folder / "jobs"))
    base, name = (f"launcher-test/{kind}-{os.urandom(4).hex()}" for kind in ("tiny", "built"))
    project.write("image/Dockerfile", "ARG BASE\nFROM $BASE\nENV PATH=/bin FROM_IMAGE=set\nCOPY version /\n")
    with open(project.root / "image/Dockerfile", "a") as file:
        file.write('ENTRYPOINT ["env", "ACTIVE=it is"]\n')
    project.write("image/version", "built")
    subprocess.run(
        ["docker", "import", "--change=ENV PATH=/bin", "-", base],
        input=base_layer(),
        capture_output=True,
        check=True,
    )
    try:
        (built,) = project.json(
            "image", "build", "image", "--tag", name, "--base", base, env={"DOCKER_BUILDKIT": "0"}
        )
        assert built["digest"] == output_of("docker", "inspect", "--format={{.Id}}", name).strip()
        active = {"inline": '[[ $ACTIVE == "it is" ]]', "sandbox": {"entrypoint": True}}
        skipped = {"inline": "[[ ! $ACTIVE ]]"}
        tasks = {"a": {}, "b": active, "c": skipped}
        status = project.run({key: show_version(name) | keys for key, keys in tasks.items()})
        # As on another laptop, whose engine has had an older image under that tag all along.
        project.stand_in("docker", f'exec {shutil.which("docker")} "${{@/{name[14:]}/{base[14:]}}}"')
        assert "is older in this" in project.launcher("run", "p.yaml", expect=3).stderr
        project.run(
            {"a": {"inline": "[[ ! -e /version ]]", "slurm_config": {"container": f"dockerd://{name}"}}}
        )
        assert [each["digest"] for each in project.json("image", "ls") if each["names"]] == [built["digest"]]
    finally:
        subprocess.run(["docker", "rmi", name, base], capture_output=True, check=False)
    assert (seen(status), status["provenance"]["images"]) == ("built", {name: built["digest"]})


@on("slurm-enroot")
def test_a_shell_imports_its_image_first(project, repository):
    repository.push("v1", "one")
    project.pipeline({"a": show_version(f"{repository.name}:v1")})
    shell = project.start("shell", "p.yaml", "a", stdin=subprocess.PIPE)
    stdout, stderr = shell.communicate("cat /version; exit 5\n", timeout=200)
    assert (stdout, shell.returncode) == ("one", 5), stderr


@on("slurm-enroot")
def test_an_import_takes_a_gpu_only_where_no_job_may_go_without(project, repository):
    """The test cluster has no such partition, so a wrapper refuses what sbatch would refuse there."""
    repository.push("v1", "one")
    project.stand_in(
        "sbatch",
        f"""[[ $* == *prepare+* && $* != *--gpus-per-node=2* ]] && echo 'submission failed: no GPU' >&2 && exit 1
        exec {shutil.which("sbatch")} "$@" """,
    )
    task = show_version(f"{repository.name}:v1")
    task["slurm_config"]["gpus_per_node"] = 2
    assert seen(project.run({"a": task})) == "one"
