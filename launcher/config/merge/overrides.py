"""`KEY=VALUE` and `KEY+=VALUE`, applied to the tree before anything in it is typed."""

import re
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

from launcher.config.fields.keys import PIPELINE_KEYS, SERVICE_KEYS, TASK_KEYS
from launcher.config.fields.kinds import walk
from launcher.config.mistakes import Report
from launcher.config.syntax.nodes import MAX_DEPTH, Node, Source
from launcher.config.syntax.yaml_reader import BadYaml, parse
from launcher.errors import Mistake, clip, quoted

_SHAPES = {
    (path.rpartition(".")[2], key.kind.shape)
    for keys in (PIPELINE_KEYS, TASK_KEYS, SERVICE_KEYS)
    for path, key in walk(keys)
}
_TEXT_KEYS = {name for name, shape in _SHAPES if shape == "text"} | {"job_name"}
_TEXT_MAPS = {name for name, shape in _SHAPES if shape == "text_map"}
_LIST_KEYS = {name for name, shape in _SHAPES if shape == "list"}
_INDEX = re.compile(r"-?[0-9]{1,9}")


class Override(NamedTuple):
    path: tuple[str, ...]
    value: Node
    appends: bool


Lengthen = Callable[[tuple[str, ...]], tuple[str, ...]]


def parse_overrides(texts: Iterable[str], report: Report, lengthen: Lengthen) -> list[Override]:
    """`lengthen` gives the whole path of a short key."""
    overrides = []
    for text in [texts] if isinstance(texts, str) else texts:
        source = Source(f"override {clip(text, 100)}", text.partition("=")[2], layer="override")
        try:
            overrides.append(_parse(text, source, report, lengthen))
        except Mistake as mistake:
            report.add(Node("", source), mistake)
    return overrides


def _parse(text: str, source: Source, report: Report, lengthen: Lengthen) -> Override:
    key, equals, _ = text.partition("=")
    appends = key.endswith("+")
    path = tuple(re.sub(r"\[(-?[0-9]+)\]", r".\1", key.removesuffix("+")).split("."))
    if not equals or not all(path):
        raise Mistake("an override is KEY=VALUE, such as pipeline.tasks.train.slurm_config.nodes=4")
    if len(path) > MAX_DEPTH:
        raise Mistake(f"over the limit of {MAX_DEPTH} levels of nesting; flatten it")
    if path[0] != "pipeline" and path != ("job_name",):
        path = lengthen(path)
    if path[:2] == ("pipeline", "global_vars") and len(path) > 3:
        path = (*path[:2], ".".join(path[2:]))
    return Override(path, _value(path, appends, source, report), appends)


def _value(path: tuple[str, ...], appends: bool, source: Source, report: Report) -> Node:
    as_text = Node(source.text, source, plain=True)
    if not source.text.startswith(("[", "{")):
        return as_text
    names = [part for part in path if not _INDEX.fullmatch(part)]
    parent = names[-2] if len(names) > 1 else ""
    steps = pairwise(path[:-1])
    in_config = any(step == "config" and before not in ("tasks", "services") for before, step in steps)
    chosen_by_user = parent in ("tasks", "services", "sweep")
    if not in_config and (parent in _TEXT_MAPS or (names[-1] in _TEXT_KEYS and not chosen_by_user)):
        return as_text
    try:
        return parse(source, report)
    except BadYaml as error:
        if in_config or (names[-1] == "args" and path[-1] != "args"):
            return as_text
        raise Mistake(f"a value that starts with [ or {{ is read as YAML: {error}") from None


def apply_override(root: Node, override: Override, report: Report) -> Node:
    """Copies what it changes, since anchors share their nodes."""
    try:
        return _edit(root, override.path, "", override)
    except Mistake as mistake:
        report.add(override.value, mistake)
        return root


def _edit(node: Node | None, path: tuple[str, ...], name: str, override: Override) -> Node:
    """`node`, which is at the key `name`, with the override applied at `path` below it."""
    if node is not None and node.is_empty:
        node = None
    if not path:
        return _appended(node, override.value, name) if override.appends and node else override.value
    step, rest = path[0], path[1:]
    if node is None:
        node = override.value.holding([] if name in _LIST_KEYS and _INDEX.fullmatch(step) else {})
    if isinstance(node.value, dict):
        return node.holding(node.value | {step: _edit(node.value.get(step), rest, step, override)})
    if isinstance(node.value, str):
        raise Mistake(f"{clip(name)} is text, so it has no {quoted(step)}; set {clip(name)} as a whole")
    items = list(node.value)
    if _INDEX.fullmatch(step):
        index = int(step)
        if not -len(items) <= index < len(items):
            raise Mistake(f"{clip(name)} has {len(items)} items, counted from 0; add one with {clip(name)}+=")
        items[index] = _edit(items[index], rest, step, override)
    elif name == "environment":
        holders = [n for n, item in enumerate(items) if isinstance(item.value, dict) and step in item.value]
        if holders:
            items[holders[-1]] = _edit(items[holders[-1]], path, name, override)
        else:
            items.append(_edit(None, path, name, override))
    else:
        raise Mistake(f"{clip(name)} is a list; pick an item by its number, as in {clip(name)}.0")
    return node.holding(items)


def _appended(node: Node, added: Node, name: str) -> Node:
    if isinstance(node.value, dict) and isinstance(added.value, dict) and name not in _LIST_KEYS:
        return node.holding(node.value | added.value)
    if not isinstance(node.value, list) and name not in _LIST_KEYS and name != "environment":
        raise Mistake(f"+= adds to a list or a mapping, and {clip(name)} is {node.shape}; use =")
    before = node.value if isinstance(node.value, list) else [node]
    return added.holding(before + (added.value if isinstance(added.value, list) else [added]))
