"""Each task's plan, against the scripts that nemo-evaluator-launcher writes for the same file.

Every allowance made here is a row of docs/switching.md.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from launcher import InputError, nel_to_yaml, plan_nel
from launcher.api.nel import read
from launcher.config.resolve import resolve_file
from tests.support.project import REPOSITORY
from tests.support.targets import require

HERE = Path(__file__).parent
CORPUS = REPOSITORY.parent / "shared" / "nel-corpus"
REAL = [each for each in sorted(CORPUS.rglob("*.yaml")) if "lepton" not in each.name]
FILES = [*sorted(HERE.glob("samples/*.yaml")), *REAL]
SHELL = {
    name: f"secret-{name}"
    for file in FILES
    for name in re.findall(r"(?:host:|api_key_name: )(\w+)", file.read_text())
}


def blanks(value, path=()):
    """An override for each ???."""
    if isinstance(value, dict | list):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        return [each for key, child in children for each in blanks(child, (*path, str(key)))]
    text = {"output_dir": "/shared/runs", "url": "http://127.0.0.1/v1", "tracking_uri": "http://127.0.0.1"}
    return [f"{'.'.join(path)}={text.get(path[-1], 'given')}"] * (value == "???")


def overrides(file):
    by_name = ["++evaluation.tasks.gsm8k.nemo_evaluator_config.config.params.limit_samples=3"]
    return blanks(yaml.safe_load(file.read_text())) + by_name * (file.name == "laptop.yaml")


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    require("nel")
    home = tmp_path_factory.mktemp("theirs")
    done = subprocess.run(
        [sys.executable, "-P", HERE / "their_plan.py"],
        input=json.dumps([[str(file), overrides(file)] for file in FILES]),
        env=SHELL | {"HOME": str(home), "USER": "me", "NEMO_EVALUATOR_TELEMETRY_LEVEL": "0"},
        cwd=home,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def compare_sandbox(ours, theirs, task_mounts=()):
    config = ours["slurm_config"]
    assert config["container"] == theirs["image"]
    wanted = [each for each in (*theirs["mounts"], *task_mounts) if not each.endswith(":/results")]
    assert sorted(config["container_mounts"]) == sorted(["<output>/artifacts:/results", *wanted])
    assert config["mount_home"] == theirs.get("mount_home", False)
    environment = {
        name: SHELL[value[5:]] if value.startswith("host:") else value.removeprefix("lit:")
        for name, value in ours["environment"].items()
        if not name.endswith("_MODEL_ID")
    }
    has_cache = any(each.endswith(":/root/.cache/huggingface") for each in wanted)
    assert (
        environment == ({"HF_HOME": "/root/.cache/huggingface"} if has_cache else {}) | theirs["environment"]
    )
    if "nodes" in theirs:
        assert (config["nodes"], config["nodes"] * config["ntasks_per_node"]) == (
            theirs["nodes"],
            theirs["ranks"],
        )


def compare_allocation(script, sbatch):
    ours = {name: value.strip('"') for name, value in re.findall(r"#SBATCH --([a-z-]+)=?(.*)", script)}
    for name in (
        "job-name",
        "output",
        "no-requeue",
        "requeue",
        "open-mode",
        "cpus-per-task",
        "ntasks-per-node",
    ):
        ours.pop(name, None), sbatch.pop(name, None)
    assert ours == {name: value for name, value in sbatch.items() if value != "gpu:0"}


def run_config(task):
    words = task["args"] if len(task["args"]) > 1 else task["args"][0]
    words = [each for word in words for each in (word if isinstance(word, list) else [word])]
    return json.loads(next(each for each in words if each.startswith("--run-config=")).partition("=")[2])


def compare_configuration(ours, theirs):
    assert theirs["config"].pop("output_dir") == "/results"
    for added in ("launcher_command", "launcher_resolved_config", "versioning"):
        del theirs["metadata"][added]
    text = json.dumps({key: value for key, value in theirs.items() if value})
    text = re.sub(r"http://127.0.0.1:(8000|5009)", "${SANDBOX_SERVICE_MODEL_URL}", text)
    for prefix, service in (("JUDGE", "JUDGE"), ("TALKER", "USER")):
        text = text.replace(
            f"${{{prefix}_CHAT_URL}}", f"${{SANDBOX_SERVICE_{service}_URL}}/v1/chat/completions"
        )
    assert ours == json.loads(text)


def compare_command(ours, theirs, file):
    lines = ours["inline"].splitlines()[1:]
    command = "\n".join(line for line in lines if not line.startswith("export NIM_"))
    wanted = re.sub(r"(--port|--listen)[ =]800[01]", r"\1 $SANDBOX_PORT", theirs["command"])
    assert shlex.split(command.replace("--port=$SANDBOX", "--port $SANDBOX")) == shlex.split(wanted), file


def compare_file(file, their_tasks):
    plan = plan_nel(file, overrides(file))
    tasks = [task for task in plan["tasks"] if not task["name"].startswith("export-")]
    written = yaml.safe_load(file.read_text())
    # Their local executor drops these mounts, and ours honours them.
    dropped = written["execution"].get("mounts", {}).get("evaluation", {})
    dropped = [f"{os.path.abspath(source)}:{target}" for source, target in dropped.items()]
    for ours, wanted in zip(tasks, their_tasks, strict=True):
        steps = wanted["steps"]
        compare_sandbox(ours, steps.pop("client"), () if wanted["sbatch"] else dropped)
        compare_configuration(run_config(ours), wanted["config"])
        assert sorted(ours["services"]) == sorted("model" if name == "server" else name for name in steps)
        for name, step in steps.items():
            service = ours["services"]["model" if name == "server" else name]
            compare_sandbox(service, step)
            if name == "judge":  # theirs serves the model under test again, on its port
                assert step["command"].split() == steps["server"]["command"].split()
                model = written["auxiliary_deployments"]["judge"]["hf_model_handle"]
                step["command"] = step["command"].replace(written["deployment"]["hf_model_handle"], model)
            compare_command(service, step, file)
        if wanted["sbatch"]:
            compare_allocation(plan["scripts"][f"{ours['name']}.sbatch"], wanted["sbatch"])


def compare_with_its_pipeline_file(file):
    text = nel_to_yaml(file, overrides(file))
    heading = [line[2:] for line in text.splitlines() if line.startswith("# ")]
    Path("clusters.yaml").write_text("\n".join(heading[1:]))
    Path("p.yaml").write_text(text)
    direct, again = read(file, overrides(file)).resolution, resolve_file("p.yaml", cluster="nel")
    assert (again.pipeline, again.cluster) == (direct.pipeline, direct.cluster)


# One test for all files: loading either side's table of benchmarks is most of the cost.
def test_every_task_does_what_their_scripts_do_and_to_yaml_does_the_same(theirs, here):
    os.environ |= SHELL
    for file in FILES:
        print(file)
        compare_file(file, theirs[str(file)])
        compare_with_its_pipeline_file(file)


@pytest.mark.skipif(
    not CORPUS.is_dir(), reason="the corpus of real configurations is not beside the checkout"
)
def test_the_corpus_is_compared_and_its_lepton_file_is_refused(here):
    assert len(REAL) >= 19
    with pytest.raises(InputError, match=r"execution\.type: lepton is not supported"):
        plan_nel(CORPUS / "lepton_vllm.yaml")
