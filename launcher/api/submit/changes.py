"""What differs, for a task that goes on from its files, between the settings that made them and today's."""

from collections.abc import Iterator

from launcher.api.submit.readers import Readers
from launcher.errors import clip
from launcher.model.options import options_in
from launcher.model.pipeline import Pipeline, Program, word_text
from launcher.model.secrets import MARK, hidden
from launcher.plan.work.counted import counted_settings


def former_settings(old: Pipeline, new: Pipeline, readers: Readers) -> dict[str, str]:
    """By each task whose work has changed, what it had, such as `lr=0.1` or `another inline`."""
    before = {task.name: task for task in old.running}
    variables = {
        name: value
        for name, value in old.global_vars.items()
        if new.global_vars.get(name) != value and MARK not in value
    }
    found = {}
    for task in (each for each in new.tasks if each.name in before and not each.skip):
        former = before[task.name]
        values = {name: value for name, value in variables.items() if readers.uses(task.name, name)}
        keys = ["sweep"] * (task.sweep != former.sweep)
        keys += ["services"] * (len(task.services) != len(former.services))
        for one, other in zip((former, *former.services), (task, *task.services), strict=False):
            then, now = counted_settings(one), counted_settings(other)
            keys += [key for key in then | now if then.get(key) != now.get(key)]
            values |= dict(sorted({*_values(one)} - {*_values(other)}))
        if text := " ".join(f"{name}={value}" for name, value in values.items()) or ", ".join(keys):
            found[task.name] = clip(hidden(text if values else f"another {text}"), 200)
    return found


def _values(program: Program) -> Iterator[tuple[str, str]]:
    yield from ((each.name, each.value) for each in options_in([*map(word_text, program.args)]))
    yield from ((name, each.text) for name, each in program.environment.items() if each.kind == "lit")
