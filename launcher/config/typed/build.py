"""Turns `_target_` and `config` into the task that the class builds."""

import dataclasses
import importlib
import re
import traceback
from functools import cache, partial
from typing import Any

from launcher.config.classes import SandboxTask, TypedTask
from launcher.config.fields.reader import Reader
from launcher.config.mistakes import AlreadyReported, unknown
from launcher.config.syntax.from_python import Converter
from launcher.config.syntax.nodes import MISSING, Node
from launcher.config.syntax.secrets import Hider
from launcher.config.syntax.variables import PLACEHOLDER
from launcher.config.typed.fill import ConfigReader
from launcher.config.typed.project_imports import ProjectImports
from launcher.errors import InputError, Mistake, clip, quoted


class TypedTasks:
    def __init__(self, reader: Reader, root: str) -> None:
        self.reader = reader
        self.root = root
        self.imports_for = cache(partial(ProjectImports, root))  # each module is imported once

    def build(self, target: str, at: Node, config: Node | None, key: str) -> Node:
        """`key` is the dotted path of the task, for messages that offer an override."""
        module, _, name = target.rpartition(".")
        if not module or not all(part.isidentifier() for part in target.split(".")):
            raise Mistake(f"{quoted(target)} is not a dotted name; write package.module.ClassName")
        mistakes = len(self.reader.report.problems)
        try:
            with self.imports_for(module).active():
                cls = self._find_class(module, name)
                task = (
                    ConfigReader(self.reader).instance(cls, config or at.holding({}), f"{key}.config").build()
                )
                if not isinstance(task, SandboxTask):
                    raise Mistake(f"{name}.build() returned a {type(task).__name__}; return a SandboxTask")
                if task._target_:
                    raise Mistake(f"{name}.build() returned another _target_; call that class's build()")
                built = Converter(self.reader.report, at).convert(task, key)
        except (Mistake, AlreadyReported):
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) and len(self.reader.report.problems) > mistakes:
                raise
            raise Mistake(f"{clip(target, 200)} failed: {_describe(error)}") from None
        self.reader.report.modules.update(self.imports_for(module).own_files())
        built.entries().pop("name", None)
        _keep_literals(config, built)
        return Hider(self.reader.report, [built]).hide(built)

    def _find_class(self, module_name: str, name: str) -> Any:
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            raise Mistake(self._no_module(error.name or module_name)) from None
        cls = vars(module).get(name)
        if cls is None:
            choices = [key for key, value in vars(module).items() if _is_typed_task(value)]
            raise Mistake(unknown("typed task", name, choices))
        if not _is_typed_task(cls):
            raise Mistake(
                f"{module_name}.{name} is not a subclass of launcher.TypedTask, so it is not called"
            )
        if not dataclasses.is_dataclass(cls):
            raise Mistake(f"{module_name}.{name} is not a dataclass; put @dataclass above it")
        return cls

    def _no_module(self, missing: str) -> str:
        import pkgutil

        parent, _, last = missing.rpartition(".")
        folders = getattr(importlib.import_module(parent), "__path__", []) if parent else [self.root]
        found = dict.fromkeys(module.name for module in pkgutil.iter_modules(folders))
        return f"cannot import {missing} from {self.root}: {unknown('module', last, found)}"


def _keep_literals(config: Node | None, built: Node) -> None:
    """What `build()` returns may use variables, but what was `!literal` in `config` stays as it is."""
    given = {str(node.value) for node in (config.texts() if config else ()) if node.verbatim}
    literals = {match[0] for text in given for match in re.finditer(PLACEHOLDER, text)} | (given & {MISSING})
    for node in built.texts() if literals else ():
        node.verbatim = any(literal in node.value for literal in literals)


def _is_typed_task(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, TypedTask) and value is not TypedTask


def _describe(error: BaseException) -> str:
    """The error and the user's own last line, in place of a traceback."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", __file__.rpartition("/")[0]))
        and "importlib" not in frame.filename
    ]
    where = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {clip(str(error), 1000)}{where}"
