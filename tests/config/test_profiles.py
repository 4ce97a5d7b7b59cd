import pytest

from launcher.config.amend import amend
from launcher.config.fields.dump import to_yaml
from launcher.config.profiles import all_clusters, find_cluster
from launcher.errors import InputError
from launcher.model.pipeline import Cluster, Resources

PROFILES = """
    default: lab
    clusters:
      lab:
        backend: slurm
        host: login.example.org
        port: 2222
        ssh_options: [-J jump, "-o", "BatchMode=yes", "ServerAliveInterval 30"]
        job_dir: ~/runs
        cpu_partition: cpu
        gpu_option: gres
        slurm_config: {account: profile, qos: profile, partition: gpu, time: 3, srun_args: [-l]}
        environment: {NCCL_DEBUG: WARN}
      debug: {extends: lab, runtime: pyxis, slurm_config: {qos: debug, gpus_per_node: 8, nodes: 2}}
      cloud: {backend: nemo, executor: {_target_: nemo_run.SkypilotExecutor, gpus: 2, tag: "2"}}
"""


def test_built_in_clusters(folder):
    assert all_clusters() == [Cluster(), Cluster(name="slurm", backend="slurm")]
    assert find_cluster(None) == Cluster()


def test_extends_and_default(folder):
    folder.write("clusters.yaml", PROFILES)
    assert find_cluster(None).name == "lab"
    assert find_cluster("debug") == Cluster(
        name="debug",
        backend="slurm",
        host="login.example.org",
        port=2222,
        ssh_options=("ProxyJump=jump", "BatchMode=yes", "ServerAliveInterval=30"),
        job_dir="~/runs",
        runtime="pyxis",
        cpu_partition="cpu",
        gpu_option="gres",
    )
    assert find_cluster("cloud").executor == {"_target_": "nemo_run.SkypilotExecutor", "gpus": 2, "tag": "2"}


def test_the_first_file_that_has_a_name_wins(folder, monkeypatch):
    folder.write(
        "../home/.config/launcher/clusters.yaml", "default: a\nclusters: {a: {job_dir: /home}, b: {}}"
    )
    folder.write("clusters.yaml", "clusters: {a: {job_dir: /project}}")
    assert find_cluster(None).job_dir == "/project"
    monkeypatch.setenv("LAUNCHER_CLUSTERS", folder.write("named.yaml", "clusters: {a: {job_dir: /named}}"))
    assert (find_cluster("a").job_dir, find_cluster("b").name) == ("/named", "b")
    assert find_cluster(None).name == "local"


def test_each_layer_beats_the_next_and_is_named_as_the_origin(folder):
    folder.write("clusters.yaml", PROFILES)
    text = """
        pipeline:
          defaults: {slurm_config: {account: defaults, mpi: defaults}}
          task_0:
            inline: x
            slurm_config: {_factory_: slurm_factory, container: task, constraint: task, mpi: task}
    """
    overrides = [f"pipeline.task_0.slurm_config.{key}=override" for key in ("container", "constraint")]
    resolution = folder.resolve(text, *overrides, image="flag", runtime="enroot")
    resources = resolution.pipeline.tasks[0].resources
    layers = {
        "container": "flag",
        "constraint": "override",
        "mpi": "task",
        "account": "defaults",
        "qos": "profile",
    }
    assert {key: getattr(resources, key) for key in layers} == layers
    assert {key: resolution.origins[f"tasks.task_0.slurm_config.{key}"].layer for key in layers} == layers
    assert (resources.time_seconds, resources.mem_mib) == (180, 0)
    assert resolution.origins["tasks.task_0.slurm_config.mem"].layer == "factory"
    assert resolution.origins["tasks.task_0.environment.NCCL_DEBUG"].place == "clusters.yaml:12"
    assert resolution.cluster.runtime == "enroot"


@pytest.mark.parametrize(
    ("keys", "partition"),
    [
        ("skip: false", "cpu"),
        ("slurm_config: {gpus_per_node: 0}", "cpu"),
        ("slurm_config: {_factory_: slurm_factory, gpus_per_node: 0}", "cpu"),
        ("slurm_config: {gpus_per_node: }", "gpu"),
        ("slurm_config: {gpus_per_node: 1}", "gpu"),
        ("slurm_config: {partition: own}", "own"),
        ("slurm_config: {additional_parameters: {gres: 'gpu:a100:1'}}", "gpu"),
        ("services: {s: {inline: y, slurm_config: {gpus_per_node: 1}}}", "gpu"),
    ],
)
def test_cpu_partition(folder, keys, partition):
    folder.write("clusters.yaml", PROFILES)
    assert folder.task(f"inline: x, {keys}").resources.partition == partition


def test_a_stored_pipeline_is_the_same_under_its_profile_again(folder):
    folder.write("clusters.yaml", PROFILES)
    text = folder.one_task("inline: x, slurm_config: {nodes: 1, srun_args: [-u]}")
    first = folder.resolve(text, cluster="debug", gpus="none").pipeline
    assert first.tasks[0].resources.srun_args == ("-l", "-u")
    assert folder.resolve(to_yaml(first), cluster="debug").pipeline == first


def test_what_a_task_cleared_stays_cleared_in_its_stored_pipeline(folder):
    profile = "qos: low, mem: 1G, cpus_per_task: 2, additional_parameters: {gres: 'gpu:4', nice: 5}"
    folder.write("clusters.yaml", f"clusters: {{lab: {{backend: slurm, slurm_config: {{{profile}}}}}}}")
    text = folder.one_task(
        "inline: x, slurm_config: {qos: null, mem: null, additional_parameters: {nice: false}}, "
        "services: {s: {inline: y, slurm_config: {cpus_per_task: null}}}"
    )
    first = folder.resolve(text, cluster="lab", gpus="none").pipeline
    for stored in (first, amend(first, [])):  # resume writes the file anew
        (task,) = folder.resolve(to_yaml(stored), cluster="lab").pipeline.tasks
        assert task.resources == Resources(cpus_per_task=2)
        assert task.services[0].resources.cpus_per_task is None
        assert task == first.tasks[0]


def test_a_stored_pipeline_takes_what_it_never_named_from_another_profile(folder):
    folder.write("clusters.yaml", PROFILES)
    first = folder.resolve(folder.one_task("inline: x"), cluster="local").pipeline
    assert folder.tasks(to_yaml(first), cluster="lab")["a"].resources.account == "profile"


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("{extends: other}", "lab -> other -> lab"),
        ("{extends: slrum}", "did you mean 'slurm'?"),
        ("{hots: x}", "did you mean 'host'?"),
        ("{partition: x}", "belongs under slurm_config"),
        ("{host: -oProxyCommand=x}", "not a valid host or user name"),
        ("{host: x, ssh_options: [-v]}", "write Key=value"),
        ("{backend: local, host: x}", "set `backend: slurm`"),
        ("{backend: nemo}", "needs `executor"),
        ("[x]", "expected a mapping"),
    ],
)
def test_a_bad_profile(folder, profile, expected):
    folder.write("clusters.yaml", f"clusters: {{lab: {profile}, other: {{extends: lab}}}}")
    message = folder.task_refusal("inline: x", cluster="lab")
    assert message.startswith("clusters.yaml:1: ")
    assert expected in message


def test_a_missing_cluster_or_file(folder, monkeypatch):
    with pytest.raises(InputError, match="unknown cluster 'mars'; choose from local, slurm"):
        find_cluster("mars")
    monkeypatch.setenv("LAUNCHER_CLUSTERS", "gone.yaml")
    with pytest.raises(InputError, match=r"gone\.yaml: cannot read"):
        find_cluster(None)
