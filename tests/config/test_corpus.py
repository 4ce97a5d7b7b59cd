"""Real Model-Optimizer files, against values worked out with PyYAML and shlex alone."""

import shlex
from pathlib import Path

import pytest
import yaml

from launcher.config.fields.dump import describe_task, to_yaml
from launcher.config.merge.pipeline import Options
from launcher.config.modelopt_arguments import resolve_arguments

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"
FILES = sorted(CORPUS.rglob("*.yaml"))
FACTORY = {
    "container": "nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc20",
    "nodes": 1,
    "ntasks_per_node": 1,
    "gpus_per_node": 1,
    "time": "04:00:00",
    "mem": "0",
    "partition": "batch",
    "account": "team",
    "requeue": False,
    **dict.fromkeys(["array", "segment", "qos", "docker_user"]),
}
IMPLIED = {"HF_HOME": "/cicd/hf-cache", "TRITON_CACHE_DIR": "/cicd/triton-cache", "MLM_SKIP_INSTALL": "1"}


def expected_tasks(body, on_slurm):
    def filled(text):
        for name, value in body.get("global_vars", {}).items():
            text = text and str(text).replace(f"<<global_vars.{name}>>", value)
        return text

    names = sorted((key for key in body if key.startswith("task_")), key=lambda key: int(key[5:]))
    for index, name in enumerate(names):
        task = body[name]
        own = {
            key: filled(str(value)) for entry in task.get("environment", []) for key, value in entry.items()
        }
        resources = FACTORY | {key: value for key, value in task["slurm_config"].items() if key in FACTORY}
        resources["container_mounts"] = ["/models:/hf-local", "<job_dir>/cicd:/cicd"]
        yield {
            "name": name,
            "needs": names[index - 1 : index] if index else [],
            "script": task.get("script"),
            "args": [filled(word) for item in task.get("args", []) for word in shlex.split(item)],
            "inline": filled(task.get("inline")),
            "reqs": task.get("reqs", "").split(),
            "reqs_file": task.get("reqs_file"),
            "environment": IMPLIED | own | ({"LAUNCH_SCRIPT": "python"} if on_slurm else {}),
            "slurm_config": resources | ({} if on_slurm else {"nodes": 1, "ntasks_per_node": 1}),
        }


@pytest.mark.skipif(not FILES, reason="there is no ../shared/corpus beside the repository")
@pytest.mark.parametrize("on_slurm", [True, False], ids=["slurm", "docker"])
@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(CORPUS)))
def test_real_pipeline(folder, monkeypatch, path, on_slurm):
    monkeypatch.setenv("SLURM_HOST", "login.example.org")
    monkeypatch.setenv("SLURM_ACCOUNT", "team")
    monkeypatch.setenv("SLURM_HF_LOCAL", "/models" if on_slurm else "/unused")
    document = yaml.safe_load(path.read_text(encoding="utf-8"))
    arguments = [] if on_slurm else ["hf_local=/models"]
    resolution = resolve_arguments(str(path), arguments, Options(), dry_run=False).resolution

    assert resolution.pipeline.job_name == document["job_name"]
    assert (resolution.cluster.backend, resolution.warnings) == ("slurm" if on_slurm else "local", ())
    for task, expected in zip(
        resolution.pipeline.tasks, expected_tasks(document["pipeline"], on_slurm), strict=True
    ):
        described = describe_task(task)
        described["slurm_config"] = {key: described["slurm_config"][key] for key in expected["slurm_config"]}
        assert {key: described[key] for key in expected} == expected
    assert folder.resolve(to_yaml(resolution.pipeline).encode()).pipeline == resolution.pipeline
