"""From a file or an authored pipeline to a `Resolution`. Every mistake is raised in one `InputError`."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from launcher.config.merge.includes import with_includes
from launcher.config.merge.outline import open_document, outline
from launcher.config.merge.pipeline import Options, Resolver
from launcher.config.mistakes import Report
from launcher.config.profiles import Profile, Profiles
from launcher.config.syntax.nodes import Node, Source
from launcher.errors import InputError
from launcher.model.pipeline import Resolution
from launcher.store.given_secrets import load_secrets

if TYPE_CHECKING:
    from launcher.config.classes import SandboxPipeline


def resolve(pipeline: "SandboxPipeline", **flags: Any) -> Resolution:
    """`flags` are `cluster` and the fields of `Options`."""
    from launcher.config.classes import SandboxPipeline
    from launcher.config.syntax.from_python import pipeline_node

    if not isinstance(pipeline, SandboxPipeline):
        kind = type(pipeline).__name__
        raise InputError(
            f"expected a SandboxPipeline, not a {kind}; use load(FILE) or SandboxPipeline(tasks=...)"
        )
    return _resolve(lambda report: with_includes(pipeline_node(pipeline, report), report), (), **flags)


def resolve_file(path: str | os.PathLike[str], overrides: Iterable[str] = (), **flags: Any) -> Resolution:
    given = load_secrets(Path(path).parent)  # it may be the pipeline.yaml of a run
    return _resolve(lambda report: open_document(path, report), overrides, secrets=given, **flags)


def _resolve(
    read: Callable[[Report], Node],
    overrides: Iterable[str],
    cluster: str | None = None,
    secrets: dict[str, str] | None = None,
    **flags: Any,
) -> Resolution:
    report = Report()
    report.secrets |= secrets or {}
    profile = Profiles(report).find(cluster)
    options = Options(**flags, profile_is_known=not report.problems)
    root = overridden(read(report), overrides, profile, report)
    return Resolver(root, profile, options, report).resolve()


def overridden(document: Node, overrides: Iterable[str], profile: Profile, report: Report) -> Node:
    """The outline of `document`, with the overrides applied."""
    if overrides == ():
        return outline(document, report)
    from launcher.config.merge.overrides import outline_with, parse_overrides

    parsed = parse_overrides(overrides, document, report, profile.global_vars)
    return outline_with(document, parsed, report, profile.global_vars)


def resolve_command(
    command: str, overrides: Iterable[str] = (), *, reqs: Iterable[str] = (), **flags: Any
) -> Resolution:
    """For `run -c`. Without --pack, --time is the task's own limit."""
    if not command.strip():
        raise InputError("-c is empty; give a command, as in -c 'nvidia-smi'")
    task = {"inline": _typed("-c", command)}
    if reqs := " ".join(reqs):
        task["reqs"] = _typed("--reqs", reqs)
    if flags.get("time") is not None and not flags.get("pack"):
        limit = _typed("--time", flags.pop("time"))
        task["slurm_config"] = limit.holding({"time": limit})
    return _resolve_lone_task("command", task, overrides, **flags)


def resolve_hold(cluster: str | None, **sizes: object) -> Resolution:
    """A hold is read as a task, so that it gets the profile's account, partition and the like."""
    keys = {"gpus": "gpus_per_node", "cpus": "cpus_per_task"}
    config = {
        keys.get(flag, flag): _typed(f"--{flag}", size) for flag, size in sizes.items() if size is not None
    }
    at = _typed("hold", ":")
    return _resolve_lone_task("hold", {"inline": at, "slurm_config": at.holding(config)}, (), cluster=cluster)


def _typed(flag: str, value: object) -> Node:
    return Node(str(value), Source(flag), verbatim=True)


def _resolve_lone_task(
    name: str, task: dict[str, Node], overrides: Iterable[str], **flags: Any
) -> Resolution:
    at = task["inline"]
    body = at.holding({"tasks": at.holding({name: at.holding(task)})})
    document = at.holding({"job_name": at.holding(name), "pipeline": body})
    return _resolve(lambda report: document, overrides, **flags)
