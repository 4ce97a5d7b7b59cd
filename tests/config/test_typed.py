import json
import sys
import textwrap

import pytest

from launcher.config.typed import project_imports

HEAD = """\
from __future__ import annotations
import enum, json, pathlib, typing
from dataclasses import asdict, dataclass, field
from launcher.config.classes import SandboxTask, SlurmConfig, TypedTask
"""
TRAIN = """
class Size(enum.Enum):
    SMALL = "small"

@dataclass
class Optimizer:
    lr: float

@dataclass
class Train(TypedTask):
    model: str
    steps: int = 1
    fast: bool = False
    mode: typing.Literal["a", "b"] = "a"
    size: Size | None = None
    data: pathlib.Path | None = None
    batch: int | str = "auto"
    tags: list[str] = field(default_factory=list)
    pair: tuple[int, str] | None = None
    more: dict[str, typing.Any] = field(default_factory=dict)
    optimizer: Optimizer | None = None

    def build(self):
        print("building")
        return SandboxTask(
            script="train.py",
            args=[[json.dumps(asdict(self), default=repr)]],
            environment={"A": "built", "B": "built"},
            slurm_config=SlurmConfig(nodes=2, time="5m"),
        )
"""


def module(folder, name, body):
    folder.write(name, HEAD + textwrap.dedent(body))


def echoing(text):
    return (
        f"@dataclass\nclass T(TypedTask):\n    def build(self):\n        return SandboxTask(inline={text})\n"
    )


def test_config_is_typed_by_its_fields(folder, capsys):
    module(folder, "jobs/train.py", TRAIN)
    task = folder.task(
        """_target_: jobs.train.Train, config: {model: 1.10, steps: 007, fast: yes, mode: b,
        size: small, data: d, batch: 8, tags: [no, 1e3], pair: [1, 2],
        more: {a: 1, b: "1", c: [007, true]}, optimizer: {lr: 1e-4}}""",
        "pipeline.tasks.a.config.tags+=x",
    )
    assert json.loads(task.args[0][0]) == {
        "model": "1.10",
        "steps": 7,
        "fast": True,
        "mode": "b",
        "size": "<Size.SMALL: 'small'>",
        "data": "PosixPath('d')",
        "batch": 8,
        "tags": ["no", "1e3", "x"],
        "pair": [1, "2"],
        "more": {"a": 1, "b": "1", "c": ["007", True]},
        "optimizer": {"lr": 0.0001},
    }
    assert capsys.readouterr().out == ""
    assert not list(folder.path.rglob("__pycache__"))


def test_the_task_merges_over_what_is_built_and_that_over_defaults(folder):
    module(folder, "train.py", TRAIN)
    text = """
        pipeline:
          defaults: {config: {model: m, steps: 3}, slurm_config: {nodes: 9, qos: high}}
          task_0: {_target_: train.Train, environment: {B: own}, slurm_config: {time: 1}}
    """
    task = folder.tasks(text, "pipeline.task_0.config.model=[draft] one")["task_0"]
    config = json.loads(task.args[0][0])
    assert (config["model"], config["steps"]) == ("[draft] one", 3)
    assert [value.text for value in task.environment.values()] == ["built", "own"]
    assert (task.resources.nodes, task.resources.qos, task.resources.time_seconds) == (2, "high", 60)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("", "override it with pipeline.tasks.a.config.model=VALUE"),
        ("model: '???'", "needs a value for 'model'"),
        ("modle: m", "did you mean 'model'?"),
        ("model: m, steps: 1.5", "config.steps: expected a whole number"),
        ("model: m, mode: c", "choose from a, b"),
        ("model: m, tags: x", "expected a list"),
        ("model: m, pair: [1]", "a list of 2 items"),
        ("model: m, optimizer: {lr: x}", "config.optimizer.lr: expected a finite number"),
    ],
)
def test_bad_config(folder, config, expected):
    module(folder, "train.py", TRAIN)
    assert expected in folder.task_refusal(f"_target_: train.Train, config: {{{config}}}")


@pytest.mark.parametrize(
    ("body", "target", "expected"),
    [
        ("", "T", "not a dotted name"),
        ("", "mien.T", "did you mean 'mine'?"),
        (echoing("'x'"), "mine.Other", "choose from T"),
        ("def T():\n    open('called', 'w')", "mine.T", "not a subclass of launcher.TypedTask"),
        ("class T(TypedTask): pass", "mine.T", "put @dataclass above it"),
        ("@dataclass\nclass T(TypedTask): pass", "mine.T", "must define build()"),
        ("import not_installed_here", "mine.T", "mine.py:5)"),
        ("raise SystemExit(3)", "mine.T", "SystemExit: 3"),
        ("def broken(:", "mine.T", "SyntaxError"),
        (echoing("1 / 0"), "mine.T", "ZeroDivisionError"),
        (echoing("None"), "mine.T", "what mine.T builds has nothing to run"),
    ],
)
def test_bad_target(folder, body, target, expected):
    module(folder, "mine.py", body)
    assert expected in folder.task_refusal(f"_target_: {target}")
    assert not (folder.path / "called").exists()


@pytest.mark.parametrize("text", ["???", "<<global_vars.x>>"])
def test_a_literal_in_config_reaches_the_task_as_it_is(folder, text):
    body = """
        @dataclass
        class T(TypedTask):
            prompt: str

            def build(self):
                return SandboxTask(script="x", args=[[self.prompt]], environment={"A": self.prompt})
    """
    module(folder, "mine.py", body)
    task = folder.task(f"_target_: mine.T, config: {{prompt: !literal '{text}'}}")
    assert (task.args, task.environment["A"].text) == (((text,),), text)


def test_two_projects_do_not_mix(folder):
    path = sys.path[:]
    for name in ("one", "two"):
        folder.write(f"{name}/helper.py", f"WORD = '{name}'")
        module(folder, f"{name}/mine.py", "import helper\n" + echoing("helper.WORD"))
        assert folder.task("_target_: mine.T", f"pipeline.code.root={name}").inline == name
    assert sys.path == path
    assert not {"helper", "mine"} & sys.modules.keys()


def test_common_falls_back_to_the_bundled_one_module_by_module(folder, monkeypatch):
    monkeypatch.setattr(project_imports, "common_dir", lambda: folder.path / "bundled")
    for root, names in (("bundled", ("both", "rest")), ("common", ("both",))):
        folder.write(f"{root}/__init__.py", "")
        folder.write(f"{root}/kit/__init__.py", "")
        for name in names:
            module(folder, f"{root}/kit/{name}.py", echoing(repr(root)))
    tasks = folder.tasks("pipeline: {tasks: [{_target_: common.kit.both.T}, {_target_: common.kit.rest.T}]}")
    assert [task.inline for task in tasks.values()] == ["common", "bundled"]


def test_an_unrelated_common_is_not_run(folder):
    folder.write("common/__init__.py", "import not_installed_here")
    module(folder, "mine.py", echoing("'ok'"))
    assert folder.task("_target_: mine.T").inline == "ok"
