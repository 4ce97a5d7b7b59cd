"""Real pipelines of Model-Optimizer, run by its own command line. Stand-ins record what they receive."""

import json
import os

import pytest

from tests.support.project import REPOSITORY
from tests.support.targets import require, ssh_settings

CORPUS = REPOSITORY.parent / "shared" / "corpus"
pytestmark = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="needs the corpus of real pipelines beside the checkout"
)

RECORDER = """
import importlib.util, json, os, sys

def main():
    seen = {"args": sys.argv[1:], "env": dict(os.environ), "hf_local": os.listdir("/hf-local")}
    seen["transformers"] = bool(importlib.util.find_spec("transformers"))
    seen["modelopt"] = os.path.exists("/opt/venv/lib/python3.12/site-packages/modelopt/__init__.py")
    with open(os.environ["SANDBOX_OUTPUT"] + "/" + os.environ["SANDBOX_RANK"], "w") as file:
        json.dump(seen | {"uid": os.getuid()}, file)

if __name__ == "__main__":
    main()
"""


def launch(project, file, *arguments, host="localhost"):
    models = project.write("../hf-local/a-model", "").parent
    project.write("record.py", RECORDER)
    env = {
        "HF_TOKEN": "hf_token",
        "SLURM_HOST": host,
        "SLURM_HF_LOCAL": str(models),
        "SLURM_JOB_DIR": str(project.folder / "jobs"),
    }
    where = [f"hf_local={models}"] if project.target.name == "docker" else []
    stand_ins = [
        "--image",
        os.environ["LAUNCHER_TEST_SQSH"] if project.target.is_slurm else project.target.image(),
        "--gpus=none",
    ]
    return project.json(
        "--yaml", CORPUS / file, *where, *arguments, "--yes", *stand_ins, env=env | {"SLURM_MEM": "1G"}
    )


def received(status, path):
    return json.loads(status.read(path))


@pytest.mark.on("docker", "pyxis")
def test_reqs_and_inline(project, index):
    index.add("torchrun", "1.0", source=RECORDER)
    for version in ("4.57", "5.0"):
        index.add("transformers", version, requires=["torchrun"])
    examples = "modules/Model-Optimizer/examples/megatron_bridge"
    for name in ("prune_minitron.py", "generate_vllm.py"):
        project.write(f"{examples}/{name}", RECORDER)
    project.write("modules/Model-Optimizer/modelopt/__init__.py", "")
    project.write(".gitignore", "modules/")
    settings = [f"pipeline.task_0.environment.{name}={value}" for name, value in index.environment.items()]
    status = launch(project, "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16/mbridge_prune.yaml", *settings)

    on_slurm = project.target.is_slurm
    assert len(list(status.scratch.glob("task_0/*"))) == (4 if on_slurm else 1)
    prune, generate = received(status, "task_0/0"), received(status, "task_1/0")
    launcher_words = [] if on_slurm else ["--nproc_per_node", "4", f"{examples}/prune_minitron.py"]
    assert prune["args"][: len(launcher_words) + 1] == [*launcher_words, "--hf_model_name_or_path"]
    pruned = "/scratchspace/Nemotron-3-Nano-30B-A3B-Pruned-A3.0B"
    assert prune["args"][-4:] == ["--score_lower_bound", "0.50", "--output_hf_path", pruned]
    assert generate["args"] == ["--model", pruned, "--trust_remote_code", "--tensor_parallel_size", "4"]
    assert (prune["transformers"], generate["transformers"], prune["modelopt"]) == (True, False, True)
    assert "transformers==4.57" in status.task("task_0")["packages"]
    assert (prune["hf_local"], prune["env"]["HF_TOKEN"]) == (["a-model"], "hf_token")
    assert prune["uid"] == (os.getuid() if on_slurm else 0)


@pytest.mark.on("docker", "pyxis")
def test_scripts(project):
    project.write("common/megatron_lm/quantize/quantize.sh", 'python record.py "$@"')
    seen = received(launch(project, "Qwen/Qwen3-8B/megatron_lm_ptq_local.yaml"), "task_0/0")
    assert seen["args"] == [
        "--calib-dataset-path-or-name",
        "/hf-local/abisee/cnn_dailymail",
        "--calib-size",
        "32",
    ]
    assert [seen["env"][name] for name in ("MMLU_LOWER_BOUND", "TP", "MLM_SKIP_INSTALL")] == [
        "0.38",
        "1",
        "1",
    ]


@pytest.mark.on("ssh")
def test_an_array_on_a_remote_host_detached(project):
    require("pyxis")
    settings = ssh_settings()
    options = " ".join(f"-o {option}" for option in settings["ssh_options"])
    project.stand_in(
        "ssh", f'exec /usr/bin/ssh {options} -o HostName=127.0.0.1 -o Port={settings["port"]} "$@"'
    )
    project.write("common/vllm/query.sh", 'python record.py "$@"')
    status = launch(
        project,
        "Qwen/Qwen3-8B/hf_synth.yaml",
        f"identity={settings['identity']}",
        "detach=true",
        host="login",
    )
    assert status["state"] in ("pending", "running")
    status = project.json("wait", status.id)
    assert status.task("task_0")["shards"] == {"total": 16, "succeeded": 16, "failed": 0}
    for shard in range(16):
        assert received(status, f"task_0/{shard}/0")["args"][-4:] == [
            "--shard-id",
            str(shard),
            "--num-shards",
            "16",
        ]


@pytest.mark.on("host")
def test_every_file_has_scripts_that_bash_can_read_for_slurm_and_docker(project, monkeypatch):
    import subprocess

    from launcher.api.submit.planning import preview
    from launcher.config.merge.pipeline import Options
    from launcher.config.modelopt_arguments import resolve_arguments

    monkeypatch.chdir(project.root)
    monkeypatch.setenv("SLURM_HOST", "login.invalid")
    files = sorted(CORPUS.rglob("*.yaml"))
    assert len(files) >= 42
    for file in files:
        for arguments in ((), (f"hf_local={project.folder}",)):
            planned = preview(resolve_arguments(str(file), arguments, Options(), dry_run=True).resolution)
            assert len(planned.plan.jobs) == len(planned.describe()["tasks"])
            subprocess.run(["bash", "-n"], input="\n".join(planned.scripts.values()), text=True, check=True)
    assert "#SBATCH --nodes=" in project.launcher("--yaml", files[0], "--dryrun").stdout


@pytest.mark.on("host")
def test_the_starter_files_run(project):
    project.launcher("init")
    starter = next(path for path in project.root.glob("*.yaml") if path.name != "clusters.yaml")
    assert project.json("run", starter, env={"LAUNCHER_CLUSTERS": ""})["state"] == "succeeded"
