"""A pipeline file as objects that Python code can read and change."""

import os
from collections.abc import Iterable
from typing import Any

from launcher.config.classes import SandboxPipeline, SandboxTask, SlurmConfig
from launcher.config.fields.keys import PIPELINE_KEYS, SERVICE_KEYS, SLURM_KEYS, TASK_KEYS
from launcher.config.fields.kinds import Kind, Table
from launcher.config.merge.outline import open_document
from launcher.config.merge.pipeline import Options, Resolver
from launcher.config.mistakes import Report
from launcher.config.profiles import Profile, variables_of_any_profile
from launcher.config.resolve import overridden
from launcher.config.syntax.nodes import Node, guess_scalar
from launcher.errors import Mistake
from launcher.model.pipeline import Cluster
from launcher.model.units import parse_boolean, parse_integer


def load(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> SandboxPipeline:
    """Read and check a file. Values stay as they were written, `<<global_vars.x>>` included."""
    report = Report()
    # The cluster is chosen later, and `submit` checks again with that profile's variables alone.
    profile = Profile(Cluster(), global_vars=variables_of_any_profile())
    root = overridden(open_document(path, report), overrides, profile, report)
    Resolver(root, profile, Options(profile_is_known=False), report).resolve()
    top = root.entries()
    pipeline = SandboxPipeline(job_name=_texts(top["job_name"]), **_keywords(top["pipeline"], PIPELINE_KEYS))
    pipeline._loaded_from = root
    return pipeline


def _keywords(node: Node, keys: Table) -> dict[str, Any]:
    return {name: _authored(name, keys[name].kind, child) for name, child in node.entries().items()}


def _task(node: Node) -> SandboxTask:
    return SandboxTask(**_keywords(node, TASK_KEYS | SERVICE_KEYS))


def _authored(key: str, kind: Kind, node: Node) -> Any:
    if key == "slurm_config":
        return SlurmConfig(**_keywords(node, SLURM_KEYS))
    if key == "defaults":
        return _task(node)
    if key == "tasks" or (key == "services" and not node.is_empty):
        return {
            name: "" if key == "services" and child.is_empty else _task(child)
            for name, child in node.entries().items()
        }
    if kind.keys and kind.gather:
        return _keywords(node, kind.keys)
    if kind.shape == "text_map":
        if isinstance(node.value, list):  # flattened in place, so that each variable keeps its line
            node.value = {name: child for group in node.value for name, child in group.entries().items()}
        return {name: _texts(child) for name, child in node.entries().items()}
    if node.is_empty:
        return ""
    if key != "code" and (kind.keys or kind.shape == "data"):
        return _texts(node, guess=True)
    if kind.shape in ("integer", "boolean") and isinstance(node.value, str):
        try:
            return parse_integer(node.value) if kind.shape == "integer" else parse_boolean(node.value)
        except Mistake:  # a placeholder
            pass
    return _texts(node)


def _texts(node: Node, *, guess: bool = False) -> Any:
    """With `guess`, numbers and booleans are typed where that loses nothing of their spelling."""
    if isinstance(node.value, dict):
        return {name: _texts(child, guess=guess) for name, child in node.value.items()}
    if isinstance(node.value, list):
        return [_texts(child, guess=guess) for child in node.value]
    if (
        guess
        and node.plain
        and str(typed := guess_scalar(node.value)).lower() == node.value
        and typed is not None
    ):
        return typed
    return node.value
