"""An override means on `resume` and `rerun` what it means on `run`, or is refused."""

import pytest

from launcher.config.amend import History, amend_run
from launcher.errors import InputError

CLASSES = """
    from dataclasses import dataclass
    from launcher import SandboxTask, TypedTask

    @dataclass
    class Score(TypedTask):
        def build(self):
            return SandboxTask(script="s.py", args=["built"], gates=[{"metric": "built", "min": 1}])

    @dataclass
    class Serve(TypedTask):
        def build(self):
            return SandboxTask(script="s.py", args=["built"], ready={"http": "/health"})
"""
TEXT = """
    pipeline:
      defaults:
        args: [inherited]
        reqs: [fire]
        gates: [{metric: default, min: 1}]
        stall: {after: 5m, log: step}
        environment: {A: 1}
        slurm_config: {srun_args: [--x]}
      services: {llm: {_target_: classes.Serve}}
      tasks:
        marked: {script: m.py, args: [a, <<args>>, b, c], slurm_config: {srun_args: [--mpi=pmix]}}
        typed: {_target_: classes.Score, uses: [llm], gates: [{metric: own, min: 1}]}
        cleared: {inline: x, gates: [null, {metric: one, min: 1}, {metric: two, min: 1}]}
        plain: {script: p.py}
"""
GATE = "{metric: new, min: 0}"


def resumed(found, *overrides, words=()):
    return amend_run(found.pipeline, overrides, (), History(feeds=found.feeds, command="rerun"), words)


@pytest.fixture
def folder(folder):
    folder.write("classes.py", CLASSES)
    return folder


@pytest.mark.parametrize(
    "overrides",
    [
        ["marked.args.0=x"],
        ["typed.gates.0.min=5"],
        ["pipeline.tasks.1.gates.0.min=5"],
        ["defaults.gates.0.min=5"],
        [f"typed.gates=[{GATE}]", "typed.gates.0.min=5"],
        [f"typed.gates=[null, {GATE}]"],
        [f"plain.gates=[{GATE}]", "plain.gates.0.min=5"],
        [f"plain.gates+={GATE}"],
        ["plain.gates+=[]"],
        ["plain.args+=x", "plain.args+=[y]", "typed.args+=x", "llm.args+=x"],
        ["plain.reqs+=tqdm", "plain.needs+=marked"],
        ["plain.stall.after=1h", "llm.ready.timeout=1h"],
        ["plain.environment+={B: 2}"],
    ],
    ids=" ".join,
)
def test_it_means_the_same(folder, overrides):
    wanted, first = folder.resolve(TEXT, *overrides).pipeline, resumed(folder.resolve(TEXT))
    assert resumed(first, *overrides).pipeline == wanted
    for each in overrides:
        first = resumed(first, each)
    assert first.pipeline == wanted


@pytest.mark.parametrize("words", [(), ("w",)])
def test_it_is_refused(folder, words):
    first = resumed(folder.resolve(TEXT, words=words))
    for override in (
        "marked.args.1=x",
        "marked.args.2=x",
        "marked.args.-3=x",
        "marked.slurm_config.srun_args.0=--y",
        "cleared.gates.1.min=5",
        "typed.gates.0=null",
        "defaults.args.0=x",
        "defaults.gates.1.min=5",
        "plain.stall={after: 1h}",
        "llm.ready={timeout: 1h}",
        "plain.needs.0=marked",
        "plain.environment={B: 2}",
        "defaults.slurm_config={nodes: 2}",
        "pipeline.tasks.plain={inline: x}",
    ):
        with pytest.raises(InputError, match="rerun cannot"):
            resumed(first, override)


def test_words_go_where_they_would_on_run_or_are_refused(folder):
    last = TEXT.replace(", b, c]", "]")
    assert resumed(folder.resolve(last), words=["w"]).pipeline == folder.resolve(last, words=["w"]).pipeline
    in_service = folder.one_task("script: a.py, services: {s: {script: s.py, args: [<<args>>]}}")
    for text in (TEXT, in_service):
        with pytest.raises(InputError, match="not clear"):
            resumed(folder.resolve(text), words=["w"])
    with pytest.raises(InputError, match="set the whole list"):
        resumed(folder.resolve(folder.one_task("script: a.py, args: [a]"), words=["w"]), "a.args.-1=x")
