"""What differs between Docker's usual engine, a rootless one, Docker Desktop and Podman."""

from pathlib import Path
from types import SimpleNamespace

import docker
import pytest

from launcher.model.pipeline import Isolation, Resources
from launcher.runtimes.docker.container import host_settings
from launcher.runtimes.docker.engine import Engine
from tests.support.project import containers_of, eventually, output_of

on = pytest.mark.on


def engine_like(*, is_rootless=False, **info):
    """Neither kind can run here, so this has the answers that they give to `docker info`."""
    engine = Engine()
    engine._connect = lambda: docker.APIClient("unix:///nowhere", version="1.41")
    engine.is_rootless = is_rootless
    engine.info = {"NCPU": 1, "MemTotal": 2 << 30, "MemoryLimit": True, "CpuCfsQuota": True} | info
    return engine


def settings_under(engine):
    sandbox = SimpleNamespace(resources=Resources(cpus_per_task=64, mem_mib=100), isolation=Isolation())
    return host_settings(engine, sandbox, SimpleNamespace(gpus=("GPU-1",)), [], [])


def test_a_rootless_engine_is_not_asked_for_what_it_would_refuse():
    engine = engine_like(is_rootless=True, MemoryLimit=False, CpuCfsQuota=False)
    assert {"ulimits", "mem_limit", "nano_cpus"} <= set(settings_under(engine_like()))
    assert not {"ulimits", "mem_limit", "nano_cpus"} & set(settings_under(engine))
    assert all(word in " ".join(engine.limitations()) for word in ("ulimit -l", "`mem`", "`cpus_per_task`"))


def test_docker_desktop_is_asked_for_no_more_cpus_than_its_virtual_machine_has():
    engine = engine_like(OperatingSystem="Docker Desktop")
    assert settings_under(engine)["nano_cpus"] == 10**9
    assert "1 CPUs and 2048 MiB" in " ".join(engine.limitations())
    assert not list(engine_like().limitations())


@on("docker")
def test_selinux_labels_are_turned_off(project):
    status = project.detach({"a": {"inline": 'echo yes > "$SANDBOX_OUTPUT/said"; sleep 600'}})
    project.await_output(status, "a/said")
    options = output_of(
        "docker", "inspect", "--format={{.HostConfig.SecurityOpt}}", *containers_of(status.id)
    )
    assert "label=disable" in options


@on("podman")
def test_podman_gets_gpus_by_cdi(project):
    task = {"inline": 'echo "$FROM_CDI" > "$SANDBOX_OUTPUT/said"', "slurm_config": {"gpus_per_node": 1}}
    project.stand_in("nvidia-smi", "echo 0, GPU-pretend")
    assert project.run({"a": task}).read("a/said") == "pretend"
    project.stand_in("nvidia-smi", "echo 0, GPU-unknown")
    assert "nvidia-ctk cdi generate" in project.run({"a": task}, expect=1).stderr


@on("podman")
def test_podman_is_found_pulls_an_image_and_leaves_no_service(project, repository):
    repository.push("v1", "pulled")
    name = f"{repository.name}:v1"
    project.profile(runtime=None, slurm_config={"container": name, "docker_user": "root"})
    project.environment["DOCKER_HOST"] = f"unix://{project.folder}/no-docker"
    project.stand_in(
        "podman", f'[[ $1 == system ]] && echo $$ >> {project.folder}/services; exec /usr/bin/podman "$@"'
    )
    try:
        status = project.run({"a": {"inline": 'cat /version > "$SANDBOX_OUTPUT/said"'}})
    finally:
        output_of("podman", "rmi", "--ignore", name)
    assert (status["provenance"]["runtime"], status.read("a/said")) == ("podman", "pulled")
    services = (project.folder / "services").read_text().split()
    eventually(lambda: not any(Path("/proc", pid).exists() for pid in services), "the services to end")


@on("podman")
def test_doctor_names_what_rootless_podman_cannot_do(project):
    said = project.launcher("doctor", "--json").stdout
    assert "podman limit" in said and "ulimit -l" in said and "docker limit" not in said
