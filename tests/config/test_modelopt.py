import pytest
from pathspec import GitIgnoreSpec

from launcher.cli.commands.modelopt import is_upstream_spelling, main
from launcher.config.fields.dump import to_yaml
from launcher.config.merge.pipeline import Options
from launcher.config.modelopt_arguments import resolve_arguments
from launcher.config.resolve import resolve_file
from launcher.errors import InputError
from launcher.model.pipeline import Cluster, EnvValue, Mount

BODY = """
task_0:
  script: common/x.sh
  environment: [{LAUNCH_SCRIPT: torchrun}, {HF_HOME: /mine}]
  slurm_config: {_factory_: slurm_factory, nodes: 2, ntasks_per_node: 4}
  services: {s: {inline: serve}}
"""
CICD = Mount("cicd", "/cicd", base="job_dir")
CONFIG = "pipeline.task_0.slurm_config"


def launch(folder, *arguments, dry_run=False):
    path = folder.write("body.yaml", BODY)
    return resolve_arguments(None, [f"pipeline=@{path}", *arguments], Options(), dry_run=dry_run)


def first_task(folder, *arguments):
    return launch(folder, *arguments, dry_run=True).resolution.pipeline.tasks[0]


def test_the_factory_reads_the_shell(folder, monkeypatch):
    shell = {"HOST": "login", "USER": "me", "JOB_DIR": "/jobs", "QOS": "q", "PARTITION": "p", "MEM": "8G"}
    for name, value in shell.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("HF_TOKEN", "very-secret")
    monkeypatch.setenv("TRITON_CACHE_DIR", "/triton")
    resolution, detach = launch(
        folder, "identity=/key", "detach=True", "job_name=named", f"{CONFIG}.port=2222"
    )
    (task,) = resolution.pipeline.tasks
    assert (detach, resolution.pipeline.job_name) == (True, "named")
    assert resolution.cluster == Cluster(
        name="slurm", backend="slurm", host="login", user="me", port=2222, identity="/key", job_dir="/jobs"
    )
    assert (task.resources.qos, task.resources.partition, task.resources.mem_mib) == ("q", "p", 8192)
    assert task.environment == {
        "HF_HOME": EnvValue("lit", "/mine"),
        "TRITON_CACHE_DIR": EnvValue("lit", "/triton"),
        "MLM_SKIP_INSTALL": EnvValue("lit", "1"),
        "HF_TOKEN": EnvValue("host", "HF_TOKEN"),
        "LAUNCH_SCRIPT": EnvValue("lit", "python"),
    }
    assert "very-secret" not in to_yaml(resolution.pipeline)


def test_localhost_needs_no_ssh(folder, monkeypatch):
    monkeypatch.setenv("SLURM_HOST", "localhost")
    cluster = launch(folder, "user=me", "job_dir=runs").resolution.cluster
    assert cluster == Cluster(name="slurm", backend="slurm", job_dir=f"{folder.path}/runs")


def test_only_a_dry_run_does_without_a_host(folder):
    assert launch(folder, dry_run=True).resolution.warnings[0].place == "$SLURM_HOST"
    with pytest.raises(InputError, match="SLURM_HOST: not set"):
        launch(folder)


def test_own_mounts_replace_the_factorys(folder):
    assert first_task(folder).resources.container_mounts == (Mount("/hf-local", "/hf-local"), CICD)
    own = first_task(folder, f"{CONFIG}.container_mounts=[/a:/b]")
    assert own.resources.container_mounts == (Mount("/a", "/b"), CICD)


def test_hf_local_is_one_process_in_docker(folder):
    arguments = ["hf_local=models", f"{CONFIG}.container_mounts=[/a:/b]"]
    resolution = launch(folder, *arguments).resolution
    (task,) = resolution.pipeline.tasks
    models = Mount(f"{folder.path}/models", "/hf-local")
    assert resolution.cluster == Cluster(runtime="docker")
    assert (task.resources.nodes, task.resources.ntasks_per_node) == (1, 1)
    assert task.environment["LAUNCH_SCRIPT"].text == "torchrun"
    assert task.resources.container_mounts == task.services[0].resources.container_mounts == (models, CICD)
    kept = first_task(folder, *arguments, f"{CONFIG}.local=true")
    assert kept.resources.container_mounts == (Mount("/a", "/b"), models, CICD)


def test_the_factory_mounts_nothing_on_the_host(folder):
    assert not folder.task(
        "inline: x, slurm_config: {_factory_: slurm_factory}", runtime="host"
    ).resources.container_mounts


