"""`include`, a profile's variables, and short overrides."""

import pytest

from launcher import SandboxPipeline, load
from launcher.config.amend import amend
from launcher.config.resolve import resolve
from launcher.config.schema import pipeline_schema
from launcher.errors import InputError

BASE = """
    pipeline:
      global_vars: {lr: 0.1, model: small}
      tasks:
        train:
          script: train.py
          args: [--fast]
          environment: [{A: base}, {B: base}]
          slurm_config: {nodes: 2, qos: low, container_mounts: ["/a:/a", "/b:/b"], srun_args: [--label]}
          services: {db: {inline: serve, replicas: 2}, gone: {inline: serve}}
        unwanted: {inline: echo}
"""
MAIN = """
    include: [shared/base.yaml]
    pipeline:
      global_vars: {lr: 0.3}
      tasks:
        score: {inline: echo <<global_vars.model>> <<global_vars.lr>>}
        unwanted:
        train:
          inline: echo
          environment: {B: main}
          slurm_config: {qos: null, container_mounts: ["/other:/b"], srun_args: [--cpu-bind=none]}
          services: {db: {replicas: 3}, gone: null}
"""


def test_an_included_file_is_merged_as_defaults_are(folder):
    folder.write("shared/base.yaml", BASE)
    resolution = folder.resolve(MAIN)
    train, score = resolution.pipeline.tasks
    assert (score.inline, score.needs) == ("echo small 0.3", ("train",))
    assert (train.script, train.args, train.inline) == (None, (), "echo")
    assert {name: value.text for name, value in train.environment.items()} == {"A": "base", "B": "main"}
    wants = train.resources
    assert (wants.nodes, wants.qos, wants.srun_args) == (2, None, ("--label", "--cpu-bind=none"))
    assert [mount.source for mount in wants.container_mounts] == ["/a", "/other"]
    assert [(each.name, each.replicas) for each in train.services] == [("db", 3)]
    assert resolution.origins["tasks.train.slurm_config.nodes"].place == "shared/base.yaml:8"
    assert resolution.origins["global_vars.lr"].place == "p.yaml:3"
    assert resolve(load("p.yaml")).pipeline == resolution.pipeline
    assert resolve(SandboxPipeline(job_name="p", include=["p.yaml"])).pipeline == resolution.pipeline
    assert "include" in pipeline_schema()["properties"]


def test_later_files_win_and_every_file_counts_as_the_pipelines_own(folder):
    folder.write("s/base.yaml", "pipeline: {note: base, tasks: {a: {inline: echo}}}")
    folder.write("s/one.yaml", "include: base.yaml\npipeline: {note: one}")
    folder.write("s/two.yaml", "include: base.yaml")
    for resolution in (folder.resolve("include: [s/one.yaml, s/two.yaml]"), resolve(load("p.yaml"))):
        assert resolution.pipeline.note == "one"
        files = {origin.file for origin in resolution.origins.values() if origin.file}
        assert files == {"p.yaml", "s/base.yaml", "s/one.yaml", "s/two.yaml"}


BOMB = "x-0: &a0 [a, a, a, a, a]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(5))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pipeline:\n  defaults:\n    retrys: 1", "b.yaml:3: unknown task key 'retrys'"),
        ("\ndefaults: {retries: 1}", "b.yaml:2: defaults belongs under pipeline"),
        ("\ninclude: p.yaml", "b.yaml:2: files include each other in a cycle (p.yaml -> b.yaml -> p.yaml)"),
        ("include: [absent.yaml]", "b.yaml:1: include: there is no file absent.yaml"),
        ("include: {a: b}", "b.yaml:1: include: expected text"),
        ("[a]", "b.yaml:1: 'b.yaml' holds a list"),
        ("a: [", "b.yaml:1: not valid YAML"),
        ("pipeline: {include: [c.yaml]}", "b.yaml:1: include belongs at the top"),
        ("pipeline: {tasks: [{inline: x}]}", "p.yaml:2: tasks is a mapping here and a list in b.yaml"),
        ("x-a: " + "[" * 101 + "]" * 101, "b.yaml:1: over the limit of 100 levels"),
        ("include: c.yaml\n" + BOMB, "c.yaml:1: with this file, the pipeline is over the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_names_the_included_file_and_line(folder, text, expected):
    folder.write("b.yaml", text.encode())
    folder.write("c.yaml", BOMB)
    assert folder.refusal("include: [b.yaml]\npipeline: {tasks: {a: {inline: echo}}}").startswith(expected)


def test_a_profiles_variables_fill_what_the_pipeline_leaves_open(folder):
    folder.write(
        "clusters.yaml",
        """
        clusters:
          base: {global_vars: {data: /base, open: filled, own: profile}}
          lab: {extends: base, global_vars: {data: /lab}}
        """,
    )
    text = """
        pipeline:
          global_vars: {open: "???", own: pipeline}
          tasks: {a: {inline: echo <<global_vars.data>> <<global_vars.open>> <<global_vars.own>>}}
    """
    resolution = folder.resolve(text, cluster="lab")
    assert resolution.pipeline.tasks[0].inline == "echo /lab filled pipeline"
    assert resolution.origins["global_vars.data"].layer == "profile"
    assert resolve(load("p.yaml"), cluster="lab").pipeline == resolution.pipeline
    assert folder.tasks(text, "data=/x", cluster="lab")["a"].inline == "echo /x filled pipeline"
    with pytest.raises(InputError, match="data"):
        resolve(load("p.yaml"), cluster="local")


SHORT = """
    pipeline:
      global_vars: {lr: 0.1, note: n, train.skip: x}
      tasks:
        - {name: train, script: t.py, args: [<<global_vars.lr>>], sweep: {seed: [1]}}
"""


@pytest.mark.parametrize(
    ("short", "start"),
    [
        ("lr=[1, 2]", "pipeline.global_vars."),
        ("train.slurm_config.nodes=2", "pipeline.tasks."),
        ("train.args+=[--x, 1]", "pipeline.tasks."),
        ("defaults.retries=2", "pipeline."),
        ("global_vars.note=m", "pipeline."),
    ],
)
def test_a_short_override_means_the_long_one(folder, short, start):
    changed = folder.resolve(SHORT, short).pipeline
    assert changed == folder.resolve(SHORT, start + short).pipeline != folder.resolve(SHORT).pipeline
    assert resolve(load("p.yaml", [short])).pipeline == changed


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("note=x", "write pipeline.global_vars.note or pipeline.note"),
        ("train.skip=true", "is ambiguous"),
        ("lrr=1", "did you mean 'lr'?"),
        ("trian.retries=1", "did you mean 'train'?"),
        ("seed=2", "write train.sweep.seed"),
        ("nodes=2", "write TASK.slurm_config.nodes"),
    ],
)
def test_a_short_override_with_no_single_meaning_is_refused(folder, override, expected):
    assert expected in folder.refusal(SHORT, override)


def test_resume_takes_short_overrides(folder):
    pipeline = folder.resolve(SHORT).pipeline
    assert amend(pipeline, ["train.retries=3"]).tasks[0].retries == 3
    with pytest.raises(InputError, match="resume cannot change 'lr'"):
        amend(pipeline, ["lr=1"])
