"""Calls to the agent's functions on a target. Over ssh their source is sent along, so it needs no files."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from launcher.agent import wire

P = ParamSpec("P")
T = TypeVar("T")
PACKAGE = Path(wire.__file__).parents[1]
IMPORT = re.compile(r"^\s*from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# Reads a line of JSON with the source of each module, and hands the rest of its input to login/serve.py.
BOOTSTRAP = """
import sys
sys.path[:] = filter(None, sys.path)  # no file in the home folder may stand in for a module
import json
from importlib.machinery import ModuleSpec
sources = json.loads(sys.stdin.buffer.readline().decode())
class Sent:
    def find_spec(self, name, *_):
        return ModuleSpec(name, self, is_package=True) if name in sources else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        if sources[module.__name__]:
            module.__spec__.submodule_search_locations = None
            module.__package__ = module.__name__.rpartition(".")[0]
            exec(compile(sources[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Sent())
from agent.login.serve import serve
serve(sys.stdin.buffer.read())
"""


class Question(Generic[T]):
    """A function of `launcher.agent` with its arguments. `Transport.settle` fills in `answer`.

    The arguments appear in no process's command line, so they may be secrets.
    """

    answer: T

    def __init__(self, function: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> None:
        assert not keywords
        self.function: Callable[..., T] = function
        self.arguments: Sequence[Any] = arguments


def request_for(questions: Sequence[Question[Any]]) -> bytes:
    """The input of `BOOTSTRAP`."""
    modules = [each.function.__module__.removeprefix("launcher.") for each in questions]
    sources: dict[str, str] = {}
    for module in {"agent.login.serve", *modules}:
        _add_source(module, sources)
    calls = [
        (module, each.function.__name__, each.arguments)
        for module, each in zip(modules, questions, strict=True)
    ]
    return json.dumps(sources).encode() + b"\n" + os.fsencode(wire.dumps(calls))


def _add_source(module: str, sources: dict[str, str]) -> None:
    """With all that it imports. A package has no source."""
    path = PACKAGE.joinpath(*module.split("."))
    if not module or module in sources or not (path.is_dir() or path.with_suffix(".py").exists()):
        return
    sources[module] = "" if path.is_dir() else path.with_suffix(".py").read_text(encoding="utf-8")
    _add_source(module.rpartition(".")[0], sources)
    for dots, name, members in IMPORT.findall(sources[module]):
        imported = ".".join(filter(None, [*module.split(".")[: -len(dots)], name]))
        for each in (imported, *(f"{imported}.{member}" for member in re.findall(r"\w+", members))):
            _add_source(each, sources)
