"""`KEY=VALUE` and `KEY+=VALUE`, applied to the tree before anything in it is typed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from launcher.config.fields.keys import PIPELINE_KEYS, SERVICE_KEYS, SLURM_KEYS, TASK_KEYS
from launcher.config.fields.kinds import walk
from launcher.config.fields.values import NUMBERED_TASK
from launcher.config.merge.feeds import changes_work, effects_in, names_in
from launcher.config.merge.outline import check_top, gather_tasks
from launcher.config.mistakes import Report, nearest, unknown
from launcher.config.syntax.nodes import MAX_DEPTH, Effect, Node, Source
from launcher.config.syntax.yaml_reader import BadYaml, parse
from launcher.errors import InputError, Mistake, clip, quoted
from launcher.model.names import as_list
from launcher.model.pipeline import shell_name

_SHAPES = {
    (path.rpartition(".")[2], key.kind.shape)
    for keys in (PIPELINE_KEYS, TASK_KEYS, SERVICE_KEYS)
    for path, key in walk(keys)
}
_TEXT_KEYS = {name for name, shape in _SHAPES if shape == "text"} | {"job_name"}
_TEXT_MAPS = {name for name, shape in _SHAPES if shape == "text_map"}
_LIST_KEYS = {name for name, shape in _SHAPES if shape == "list"}
INDEX = re.compile(r"-?[0-9]{1,9}")
Path = tuple[str, ...]


class Override(NamedTuple):
    path: Path
    value: Node
    appends: bool


class _ShortKeys:
    """What the key of a short override stands for: `lr`, or `train.slurm_config.nodes`."""

    def __init__(self, root: Node, profile_variables: Iterable[str]) -> None:
        self.root = root
        self.variables = [*root.entries("pipeline", "global_vars"), *profile_variables]

    @cached_property
    def tasks(self) -> dict[str, Node]:
        with suppress(InputError):  # the file's mistakes are reported later, when it is resolved
            if self.root.entries("pipeline"):
                return gather_tasks(self.root, Report()).entries("pipeline", "tasks")
        return {}

    def whole_path(self, path: Path) -> Path:
        """Raises `Mistake` unless `path` has exactly one meaning."""
        key, first = ".".join(path), path[0]
        meanings: list[Path] = []
        if key in self.variables or _mentions_variable(self.root, key):
            meanings.append(("pipeline", "global_vars", key))
        if len(path) > 1 and first in self.tasks:
            meanings.append(("pipeline", "tasks", *path))
        if len(path) > 1 and first in self.root.entries("pipeline", "services"):
            meanings.append(("pipeline", "services", *path))
        if first in PIPELINE_KEYS or (NUMBERED_TASK.fullmatch(first) and not meanings):
            meanings.append(("pipeline", *path))
        if len(meanings) > 1:
            choices = " or ".join(clip(".".join(each), 200) for each in meanings)
            raise Mistake(f"{quoted(key)} is ambiguous; write {choices}")
        if not meanings:
            raise Mistake(self._advice(path))
        return meanings[0]

    def _advice(self, path: Path) -> str:
        key, first = clip(".".join(path)), path[0]
        if first in self.tasks:
            return f"{quoted(first)} is a task; name one of its keys, as in {key}.retries=1"
        if first in TASK_KEYS or first in SLURM_KEYS:
            key = key if first in TASK_KEYS else f"slurm_config.{key}"
            return f"this is a key of tasks; write TASK.{key} for one task, or defaults.{key}"
        for name, task in self.tasks.items():
            if len(path) == 1 and first in task.entries("sweep"):
                return f"{quoted(key)} is swept, not a global variable; write {clip(name)}.sweep.{key}"
        known = [*(self.tasks if len(path) > 1 else self.variables), "pipeline", "job_name"]
        if nearest(first, known):
            return f"{unknown('key', first, known)} An option of your script goes after --"
        return (
            f"unknown key {quoted(key)}: it is not a global variable, and does not start with a task's name; "
            f"write its whole path, like pipeline.global_vars.{key}. An option of your script goes after --"
        )


def parse_overrides(
    texts: Iterable[str], root: Node, report: Report, profile_variables: Iterable[str] = ()
) -> list[Override]:
    overrides, short_keys = [], _ShortKeys(root, profile_variables)
    for number, text in enumerate(as_list(texts)):
        source = Source(f"override {clip(text, 100)}", text.partition("=")[2], layer="override")
        source.typed = number, text.partition("=")[0]
        with report.catching(Node("", source)):
            overrides.append(_parse(text, source, report, short_keys))
    return overrides


def _parse(text: str, source: Source, report: Report, short_keys: _ShortKeys) -> Override:
    key, equals, _ = text.partition("=")
    appends = key.endswith("+")
    path = tuple(re.sub(r"\[(-?[0-9]+)\]", r".\1", key.removesuffix("+")).split("."))
    if not equals or not all(path):
        raise Mistake("an override is KEY=VALUE, such as pipeline.tasks.train.slurm_config.nodes=4")
    if len(path) > MAX_DEPTH:
        raise Mistake(f"over the limit of {MAX_DEPTH} levels of nesting; flatten it")
    if path[0] != "pipeline" and path != ("job_name",):
        path = short_keys.whole_path(path)
    if path[:2] == ("pipeline", "global_vars") and len(path) > 3:
        path = (*path[:2], ".".join(path[2:]))
    return Override(path, _value(path, source, report), appends)


def _value(path: Path, source: Source, report: Report) -> Node:
    as_text = Node(source.text, source, plain=True)
    if not source.text.startswith(("[", "{")):
        return as_text
    names = [part for part in path if not INDEX.fullmatch(part)]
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


def outline_with(
    root: Node, overrides: list[Override], report: Report, profile_variables: Iterable[str] = ()
) -> Node:
    check_top(root, report)
    # Those that decide the list of tasks come first, so that the others can find a task by name.
    for override in (each for each in overrides if _replaces_tasks(each.path)):
        root = _apply(root, override, report)
    declared = {*root.entries("pipeline", "global_vars"), *profile_variables}
    for override in (each for each in overrides if _sets_variables(each.path)):
        root = _apply(root, override, report)
    as_written, root = root, gather_tasks(root, report)
    for number, override in enumerate(overrides):
        is_applied = _replaces_tasks(override.path) or _sets_variables(override.path)
        if not is_applied and (aimed := aim(override, root, report)):
            _note_effect(aimed, number, root)
            root = _apply(root, aimed, report)
    _check_new_variables(root.holding([as_written, root]), declared, overrides, report)
    return root


def _note_effect(override: Override, number: int, root: Node) -> None:
    """Records, on its source, what an override of a task or of `defaults` is about to replace."""
    body, path, value = root.entries("pipeline"), override.path, override.value
    if path[1:2] not in (("tasks",), ("defaults",), ("services",)):
        return
    task, rest = (path[2], path[3:]) if path[1] == "tasks" else ("", path[2:])
    own, defaults = root.entries("pipeline", "tasks").get(task), body.get("defaults")
    if path[1] == "services":  # like `defaults`, it reaches several tasks: those that use the service
        rest, defaults = path[1:], root.entries()["pipeline"]

    def there(key: Path) -> list[Node]:
        return _nodes_at(own, key) or _nodes_at(defaults, key)

    replaced = [node for name in value.entries() for node in there((*rest, name))]
    if not override.appends:
        replaced += _nodes_at(own if task else defaults, rest) if value.entries() else there(rest)
        if rest[:1] in (("args",), ("inline",), ("script",)):
            replaced += there(("config",))  # which of these a typed task makes of it is not known
    source, declared = value.source, root.entries("pipeline", "global_vars")
    effect = source.effect = source.effect or Effect(number, ".".join(rest) + "+" * override.appends, source)
    gone = {name for node in replaced if changes_work(effect.key) for name in names_in(node, declared)}
    gone.update(*(each.displaced.get(task, ()) for node in replaced for each in effects_in(node)))
    effect.displaced[task] = gone - names_in(value, declared)
    if rest[:1] == ("sweep",):
        had = {name for node in there(("sweep",)) for point in node.items() for name in point.entries()}
        given = rest[1:2] or {name: None for point in value.items() for name in point.entries()}
        effect.added_axes[task] = [name for name in given if name not in had]


def _nodes_at(node: Node | None, path: Path) -> list[Node]:
    if node is None or not path:
        return [node] if node else []
    step, items = path[0], node.items()
    if isinstance(node.value, dict):
        return _nodes_at(node.value.get(step), path[1:])
    if INDEX.fullmatch(step):
        return _nodes_at(items[int(step)], path[1:]) if -len(items) <= int(step) < len(items) else []
    # `environment` may be a list of mappings.
    return [found for item in items if item is not node for found in _nodes_at(item, path)]


def _sets_variables(path: Path) -> bool:
    return path[:2] == ("pipeline", "global_vars")


def _replaces_tasks(path: Path) -> bool:
    if path[0] != "pipeline" or len(path) == 1:
        return path[0] == "pipeline"
    return path[1] == "task_configs" or path[1:] == ("tasks",)


def aim(override: Override, root: Node, report: Report) -> Override | None:
    """The same override, with its task named as `pipeline.tasks.<name>`."""
    path = override.path
    if path[0] != "pipeline" or _replaces_tasks(path):
        return override
    tasks = root.entries("pipeline", "tasks")
    if NUMBERED_TASK.fullmatch(path[1]):
        path = ("pipeline", "tasks", *path[1:])
    elif path[1] not in PIPELINE_KEYS and (path[1] in tasks or path[1] in TASK_KEYS):
        place = "tasks" if path[1] in tasks else "defaults"
        report.add(override.value, f"unknown key; write pipeline.{place}.{clip('.'.join(path[1:]))}")
        return None
    services = root.entries("pipeline", "services")
    if path[1] == "services" and len(path) > 3 and path[2] not in services:
        report.add(override.value, unknown("service", path[2], services))
        return None
    if path[1] != "tasks":
        return override
    name = path[2]
    if name not in tasks and re.fullmatch(r"[0-9]{1,9}", name) and int(name) < len(tasks):
        name = list(tasks)[int(name)]
    if name not in tasks and not (len(path) == 3 and isinstance(override.value.value, dict)):
        report.add(override.value, unknown("task", name, tasks))
        return None
    return override._replace(path=("pipeline", "tasks", name, *path[3:]))


def _mentions_variable(root: Node, name: str) -> bool:
    spelled = re.compile(
        rf"<<global_vars\.{re.escape(name)}>>|SANDBOX_VAR_{shell_name(name)}(?![A-Za-z0-9_])"
    )
    return any(spelled.search(str(node.value)) for node in root.texts())


def _check_new_variables(root: Node, declared: set[str], overrides: list[Override], report: Report) -> None:
    """Setting a variable that nothing declares or mentions is a typo."""
    for override in overrides:
        if _sets_variables(override.path) and len(override.path) == 3:
            name = override.path[2]
            if name not in declared and not _mentions_variable(root, name):
                hint = "" if nearest(name, declared) else " (a new one must be declared under global_vars)"
                report.add(override.value, unknown("global variable", name, sorted(declared)) + hint)


def _apply(root: Node, override: Override, report: Report) -> Node:
    """Copies what it changes, since anchors share their nodes."""
    with report.catching(override.value):
        return _edit(root, override.path, "", override)
    return root


def _edit(node: Node | None, path: Path, name: str, override: Override) -> Node:
    """`node`, which is at the key `name`, with the override applied at `path` below it."""
    is_absent = node is None
    if node is not None and node.is_empty:
        node = None
    if not path:
        if not override.appends:
            return override.value
        return _appended(node, override.value, name) if node else replace(override.value, adds=is_absent)
    step, rest = path[0], path[1:]
    if node is None:
        node = override.value.holding([] if name in _LIST_KEYS and INDEX.fullmatch(step) else {})
        node.adds = is_absent
    if isinstance(node.value, dict):
        return node.holding(node.value | {step: _edit(node.value.get(step), rest, step, override)})
    if isinstance(node.value, str):
        raise Mistake(f"{clip(name)} is text, so it has no {quoted(step)}; set {clip(name)} as a whole")
    items = list(node.value)
    if INDEX.fullmatch(step):
        index = int(step)
        if node.adds:
            raise Mistake(f"no {clip(name)} are written here to pick from; set the whole list, with =[...]")
        if not -len(items) <= index < len(items):
            raise Mistake(f"{clip(name)} has {len(items)} items, counted from 0; add one with {clip(name)}+=")
        items[index] = _edit(items[index], rest, step, override)
    elif name == "environment":
        holders = [n for n, item in enumerate(items) if step in item.entries()]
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
    items = before + (added.value if isinstance(added.value, list) else [added])
    return replace(added.holding(items), adds=node.adds)
