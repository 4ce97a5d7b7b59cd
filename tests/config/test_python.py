"""Pipelines built or changed in Python."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from launcher.config.classes import SandboxPipeline, SandboxTask, SlurmConfig, TypedTask
from launcher.config.fields import keys
from launcher.config.fields.dump import describe_task
from launcher.config.load import load
from launcher.config.resolve import resolve, resolve_file
from launcher.errors import InputError

TEXT = """
    job_name: j
    pipeline:
      tasks:
        a:
          script: x.py
          args: ["--lr 1e-4 $HOME", ["a b"]]
          environment: [{V: 1.10}, {K: "host:KEY"}]
          gates: [{metric: acc, min: 0.5}]
          slurm_config: {nodes: 2, time: 4h, mem: 16GiB, array: 0-15, container_mounts: ["/a:/b:ro"]}
        b: {inline: echo, skip: true}
"""


def built():
    first = SandboxTask(
        script="x.py",
        args=["--lr 1e-4 $HOME", ["a b"]],
        environment={"V": "1.10", "K": "host:KEY"},
        gates=[{"metric": "acc", "min": 0.5}],
        slurm_config=SlurmConfig(
            nodes=2, time="4h", mem="16GiB", array="0-15", container_mounts=["/a:/b:ro"]
        ),
    )
    return SandboxPipeline(job_name="j", tasks={"a": first, "b": SandboxTask(inline="echo", skip=True)})


def test_a_file_and_python_say_the_same(folder):
    path = folder.write("p.yaml", TEXT)
    assert load(path) == built()
    assert load(path, ["pipeline.tasks.a.slurm_config.nodes=3"]) != built()
    assert resolve(built()).pipeline == resolve(load(path)).pipeline == resolve_file(path).pipeline


def test_a_changed_value_is_named_by_its_path_and_the_rest_by_their_lines(folder):
    pipeline = load(folder.write("p.yaml", TEXT))
    pipeline.tasks["a"].slurm_config.nodes = 4
    resolution = resolve(pipeline)
    assert resolution.pipeline.tasks[0].resources.nodes == 4
    assert resolution.origins["tasks.a.environment.K"].place == "p.yaml:7"
    pipeline.tasks["b"].slurm_config.nodes = 0
    pipeline.tasks["b"].environment["A"] = object()
    pipeline.nope = 1
    with pytest.raises(InputError) as raised:
        resolve(pipeline)
    assert {problem.place for problem in raised.value.problems} == {
        "pipeline.tasks.b.slurm_config.nodes",
        "pipeline.tasks.b.environment.A",
        "pipeline.nope",
    }


def test_load_refuses_mistakes_but_not_what_a_profile_may_supply(folder):
    path = folder.write("p.yaml", folder.one_task("inline: x, slurm_config: {signal: USR1@9}"))
    assert load(path).tasks["a"].slurm_config.signal == "USR1@9"
    with pytest.raises(InputError, match="is not a time"):
        load(path, ["pipeline.tasks.a.slurm_config.time=soon"])


def test_lists_numbered_tasks_and_typed_objects(folder):
    @dataclass
    class Greet(TypedTask):
        who: str

        def build(self):
            return SandboxTask(script=Path("greet.sh"), args=[[self.who, 1, True]])

    listed = resolve(SandboxPipeline(tasks=[Greet("a b"), {"name": "last", "inline": "x"}])).pipeline.tasks
    assert [task.name for task in listed] == ["task_0", "last"]
    assert (listed[0].script, listed[0].args) == ("greet.sh", (("a b",), ("1",), ("true",)))
    assert resolve(SandboxPipeline(task_0=Greet("a b"))).pipeline.tasks == listed[:1]


def test_a_list_that_holds_itself(folder):
    args = []
    args.append(args)
    with pytest.raises(InputError, match="100 levels"):
        resolve(SandboxPipeline(tasks=[SandboxTask(script="x", args=args)]))


def test_the_classes_have_the_keys_of_yaml():
    assert set(SlurmConfig.__struct_fields__) == set(keys.SLURM_KEYS)
    assert set(SandboxTask.__struct_fields__) == {"name", *keys.TASK_KEYS, *keys.SERVICE_KEYS}
    assert set(vars(SandboxPipeline())) == {"job_name", "include", "_loaded_from", *keys.PIPELINE_KEYS}


def test_describe_task(folder):
    described = describe_task(folder.tasks(TEXT)["a"])
    assert described["args"] == ["--lr", "1e-4", "$HOME", "a b"]
    assert described["environment"] == {"V": "1.10", "K": "host:KEY"}
    assert described["gates"] == [{"metric": "acc", "file": "metrics.json", "min": 0.5}]
    expected = {
        "nodes": 2,
        "time": "04:00:00",
        "mem": "16G",
        "array": "0-15",
        "container_mounts": ["/a:/b:ro"],
    }
    assert expected.items() <= described["slurm_config"].items()


def test_a_path_is_one_argument_and_none_is_a_mistake(folder):
    def words(*args):
        return resolve(SandboxPipeline(tasks=[SandboxTask(script="x", args=args)])).pipeline.tasks[0].args

    assert words("--out", Path("/my run"), [Path("/b c")]) == (("--out",), ("/my run",), ("/b c",))
    for args in (["--seed", None], [["--seed", None]]):
        with pytest.raises(InputError, match="None cannot be an argument"):
            words(*args)


def test_a_file_name_in_place_of_a_pipeline_is_a_mistake():
    with pytest.raises(InputError, match="use load"):
        resolve("p.yaml")


def test_a_loaded_task_still_leaves_the_default_services(folder):
    text = "pipeline: {defaults: {services: {s: {inline: x}}}, task_0: {inline: x, services: null}}"
    assert resolve(load(folder.write("p.yaml", text))).pipeline.tasks[0].services == ()
