"""Python objects to nodes, so that a pipeline built in code is read just as a file is."""

import os
import re
from collections.abc import Mapping
from enum import Enum

from launcher.config.classes import SandboxPipeline, SandboxTask, SlurmConfig, TypedTask
from launcher.config.merge.includes import FILES_READ
from launcher.config.merge.outline import FILLED_IN, TASK_FILES
from launcher.config.mistakes import Report
from launcher.config.syntax.nodes import MAX_DEPTH, MAX_NODES, Node, Placed, Source
from launcher.errors import clip

_ARGUMENTS = re.compile(r"(?<!\.sweep)(^|\.)args(\.[0-9]+)?$")


def pipeline_node(pipeline: SandboxPipeline, report: Report) -> Node:
    keys = pipeline._keys()
    document = {"job_name": keys.pop("job_name", None), "pipeline": keys}
    if "include" in keys:
        document["include"] = keys.pop("include")
    loaded = pipeline._loaded_from
    root = Converter(report).convert(document, "", loaded)
    notes = (FILES_READ, FILLED_IN, TASK_FILES)
    kept = {key: node for key, node in loaded.entries().items() if key in notes} if loaded else {}
    return root.holding(root.entries() | kept) if kept else root


class Converter:
    """Nodes are placed at `place` if it is given, and otherwise named by their path."""

    def __init__(self, report: Report, place: Node | None = None, *, verbatim: bool = False) -> None:
        self.report = report
        self.place = place
        self.verbatim = verbatim
        self.count = 0

    def convert(self, value: object, path: str, loaded: Node | None = None, depth: int = 0) -> Node:
        """What is unchanged since it was `loaded` keeps its place in the file."""
        if isinstance(value, Placed):
            return Converter(self.report, value.at, verbatim=self.verbatim).convert(value.value, path)
        at = self.place or Node("", Source(clip(path, 200) or "SandboxPipeline"))
        self.count += 1
        if depth > MAX_DEPTH:
            self.report.stop(at, f"over the limit of {MAX_DEPTH} levels of nesting; does it contain itself?")
        if self.count > MAX_NODES:
            self.report.stop(at, f"over the limit of {MAX_NODES:,} nodes; split the pipeline")
        value = _simplified(value)
        before = loaded.value if loaded else None
        if isinstance(value, Mapping):
            known = before if isinstance(before, dict) else {}
            entries = {
                str(key): self.convert(child, f"{path}.{key}".lstrip("."), known.get(key), depth + 1)
                for key, child in value.items()
            }
            return self._collection(entries, at, loaded)
        if isinstance(value, list | tuple | range):
            if _ARGUMENTS.search(path) and ".config." not in path:
                value = [self._argument(item, at, is_split=path.endswith("args")) for item in value]
            earlier = dict(enumerate(before)) if isinstance(before, list) else {}
            items = [
                self.convert(item, f"{path}.{n}", earlier.get(n), depth + 1) for n, item in enumerate(value)
            ]
            return self._collection(items, at, loaded)
        if not (value is None or isinstance(value, str | int | float)):
            self.report.add(
                at, f"a {type(value).__name__} has no meaning in YAML; give text, a list or a dict"
            )
            value = None
        text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
        if loaded and before == text:
            return loaded
        return Node(text, at.source, at.line, plain=not isinstance(value, str), verbatim=self.verbatim)

    def _argument(self, item: object, at: Node, *, is_split: bool) -> object:
        if item is None:
            self.report.add(
                at, "None cannot be an argument; leave it out, with the option that it belongs to"
            )
        return [item] if is_split and isinstance(item, os.PathLike) else item

    def _collection(self, value: list[Node] | dict[str, Node], at: Node, loaded: Node | None) -> Node:
        if loaded is None:
            return Node(value, at.source, at.line)
        return (
            loaded if loaded.value == value and list(loaded.value) == list(value) else loaded.holding(value)
        )


def _simplified(value: object) -> object:
    if isinstance(value, TypedTask):
        value = value.build()
    if isinstance(value, SandboxTask | SlurmConfig):
        fields = ((name, getattr(value, name)) for name in value.__struct_fields__)
        return {name: child for name, child in fields if child is not None}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    return value
