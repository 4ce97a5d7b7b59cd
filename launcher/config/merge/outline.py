"""Brings a document into one shape, `job_name` and `pipeline.tasks` by name."""

import os
from collections.abc import Iterable
from functools import cache, partial

from launcher.config.fields.keys import PIPELINE_KEYS
from launcher.config.fields.reader import Reader
from launcher.config.fields.values import NUMBERED_TASK
from launcher.config.merge.includes import with_includes
from launcher.config.mistakes import Report, nearest, unknown
from launcher.config.syntax.nodes import Node
from launcher.config.syntax.variables import Variables
from launcher.config.syntax.yaml_reader import read_document
from launcher.errors import InputError, quoted

MAX_TASKS = 10_000
# At the top of a file that the launcher wrote: the variables whose values are in its texts.
FILLED_IN = "x-filled-in"
TASK_FILES = ".task files"  # in an outlined document: what `task_configs` was
_OTHER_TOOLS = {
    "a file of cluster profiles (pick one with --cluster)": {"clusters"},
    "a Kubernetes manifest": {"apiVersion", "kind"},
    "a GitHub Actions workflow": {"on", "jobs"},
    "a Docker Compose file": {"services"},
    "a GitLab CI or DVC file": {"stages"},
    "a conda environment": {"dependencies"},
    "a pre-commit configuration": {"repos"},
    "a SkyPilot task": {"resources", "run"},
    "a NeMo Evaluator configuration": {"execution", "evaluation"},
    "an Accelerate configuration": {"distributed_type"},
    "an lm-eval task": {"task", "dataset_path"},
    "a Hydra configuration": {"defaults"},
}
_START = "a pipeline file has `pipeline:` with `tasks:` under it (`launcher init` writes one)"


def open_document(path: str | os.PathLike[str], report: Report) -> Node:
    """The file's tree, with what it includes. A missing `job_name` is the file's name."""
    root = read_document(os.fspath(path), report)
    if root is None:
        raise InputError(report.in_order())
    root = with_includes(root, report)
    variables = root.entries("pipeline", "global_vars")
    if variables and FILLED_IN not in root.entries() and _is_of_a_run(os.path.abspath(path)):
        root = root.holding(
            root.entries() | {FILLED_IN: root.holding(variables)}
        )  # an older run's: any may be
    if isinstance(root.value, dict) and ("job_name" not in root.value or root.value["job_name"].is_empty):
        stem = os.path.splitext(os.path.basename(path))[0].encode(errors="replace").decode()
        return root.holding(root.value | {"job_name": Node(stem, root.source, verbatim=True)})
    return root


def _is_of_a_run(path: str) -> bool:
    folder, name = os.path.split(path)
    marks = (f"{folder}/submissions/1/pipeline.json", f"{folder}/../1/pipeline.json")
    return name == "pipeline.yaml" and any(map(os.path.exists, marks))


def outline(root: Node, report: Report) -> Node:
    check_top(root, report)
    return gather_tasks(root, report)


def check_top(root: Node, report: Report) -> None:
    if not isinstance(root.value, dict):
        report.stop(root, f"the file {'is empty' if root.is_empty else 'holds ' + root.shape}; {_START}")
    keys = root.value.keys()
    if "pipeline" not in keys and not any(nearest(key, ["pipeline"]) for key in list(keys)[:100]):
        if any(key in ("tasks", "task_configs") or NUMBERED_TASK.fullmatch(key) for key in keys):
            report.stop(root, "the tasks are at the top of the file; put them under `pipeline:`")
        tool = next((tool for tool, signs in _OTHER_TOOLS.items() if signs <= keys), None)
        report.stop(
            root, f"this looks like {tool}, not a pipeline; {_START}" if tool else f"not a pipeline; {_START}"
        )
    for key, node in root.value.items():
        if key in PIPELINE_KEYS or NUMBERED_TASK.fullmatch(key):
            report.add(node, f"{key} belongs under pipeline; indent it")
        elif key not in ("job_name", "pipeline") and not key.startswith(("x-", ".")):  # those hold anchors
            report.add(node, unknown("top-level key", key, ["job_name", "pipeline", "include"]))
    if "pipeline" not in keys:
        report.raise_if_any()
        report.stop(root, f"not a pipeline; {_START}")


def gather_tasks(root: Node, report: Report) -> Node:
    pipeline = root.entries()["pipeline"]
    if not isinstance(pipeline.value, dict):
        report.stop(pipeline, f"pipeline holds {pipeline.shape}; {_START}")
    body = {key: node for key, node in pipeline.value.items() if not NUMBERED_TASK.fullmatch(key)}
    numbered = {key: node for key, node in pipeline.value.items() if key not in body and not node.is_empty}
    listed = body.get("tasks", pipeline.holding(""))
    tasks = dict(sorted(numbered.items(), key=lambda entry: int(entry[0][5:])))
    if numbered and listed.value and not listed.is_empty:
        report.add(
            listed, f"both tasks and {next(iter(tasks))} are given, so the order is unclear; keep one style"
        )
    if isinstance(listed.value, dict):
        tasks |= listed.value
    elif isinstance(listed.value, list):
        _add_listed(tasks, listed.value, report)
    elif not listed.is_empty:
        report.stop(listed, f"tasks holds {listed.shape}; give a mapping of names to tasks, or a list")
    top = root.entries() | ({TASK_FILES: body["task_configs"]} if "task_configs" in body else {})
    if "task_configs" in body:
        _add_listed(
            tasks, _read_task_files(body.pop("task_configs"), pipeline.entries("global_vars"), report), report
        )
    body["tasks"] = listed.holding(
        {name: _without_own_name(name, task, report) for name, task in tasks.items()}
    )
    return root.holding(top | {"pipeline": pipeline.holding(body)})


def check_task_count(count: int, node: Node, report: Report) -> None:
    if count > MAX_TASKS:
        report.stop(node, f"over the limit of {MAX_TASKS:,} tasks; use an array or a sweep")


def _add_listed(tasks: dict[str, Node], items: Iterable[Node], report: Report) -> None:
    for index, item in enumerate(items, len(tasks)):
        given = item.entries().get("name")
        name = f"task_{index}"
        if given and not given.is_empty:
            name = Reader(report).attempt("name", given, Reader(report).unexpanded) or name
        if name in tasks:
            report.add(given or item, f"two tasks are named {quoted(name)}; rename one")
        tasks.setdefault(name, item)


def _without_own_name(name: str, task: Node, report: Report) -> Node:
    given = task.entries().get("name")
    if given is None:
        return task
    if isinstance(given.value, str) and given.value != name and not given.is_empty:
        report.add(given, f"this task is already named {quoted(name)} by its key; remove name")
    return task.holding({key: node for key, node in task.entries().items() if key != "name"})


def _read_task_files(node: Node, variables: dict[str, Node], report: Report) -> list[Node]:
    reader = Reader(report, Variables(variables, report))
    check_task_count(len(node.items()), node, report)
    read_once = cache(partial(read_document, report=report))
    tasks = []
    for path, item in reader.each("task_configs", node, lambda item: (reader.text(item), item)):
        beside = os.path.join(os.path.dirname(item.source.name), path)
        found = next((each for each in (os.path.expanduser(path), beside) if os.path.exists(each)), None)
        if found is None:
            report.add(item, f"there is no file {quoted(path)} in the current folder or beside the pipeline")
        elif task := read_once(found):
            tasks.append(task)
    return tasks
