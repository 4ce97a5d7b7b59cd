"""Any text survives, what resolves loads back equal, and no input ends in a traceback."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from launcher.config.amend import amend
from launcher.config.classes import SandboxPipeline, SandboxTask
from launcher.config.fields import keys
from launcher.config.fields.dump import describe_task, to_yaml
from launcher.config.load import load
from launcher.config.resolve import resolve, resolve_file
from launcher.errors import InputError
from launcher.model.pipeline import EnvValue

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
TRAPS = [
    *"'\"\\$ \n\t\r#:,{}[]!&*%@=-\x85\u2028\ufeff\x1b",
    "???",
    "null",
    "true",
    "lit:",
    "host:A",
    "$A",
    "${A:-b}",
    "---",
]
characters = st.characters(exclude_characters="\0", exclude_categories=["Cs"])


def texts(*more):
    return st.lists(st.sampled_from([*TRAPS, *more]) | characters, max_size=6).map("".join)


def assert_loads_back(folder, pipeline):
    path = folder.write("stored.yaml", to_yaml(pipeline).encode())
    assert resolve_file(path).pipeline == pipeline
    assert resolve(load(path)).pipeline == pipeline
    assert amend(pipeline, []) == pipeline
    assert json.loads(json.dumps(describe_task(pipeline.tasks[0])))["name"] == pipeline.tasks[0].name


@seeded
@given(texts("<<global_vars.v>>", "${oc.env:HOME}").filter(bool))
def test_any_text_survives_as_an_argument_a_value_and_a_name(folder, monkeypatch, text):
    monkeypatch.setenv("ANY_TEXT", text)
    same = "<<global_vars.v>>"
    task = SandboxTask(
        script="x",
        args=[[same], f"--a={same} ${{B:-{same}}}"],
        reqs=[[same]],
        environment={"A": same},
        sweep={"s": [same]},
        gates=[{"metric": [same], "file": same, "min": 1e-30}],
    )
    authored = SandboxPipeline(
        job_name=same, note=same, global_vars={"v": "${oc.env:ANY_TEXT}"}, tasks=[task]
    )
    pipeline = resolve(authored).pipeline
    (resolved,) = pipeline.tasks
    assert (pipeline.job_name, pipeline.note, pipeline.global_vars) == (text, text, {"v": text})
    assert (resolved.args[:2], resolved.args[2][0].default) == (((text,), (f"--a={text}",)), text)
    assert (resolved.environment["A"], resolved.reqs) == (EnvValue("lit", text), (text,))
    assert_loads_back(folder, pipeline)


@seeded
@given(texts("echo", "\n", "\n  "))
def test_any_inline_and_any_name_of_a_variable_survive(folder, text):
    authored = SandboxPipeline(global_vars={f"v{text}": "1"}, tasks=[SandboxTask(inline=f"{text}x{text}")])
    pipeline = resolve(authored).pipeline
    assert (pipeline.tasks[0].inline, list(pipeline.global_vars)) == (f"{text}x{text}", [f"v{text}"])
    assert_loads_back(folder, pipeline)


RICH = """\
job_name: rich
pipeline:
  global_vars: {m: small}
  assets: [Q/x]
  code: {include: ["*.bin"], max_size: 3G, extra: {vendor/x: /opt/x}}
  defaults:
    environment: [{K: "host:KEY"}]
    slurm_config: &base {_factory_: slurm_factory, srun_args: [--mpi=pmix, -l]}
  tasks:
    a:
      script: a.py
      args: ["--m <<global_vars.m>> $HOME", [a b]]
      reqs: x<5 y
      sweep: {s: [1, 2]}
      gates: [{metric: [r, acc], min: 0.5}]
      services:
        llm: {inline: serve <<sweep.s>>, ready: {command: probe}, slurm_config: {container: null}}
    b:
      inline: |
        echo b
      continuations: 2
      sandbox: {network: none}
      slurm_config:
        <<: *base
        array: 1,4-6%2
        signal: USR1@30
        container_mounts: [{source: "/a:b", target: /c}, "~/d:/e:ro"]
        additional_parameters: {comment: "true", no-kill: true}
"""
KEYS = sorted(
    {*keys.TASK_KEYS, *keys.SERVICE_KEYS, *keys.SLURM_KEYS, *keys.PIPELINE_KEYS, "name", "0", "a", "llm"}
)
PLACES = ["", ".defaults", ".code", ".tasks.a", ".tasks.b", ".tasks.b.slurm_config", ".tasks.a.services.llm"]
VALUES = [
    "",
    "0",
    "2",
    "x",
    "true",
    "null",
    "???",
    "[]",
    "{}",
    "[x]",
    "[[x]]",
    "[{a: b}]",
    "{a: [1]}",
    "{inline: x}",
    "[",
]
overrides = st.builds(
    lambda place, path, sign, value: f"pipeline{place}.{'.'.join(path)}{sign}{value}",
    st.sampled_from(PLACES),
    st.lists(st.sampled_from(KEYS), min_size=1, max_size=2),
    st.sampled_from(["=", "+="]),
    st.sampled_from(VALUES) | texts(),
)
edits = st.tuples(
    st.integers(0, len(RICH)), st.integers(0, 12), st.sampled_from(VALUES) | texts("*base", "\0")
)


def assert_resolves_or_is_refused(folder, text, overrides=()):
    try:
        pipeline = folder.resolve(text.encode(), *overrides).pipeline
    except InputError as error:
        assert error.problems
        assert all(problem.place and problem.message for problem in error.problems)
    else:
        assert resolve(load("p.yaml", overrides)).pipeline == pipeline
        assert_loads_back(folder, pipeline)


def test_keys_that_affect_each_other_load_back(folder):
    assert_loads_back(folder, folder.resolve(RICH).pipeline)


@seeded
@given(overrides | texts("pipeline.", "="))
def test_fuzzed_overrides(folder, override):
    assert_resolves_or_is_refused(folder, RICH, [override])


@seeded
@given(edits)
def test_fuzzed_files(folder, edit):
    start, length, inserted = edit
    assert_resolves_or_is_refused(folder, RICH[:start] + inserted + RICH[start + length :])
