"""The words after `--`, which are added to a task's `args` as they are."""

import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterator, Sequence

from launcher.config.merge.settings import FORMS
from launcher.config.mistakes import Report
from launcher.config.syntax.nodes import Effect, Node, Source
from launcher.config.syntax.secrets import Hider
from launcher.errors import Problem, clip
from launcher.model.labels import ADDED, Feeds
from launcher.model.options import options_in
from launcher.model.pipeline import Task, shell_name, word_text
from launcher.model.sweeps import axes

MARKER = "<<args>>"
FLAG = "--"
_PLACE = "the words after --"
_VARYING = re.compile(r"<<sweep\.([^<>]*)>>|\$\{?SANDBOX_SWEEP_(\w+)|\$\{?SANDBOX_VAR_(\w+)")


def with_words(root: Node, words: Sequence[str], report: Report, takers: Collection[str] = ()) -> Node:
    """`root` is an outline. `takers` are the tasks of a stored pipeline that get the words."""
    added, body = _as_item(words, report), root.entries()["pipeline"]
    marked: list[Node] = []

    def fill(args: Node) -> Node:
        items = []
        for item in args.items():
            has_marker = isinstance(item.value, str) and not item.verbatim and MARKER in item.value
            if has_marker and item.value != MARKER:
                report.add(item, f"{MARKER} stands for whole words; make it an item of its own")
            marked.extend([item] * has_marker)
            items.append(added if has_marker else item)
        return args.holding(items) if any(each in marked for each in args.items()) else args

    for path in (("defaults",), ("tasks", "*"), ("tasks", "*", "services", "*"), ("services", "*")):
        body = _changed(body, (*path, "args"), fill)
    for name in takers or _lone_script(body, report) if words and not marked else ():
        body = _changed(body, ("tasks", name), lambda task: _extended(task, body, added))  # noqa: B023
    return root.holding(root.entries() | {"pipeline": body})


def _as_item(words: Sequence[str], report: Report) -> Node:
    """A nested list, which is taken word for word. Without words it still holds the marker's place."""
    source = Source(_PLACE, layer="override")
    if words:
        source.effect, source.typed = Effect(sys.maxsize, ADDED, source), (sys.maxsize, FLAG)
    item = Hider(report).hide(
        Node([Node(str(word), source, verbatim=True) for word in words], source), "args"
    )
    source.text = shlex.join(str(each.value) for each in item.items())
    return item


def is_added(item: Node) -> bool:
    return item.source.name == _PLACE


def _changed(node: Node, path: tuple[str, ...], change: Callable[[Node], Node]) -> Node:
    """Copies only what it changes."""
    if not path:
        return change(node)
    entries = node.entries()
    names = entries if path[0] == "*" else entries.keys() & path[:1]
    new = {name: _changed(entries[name], path[1:], change) for name in names}
    return node if all(each is entries[name] for name, each in new.items()) else node.holding(entries | new)


def _form(task: Node) -> str | None:
    return next((key for key in FORMS if key in task.entries() and not task.entries()[key].is_empty), None)


def _lone_script(body: Node, report: Report) -> list[str]:
    default = _form(body.entries().get("defaults", body.holding("")))
    names = [name for name, task in body.entries("tasks").items() if (_form(task) or default) == "script"]
    if len(names) == 1:
        return names
    problem = (
        f"{len(names)} tasks have a script ({clip(', '.join(names))}); add the item {MARKER} to the args of "
        "those that take the words"
        if names
        else "no task has a `script` to take them; move the command to a script, or use a global variable"
    )
    report.add(Node("", Source(_PLACE)), problem)
    return []


def _extended(task: Node, body: Node, added: Node) -> Node:
    args = task.entries().get("args") or body.entries("defaults").get("args") or task.holding([])
    return task.holding(task.entries() | {"args": args.holding([*args.items(), added])})


def contradictions(tasks: Sequence[Task], feeds: Feeds, words: Sequence[str]) -> Iterator[Problem]:
    """A program takes the last value of an option, and a result would still be labelled with the other.

    This covers `args+=` too.
    """
    given = {option.key: option.value for option in options_in(words)}
    takers = [task for task in tasks if ADDED in feeds.of(task.name).overrides]
    if words and not takers:
        yield Problem(f"they reach no task; add the item {MARKER} to the args of one", _PLACE)
    place, before = (_PLACE, " before --") if words else ("overrides", "")
    for task in takers:
        feed, options = feeds.of(task.name), [*options_in([*map(word_text, task.args)])]
        added = {each.key for each in options_in(re.findall(r"[^\s\[\],'\"]+", feed.overrides[ADDED]))}
        last = {each.key: each for each in options if each.key in added | given.keys()}
        swept = {shell_name(name): name for name in axes(task.sweep)}
        for option in (each for each in options if each.key in last):
            name, found = option.key, _VARYING.search(_with_environment(option.value, task))
            variables = [each for at in option.places for each in feed.filled.get(f"args.{at}", ())]
            is_last = option is last[name]
            axis = (None if found else swept.get(name)) if is_last else found and (found[1] or found[2])
            if axis:
                fix = f"to change its values, write {task.name}.sweep.{axis}=[...]{before}"
                yield Problem(f"{task.name} sweeps {option.name}; {fix}", place)
            elif not is_last and (found or variables):
                variable = found[3] if found else variables[0]
                message = f"{task.name} takes {option.name} from the global variable {variable}"
                yield Problem(f"{message}; write {variable}=VALUE{before}, or set all of its args", place)
            elif option.value == given.get(name) != last[name].value:
                fix = f"move {MARKER} to the end of its args"
                yield Problem(f"{task.name} sets {option.name} again after them; {fix}", place)


def _with_environment(text: str, task: Task) -> str:
    own = task.environment
    return re.sub(r"\$\{?(\w+)", lambda found: own[found[1]].text if found[1] in own else found[0], text)
