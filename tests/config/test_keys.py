"""Every key in the tables: its example changes the pipeline, and `resume` keeps the change."""

import msgspec
import pytest
import yaml

from launcher.config.amend import amend
from launcher.config.fields import keys
from launcher.config.fields.dump import describe_task, to_yaml
from launcher.config.fields.kinds import stored, walk
from launcher.config.load import load
from launcher.config.profiles import PROFILE_KEYS, find_cluster
from launcher.config.resolve import resolve, resolve_file
from launcher.model import pipeline as model

PIPELINE = """
pipeline:
  tasks:
    prepare: {script: a.py}
    other: {script: a.py}
    it: {script: a.py, slurm_config: {time: 1h}}
"""
TASK = "pipeline.tasks.it."
SERVICE = f"{TASK}services.llm."
KEYS = {
    **dict(walk(keys.PIPELINE_KEYS, "pipeline.")),
    **{path.replace("gates.", "gates.0."): key for path, key in walk(keys.TASK_KEYS, TASK)},
    **dict(walk(keys.SERVICE_KEYS, SERVICE)),
}
del KEYS[f"{SERVICE}sandbox.network"]  # `none` is always refused for a service
# The overrides that the keys starting with each path need beside them.
CONTEXT = {
    SERVICE: [f"{SERVICE}script=b.py"],
    f"{TASK}gates.": [f"{TASK}gates=[{{metric: m, min: 0}}]"],
    **{
        f"{TASK}gates.0.{name}": [f"{TASK}gates=[{{metric: m, baseline: other, max_drop: 0}}]"]
        for name in ("baseline", "max_drop", "max_rise")
    },
    f"{TASK}needs_each": ["pipeline.tasks.prepare.sweep=[{a: 1, b: x}, {a: 2, b: y}]"],
    f"{TASK}uses": ["pipeline.services={llm: {script: b.py}}"],
    f"{TASK}lock": [f"{TASK}reqs_file=uv.lock"],
    f"{SERVICE}lock": [f"{SERVICE}reqs_file=uv.lock"],
    f"{TASK}for_each.": [f"{TASK}for_each={{task: other, files: x}}"],
    f"{TASK}stall.": [f"{TASK}stall.after=1"],
    f"{TASK}_target_": [f"{TASK}config.model=large"],
    f"{TASK}config": [f"{TASK}script=", f"{TASK}_target_=jobs.Train"],
    f"{SERVICE}_target_": [f"{SERVICE}config.model=large"],
    f"{SERVICE}config": [f"{SERVICE}script=", f"{SERVICE}_target_=jobs.Train"],
}
# These only steer Model-Optimizer's preset, which test_modelopt.py covers, or their example is the default.
NO_EFFECT_ALONE = ("modelopt_install_path", "local", "host", "port", "user", "tcp")
JOBS = """
from dataclasses import dataclass
from launcher import SandboxTask, TypedTask

@dataclass
class Train(TypedTask):
    model: str = "default"

    def build(self):
        return SandboxTask(script=self.model)
"""


@pytest.mark.parametrize("path", KEYS)
def test_every_key_loads_back(folder, path):
    folder.write("jobs.py", JOBS)
    folder.write("score.yaml", "script: score.py")
    place, _, name = path.rpartition(".")
    context = [each for start, overrides in CONTEXT.items() if path.startswith(start) for each in overrides]
    before = folder.resolve(
        PIPELINE, *(each for each in context if name != "_target_" or "config" not in each)
    )
    example = KEYS[path].example
    text = example if example[0] in "[{" else yaml.load(example, yaml.BaseLoader)
    overrides = [*context, *[f"{place}.script="] * (name in ("inline", "_target_")), f"{path}={text}"]
    pipeline = folder.resolve(PIPELINE, *overrides).pipeline
    assert (pipeline == before.pipeline) == (name in NO_EFFECT_ALONE)

    assert msgspec.json.decode(msgspec.json.encode(pipeline), type=model.Pipeline) == pipeline
    assert amend(pipeline, []) == pipeline
    assert resolve(load("p.yaml", overrides)).pipeline == pipeline
    assert resolve_file(folder.write("stored.yaml", to_yaml(pipeline).encode())).pipeline == pipeline
    if path.startswith(TASK) and name not in NO_EFFECT_ALONE:
        assert describe_task(pipeline.tasks[-1]) != describe_task(before.pipeline.tasks[-1])


@pytest.mark.parametrize(("name", "field"), [(name, field) for name, field, _ in stored(PROFILE_KEYS)])
def test_every_profile_key_reaches_the_cluster(folder, name, field):
    folder.write("clusters.yaml", f"clusters:\n  c:\n    {name}: {PROFILE_KEYS[name].example}\n")
    cluster = find_cluster("c")
    assert getattr(cluster, field) != getattr(model.Cluster(), field)
    assert msgspec.json.decode(msgspec.json.encode(cluster), type=model.Cluster) == cluster


@pytest.mark.parametrize(
    ("cls", "table", "derived"),
    [
        (model.Pipeline, keys.PIPELINE_KEYS, {"job_name", "secrets"}),
        (model.Code, keys.CODE_KEYS, set()),
        (model.Task, keys.TASK_KEYS, {"name", "cleared"}),
        (model.Service, keys.SHARED_SERVICE_KEYS, {"name", "cleared"}),
        (model.Resources, keys.SLURM_KEYS, {"gpus", "gpus_per_node", "gpu_type"}),
        (model.Isolation, keys.SANDBOX_KEYS, set()),
        (model.Gate, keys.GATE_KEYS, set()),
        (model.Cluster, PROFILE_KEYS, {"name"}),
    ],
)
def test_the_model_has_a_field_for_each_key_and_no_other(cls, table, derived):
    assert set(cls.__struct_fields__) ^ {field for _, field, _ in stored(table)} == derived
