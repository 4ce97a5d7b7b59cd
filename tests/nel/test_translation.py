"""The flags, and the keys that are refused or that mean something else here."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from launcher import InputError, nel_to_yaml, plan_nel
from launcher.api.nel import read
from tests.support.project import REPOSITORY

EXPORT = ["+execution.auto_export.destinations=[mlflow]", "+export.mlflow.tracking_uri=http://127.0.0.1:1"]


def tasks_of(file, *overrides, **options):
    return {task["name"]: task for task in plan_nel(file, overrides, **options)["tasks"]}


def refusal(file, *overrides, **options):
    with pytest.raises(InputError) as caught:
        nel_to_yaml(file, overrides, **options)
    return str(caught.value)


def test_all_that_cannot_be_honoured_is_named_at_once(here):
    wrong = {
        "execution.walltim": "5",
        "execution.env_vars": "{A: b}",
        "execution.extra_docker_args": "--privileged",
        "execution.evaluation_gpu_visible": "true",
        "execution.num_instances": "3",
        "execution.deployment.n_tasks": "3",
        "execution.max_walltime": "soon",
        "execution.proxy.type": "nginx",
        "execution.proxy.config.health_check_status": "204",
        "execution.mounts.auxiliary.nobody": "{a: /b}",
        "execution.auto_export.destinations": "[gsheets,mlflow]",
        "execution.auto_export.launcher_install_cmd": "x",
        "export.mlflow.job_dirs": "[a]",
        "export.mlflow.tracking_uri": "NO_SUCH_VARIABLE",
        "deployment.lepton_config": "{a: b}",
        "deployment.multiple_instances": "true",
        "target.api_endpoint.url": "http://127.0.0.1/v1",
        "target.api_endpoint.api_key_name": "sk-hunter2",
        "evaluation.overrides": "{a: b}",
        "evaluation.env_vars.TOKEN": "hunter2",
        "evaluation.tasks.0.name": "gsm8kk",
        "evaluation.tasks.1.containr": "x",
        "evalution": "1",
    }
    said = refusal("cluster.yaml", *(f"++{key}={value}" for key, value in wrong.items()))
    assert [key for key in wrong if f"-o {key}: {key}: " not in said] == []
    assert "did you mean 'walltime'" in said and "did you mean gsm8k?" in said
    assert "hunter2" not in said


def test_a_mistake_in_the_file_has_its_line(here):
    text = (here / "cluster.yaml").read_text()
    (here / "blank.yaml").write_text(
        text.replace("account: team", "account: ???").replace("/shared/engine", "???")
    )
    said = refusal("blank.yaml")
    assert "blank.yaml:6: execution.account: ??? must be filled in; pass -o execution.account=VALUE" in said
    assert "deployment.checkpoint_path: ???" in said
    (here / "flag.yaml").write_text(text.replace("switches: 1", "array: 1"))
    assert "flag.yaml:14: additional_parameters: --array cannot be passed through" in refusal("flag.yaml")
    (here / "lepton.yaml").write_text("defaults: [execution: lepton/default, deployment: none, _self_]")
    assert "execution.type: lepton is not supported" in refusal("lepton.yaml")
    assert "cannot read this file" in refusal("absent.yaml")
    assert "+execution.nothing=1" in refusal("laptop.yaml", "execution.nothing=1")
    assert "several tasks have this name" in refusal("cluster.yaml", "evaluation.tasks.mmlu.pre_cmd=x")
    assert "unknown task 'mmlu'" in refusal("laptop.yaml", tasks=["mmlu"])


def test_slurm_tasks_are_independent_continue_and_export_on_the_cpu_partition(here):
    *evaluations, export = tasks_of("cluster.yaml", "execution.cpu_partition=cpu", *EXPORT).values()
    for task in evaluations:
        assert (task["needs"], task["continuations"], task["slurm_config"]["partition"]) == ([], 2, "batch")
        assert task["environment"]["JUDGE_KEY"] == "host:MY_JUDGE_KEY"
        assert "JUDGE_KEY" not in task["services"]["model"]["environment"]
        assert task["services"]["user"]["balance"]
    assert (export["needs"], export["when"]) == ([task["name"] for task in evaluations], "always")
    wants = export["slurm_config"]
    assert (wants["partition"], wants["account"], wants["gpus_per_node"]) == ("cpu", "team", None)


def test_an_unquoted_walltime_is_a_time_and_localhost_needs_no_ssh(here):
    text = (
        (here / "cluster.yaml")
        .read_text()
        .replace('"00:40:00"', "12:00:00")
        .replace('"02:00:00"', "30:00:00")
    )
    (here / "long.yaml").write_text(text)
    resolution = read("long.yaml", ["execution.hostname=localhost"]).resolution
    task = resolution.pipeline.tasks[0]
    assert (task.resources.time_seconds, task.continuations) == (12 * 3600, 2)
    assert (resolution.cluster.backend, resolution.cluster.host) == ("slurm", None)


def test_a_profile_replaces_the_login_and_the_default_partition(here):
    (here / "clusters.yaml").write_text(
        "clusters: {lab: {host: lab, slurm_config: {partition: gpu, account: ml}}}"
    )
    resolution = read(
        "cluster.yaml", ["execution.hostname=???", "execution.account=???"], cluster="lab"
    ).resolution
    wants = resolution.pipeline.tasks[0].resources
    assert (resolution.cluster.host, wants.partition, wants.account) == ("lab", "gpu", "ml")


def test_tasks_are_chosen_and_changed_by_name_and_run_in_order(here):
    assert list(tasks_of("cluster.yaml", tasks=["lm-evaluation-harness.mmlu.1"])) == [
        "lm-evaluation-harness_mmlu"
    ]
    changes = ["+evaluation.tasks.riddles.env_vars.A=lit:b", "~evaluation.tasks.gsm8k.dataset_dir"]
    first, second = tasks_of("laptop.yaml", *changes).values()
    assert "NEMO_EVALUATOR_DATASET_DIR" not in first["environment"] and second["environment"]["A"] == "b"
    assert (second["needs"], second["when"]) == (["gsm8k"], "always")
    assert tasks_of("laptop.yaml", "execution.mode=parallel")["mine_riddles"]["needs"] == []


def test_each_call_gets_the_values_of_its_own_env_file(here):
    for size in ("1", "2"):
        (here / ".env").write_text(f"MY_SIZE={size}\n")
        assert f"SIZE: lit:n{size}" in nel_to_yaml("laptop.yaml", ["+env_vars.SIZE='lit:n${oc.env:MY_SIZE}'"])
    assert "MY_SIZE" not in os.environ


def test_telemetry_is_off_unless_asked_for_and_secrets_are_not_written(here):
    del os.environ["NEMO_EVALUATOR_TELEMETRY_LEVEL"]
    (here / ".env").write_text("MY_TOKEN=hunter2\n")
    secret = "+env_vars.TOKEN='lit:${oc.env:MY_TOKEN}'"
    plan = plan_nel("laptop.yaml", [secret, *EXPORT, "+export.mlflow.log_config_params=true"])
    assert "hunter2" not in json.dumps(plan) and plan["warnings"] == []
    variables = plan["tasks"][0]["environment"]
    assert (variables["TOKEN"], variables["NEMO_EVALUATOR_TELEMETRY_LEVEL"]) == ("host:MY_TOKEN", "0")
    os.environ["NEMO_EVALUATOR_TELEMETRY_LEVEL"] = "2"
    assert tasks_of("laptop.yaml")["gsm8k"]["environment"]["NEMO_EVALUATOR_TELEMETRY_LEVEL"] == "2"


def test_docker_arguments_and_weights_and_biases_settings_arrive(here):
    docker = "execution.extra_docker_args='-v /a:/b:ro -e X=1 --env Y --shm-size=8g'"
    wandb = "+export.wandb={project: p, entity: e, log_mode: multi_task, tags: [t], log_logs: true}"
    text = nel_to_yaml("laptop.yaml", [docker, "+execution.auto_export=[wandb]", wandb])
    tasks = yaml.safe_load(text)["pipeline"]["tasks"]
    for program in (tasks["gsm8k"], tasks["gsm8k"]["services"]["model"]):
        assert "/a:/b:ro" in program["slurm_config"]["container_mounts"]
        assert program["environment"].items() >= {"X": "lit:1", "Y": "host:Y"}.items()
    config = tasks["export-wandb"]["config"]
    assert config.items() >= {"project": "p", "entity": "e", "single_run": True, "tags": ["t"]}.items()
    assert {"artifacts/results.yml", "logs"} <= set(config["artifacts"])


def test_a_server_with_a_port_of_its_own_is_warned_of_and_cannot_be_balanced(here):
    plan = plan_nel("laptop.yaml", ["deployment.command=serve", "~deployment.threads"])
    assert [each for each in plan["warnings"] if "deployment.command: it names no port" in each]
    assert "must choose each one's port" in refusal(
        "laptop.yaml", "deployment.command=serve", "+execution.num_instances=2"
    )


def test_the_core_imports_none_of_it_and_the_package_is_never_imported(here):
    program = """if True:
        import sys, launcher, launcher.cli.commands.nel, launcher.cli.commands.run
        assert not {"hydra", "omegaconf", "launcher.config.nel"} & sys.modules.keys()
        assert launcher.plan_nel("laptop.yaml")["tasks"] and "nemo_evaluator_launcher" not in sys.modules
        sys.modules["hydra"] = None
        try:
            launcher.plan_nel("laptop.yaml")
        except launcher.TargetError as error:
            print(error)
    """
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"PYTHONPATH": str(REPOSITORY)},
        capture_output=True,
        text=True,
    )
    assert "pip install 'sandbox-launcher[nel]'" in done.stdout, done.stderr


def test_a_variable_of_the_shell_with_a_default_is_still_a_secret(here):
    os.environ["MY_TOKEN"] = "hunter2"
    values = {"SET": "MY_TOKEN", "UNSET": "NO_SUCH_VARIABLE"}
    overrides = [f"++env_vars.{key}='lit:${{oc.env:{name},public}}'" for key, name in values.items()]
    text = nel_to_yaml("laptop.yaml", overrides)
    assert "hunter2" not in text and "SET: host:MY_TOKEN" in text and "UNSET: lit:public" in text


def test_a_credential_inside_longer_text_or_written_out_is_in_no_plan_or_file(here):
    os.environ["API_TOKEN"] = "hunter2"
    overrides = ["+env_vars.HEADER='lit:Bearer ${oc.env:API_TOKEN}'", "+env_vars.HF_TOKEN=lit:hunter2b"]
    overrides += [*EXPORT, "+export.mlflow.log_config_params=true"]
    text = nel_to_yaml("laptop.yaml", overrides)
    assert "hunter2" not in text + json.dumps(plan_nel("laptop.yaml", overrides))
    assert "Bearer <<secret.API_TOKEN>>" in text


def test_the_port_can_be_followed_by_letters(here):
    command = "deployment.command='echo log-${deployment.port}_a'"
    inline = tasks_of("laptop.yaml", command)["gsm8k"]["services"]["model"]["inline"]
    done = subprocess.run(
        ["bash", "-c", inline.splitlines()[-1]], env={"SANDBOX_PORT": "7"}, capture_output=True, check=True
    )
    assert done.stdout == b"log-7_a\n"


def test_values_that_would_be_lost_are_honoured_or_named(here):
    assert "endpoints.completions: is missing" in refusal(
        "laptop.yaml", "++deployment.endpoints.completions=null"
    )
    assert "unknown task 'a'" in refusal("laptop.yaml", "++evaluation.tasks=3", tasks=["a"])
    warnings = plan_nel("laptop.yaml", ["++auxiliary_deployments.judge.image=x"])["warnings"]
    assert any("judge is not started" in each for each in warnings)
    tasks = tasks_of("cluster.yaml", "++execution.sbatch_extra_flags.requeue=false")
    assert [task["slurm_config"]["requeue"] for task in tasks.values()] == [False, False]


def test_a_number_means_the_same_whether_its_task_is_named_or_numbered(here):
    key = "nemo_evaluator_config.config.params.temperature=1e-5"
    named, numbered = (
        nel_to_yaml("laptop.yaml", [f"++evaluation.tasks.{task}.{key}"]) for task in ("gsm8k", 0)
    )
    assert yaml.safe_load(named) == yaml.safe_load(numbered)
    assert "temperature: 1.0e-05" in named


def test_to_yaml_does_not_overwrite_the_configuration(here):
    before = (here / "laptop.yaml").read_text()
    arguments = ["nel", "run", "--config", "laptop.yaml", "--to-yaml", "./laptop.yaml"]
    done = subprocess.run(
        [sys.executable, "-m", "launcher", *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == 2 and "would overwrite the configuration" in done.stderr
    assert (here / "laptop.yaml").read_text() == before


def test_a_task_is_deleted_by_name_and_not_by_number(here):
    assert "write ~evaluation.tasks.NAME" in refusal("laptop.yaml", "~evaluation.tasks.0")
    assert list(tasks_of("laptop.yaml", "~evaluation.tasks.gsm8k")) == ["mine_riddles"]
