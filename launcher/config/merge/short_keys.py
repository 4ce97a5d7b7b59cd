"""What the key of a short override stands for: `lr`, or `train.slurm_config.nodes`."""

from contextlib import suppress
from functools import cached_property

from launcher.config.fields.keys import PIPELINE_KEYS, SLURM_KEYS, TASK_KEYS
from launcher.config.fields.values import NUMBERED_TASK
from launcher.config.merge.outline import entries, gather_tasks, mentions_variable
from launcher.config.mistakes import Report, nearest, unknown
from launcher.config.syntax.nodes import Node
from launcher.errors import InputError, Mistake, clip, quoted

Path = tuple[str, ...]


class ShortKeys:
    def __init__(self, root: Node, profile_variables: dict[str, Node] | None = None) -> None:
        self.root = root
        self.body = entries(entries(root).get("pipeline"))
        self.variables = [*entries(self.body.get("global_vars")), *(profile_variables or ())]

    @cached_property
    def tasks(self) -> dict[str, Node]:
        with suppress(InputError):  # the file's mistakes are reported later, when it is resolved
            if self.body:
                return entries(entries(entries(gather_tasks(self.root, Report()))["pipeline"])["tasks"])
        return {}

    def whole_path(self, path: Path) -> Path:
        """Raises `Mistake` unless `path` has exactly one meaning."""
        key, first = ".".join(path), path[0]
        meanings: list[Path] = []
        if key in self.variables or mentions_variable(self.root, key):
            meanings.append(("pipeline", "global_vars", key))
        if len(path) > 1 and first in self.tasks:
            meanings.append(("pipeline", "tasks", *path))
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
            if len(path) == 1 and first in entries(entries(task).get("sweep")):
                return f"{quoted(key)} is swept, not a global variable; write {clip(name)}.sweep.{key}"
        known = [*(self.tasks if len(path) > 1 else self.variables), "pipeline", "job_name"]
        if nearest(first, known):
            return unknown("key", first, known)
        return (
            f"unknown key {quoted(key)}: it is not a global variable, and does not start with a task's name; "
            f"write its whole path, like pipeline.global_vars.{key}"
        )
