"""Choosing a runtime, and reading an image's name."""

import pytest

from launcher.plan.images import parse_image_name
from tests.runtimes.tiny_image import tiny_sqsh
from tests.support.targets import require

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        (
            "nvcr.io/nvidia/nemo:26.04",
            ["nvcr.io#nvidia/nemo:26.04", "docker://$oauthtoken@nvcr.io#nvidia/nemo:26.04"],
        ),
        ("python:latest", ["python", "docker.io/library/python", "docker://registry-1.docker.io#python"]),
        ("vllm/vllm-openai:v1", ["docker://vllm/vllm-openai:v1", "dockerd://vllm/vllm-openai:v1"]),
        (f"localhost:5000/a@{DIGEST}", [f"localhost:5000/a:v1@{DIGEST}", f"localhost:5000#a:{DIGEST}"]),
    ],
)
def test_every_spelling_names_the_same_image(meant, spellings):
    assert {str(parse_image_name(each)) for each in (meant, *spellings)} == {meant}


@pytest.mark.on("host")
def test_a_sqsh_file_goes_to_enroot_although_there_is_docker(project):
    require("docker", "enroot")
    status = project.run(
        {"a": {"inline": "true", "slurm_config": {"container": str(tiny_sqsh(project.folder))}}}
    )
    assert status["provenance"]["runtime"] == "enroot"


@pytest.mark.on("slurm")
def test_a_sif_file_goes_to_apptainer_and_pyxis_refuses_it(project):
    require("pyxis", "apptainer")
    project.write("image.sif", "")
    held = {"container": "./image.sif", "additional_parameters": {"begin": "now+3600"}}
    assert (
        project.detach({"a": {"inline": "true", "slurm_config": held}})["provenance"]["runtime"]
        == "apptainer"
    )
    assert (
        "pass --runtime apptainer" in project.launcher("plan", "p.yaml", "--runtime=pyxis", expect=2).stderr
    )


@pytest.mark.on("slurm")
def test_a_plan_shows_the_import_job_and_what_waits_for_it(project):
    project.profile(runtime="pyxis", cpu_partition="cpu")
    project.pipeline(
        {"a": {"inline": "true", "slurm_config": {"container": "python:3.12", "gpus_per_node": 8}}}
    )
    scripts = project.json("plan", "p.yaml")["scripts"]
    assert "--partition=cpu" in scripts["prepare+1.sbatch"]
    assert "gpu" not in scripts["prepare+1.sbatch"].partition("\n\n")[0]
    assert "afterok:{0}" in scripts["submit.json"]
    assert not project.home.exists()