@pytest.mark.parametrize("linked", [True, False], ids=["symlink", "implied"])
def test_modules_are_shipped_and_mounted(folder, monkeypatch, linked):
    repository = folder.path
    for name in ("modelopt/a.py", "modelopt_recipes/r.yaml", "docs/d.md"):
        folder.write(name, "")
    folder.path = repository / "tools/launcher"
    for name in ("megatron/m.py", "pretrain.py", "docs/d.md"):
        folder.write(f"modules/Megatron-LM/{name}", "")
    if linked:
        (folder.path / "modules/Model-Optimizer").symlink_to("../../..")
    monkeypatch.chdir(folder.path)
    pipeline = launch(
        folder, "hf_local=/m", f"{CONFIG}.modelopt_install_path=/site/modelopt/"
    ).resolution.pipeline
    assert pipeline.code.extra == {
        "modules/Model-Optimizer/modelopt": f"{repository}/modelopt",
        "modules/Model-Optimizer/modelopt_recipes": f"{repository}/modelopt_recipes",
        "modules/Megatron-LM/megatron": f"{folder.path}/modules/Megatron-LM/megatron",
        "modules/Megatron-LM/pretrain.py": f"{folder.path}/modules/Megatron-LM/pretrain.py",
    }
    is_excluded = GitIgnoreSpec.from_lines(pipeline.code.exclude).match_file
    assert is_excluded("modules/Megatron-LM/docs/d.md")
    assert not is_excluded("modules/Megatron-LM/pretrain.py")
    assert not is_excluded("modules/Model-Optimizer/modelopt/deep/a.py")
    assert pipeline.tasks[0].resources.container_mounts[2:] == (
        Mount("modules/Model-Optimizer/modelopt", "/site/modelopt", base="code"),
        Mount("modules/Model-Optimizer/modelopt_recipes", "/site/modelopt_recipes", base="code"),
    )
    assert folder.resolve(to_yaml(pipeline)).pipeline == pipeline


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--yaml f --yes", True),
        ("--yaml=f", True),
        ("-v pipeline=@f", True),
        ("hf_local=/x --yaml f", True),
        ("run f pipeline=@x", False),
        ("gc --yes", False),
        ("--version", False),
        ("", False),
    ],
)
def test_is_upstream_spelling(line, expected):
    assert is_upstream_spelling(line.split()) is expected


def test_to_yaml_writes_a_file_that_needs_no_factory(folder):
    path = folder.write("body.yaml", BODY)
    assert main([f"pipeline=@{path}", "--to-yaml", "out.yaml", "hf_local=/m"]) == 0
    assert resolve_file("out.yaml").pipeline == launch(folder, "hf_local=/m").resolution.pipeline


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--yes", "name one pipeline"),
        ("--yaml p.yaml pipeline=@p.yaml", "name one pipeline"),
        ("--yaml p.yaml --nope", "No such option"),
        ("--yaml p.yaml hf_locl=/m", "did you mean 'hf_local'?"),
        ("--yaml p.yaml hf_local= --yes", "hf_local is empty"),
        ("--yaml p.yaml detach=perhaps", "expected true or false"),
        ("--yaml p.yaml clean=true", "git clean"),
        ("--yaml p.yaml --to-yaml no/such/out.yaml", "cannot write"),
        ("--yaml p.yaml hf_local=/m", "add --yes"),
    ],
)
def test_a_bad_command_line(folder, line, expected):
    folder.write("p.yaml", folder.one_task("inline: x"))
    with pytest.raises(InputError) as raised:
        main(line.split())
    assert expected in str(raised.value)


def test_a_file_with_include_needs_the_pipeline_key(folder):
    folder.write("base.yaml", "global_vars: {a: 1}")
    path = folder.write("body.yaml", f"include: [base.yaml]{BODY}")
    with pytest.raises(InputError, match="put them under `pipeline:`"):
        main([f"pipeline=@{path}", "hf_local=/m"])


def test_pythons_none_clears_a_setting(folder, monkeypatch):
    monkeypatch.setenv("SLURM_QOS", "q")
    wants = first_task(folder, f"{CONFIG}.qos=None", f"{CONFIG}.time=None").resources
    assert (wants.qos, wants.time_seconds) == (None, None)


def test_an_override_that_costs_the_factorys_mount_is_warned_of(folder):
    resolution = launch(folder, f"{CONFIG}.container_mounts+=[/x:/data]", dry_run=True).resolution
    assert any("there is no /hf-local" in warning.message for warning in resolution.warnings)


def test_on_the_host_no_cache_lies_in_a_mount_that_is_not_there(folder):
    task = folder.task("inline: x, slurm_config: {_factory_: slurm_factory}", runtime="host")
    assert not task.environment.keys() & {"HF_HOME", "TRITON_CACHE_DIR"}
