"""One pipeline document, which `--to-yaml` writes and `run` resolves, so that the two cannot differ."""

import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from launcher.config.merge.outline import outline
from launcher.config.merge.pipeline import Options, Resolver
from launcher.config.mistakes import Report
from launcher.config.nel.compose import Request, compose
from launcher.config.nel.evaluations import evaluations_of
from launcher.config.nel.execution import Execution
from launcher.config.nel.exports import exports_of
from launcher.config.nel.servers import servers_of
from launcher.config.profiles import Profiles
from launcher.config.syntax.from_python import Converter
from launcher.config.syntax.nodes import Placed
from launcher.config.syntax.yaml_writer import emit
from launcher.model.pipeline import Resolution

_KEYS = (
    "execution", "deployment", "auxiliary_deployments", "target", "evaluation", "env_vars", "export",
    "user_config_path",
)  # fmt: skip
_PROFILE = "nel"


class Translation(NamedTuple):
    """`composed` is the configuration with every value filled in, as --config-mode raw reads it."""

    resolution: Resolution
    pipeline_yaml: str
    composed: dict[str, Any]
    spare_loads: int  # of a model, which --share-servers would save


def translate(request: Request, machine_gpus: int) -> Translation:
    report = Report()
    named = None if request.cluster is None else Profiles(report).find(request.cluster)
    composed = compose(request, report)
    root = composed.root
    root.only(_KEYS)
    if not root.has("execution"):
        root.refuse("execution", "is missing; start the file with `defaults: [execution: local, _self_]`")
        report.raise_if_any()
    execution = Execution(root.section("execution"), request, named and named.cluster.has_own_nodes)
    execution.has_containers = (request.runtime or (named and named.cluster.runtime)) != "host"
    own_profile = {} if named else execution.profile()
    servers = servers_of(composed, execution, machine_gpus)
    shared = {each.name: each.service for each in servers if request.share_servers}
    evaluations = evaluations_of(root, execution, servers)
    tasks = {name: each.task for name, each in evaluations.items()} | exports_of(root, execution, evaluations)
    report.raise_if_any()

    # No project is shipped: the current folder holds earlier results, and often a .env file.
    document = {
        "job_name": _job_name(request, execution),
        "pipeline": {"code": {"exclude": ["*"]}, **({"services": shared} if shared else {}), "tasks": tasks},
    }
    # Hydra has done all substituting, so every text is final.
    converter = Converter(report, root.origins.at(()), verbatim=True)
    profile = named or Profiles(report, {_PROFILE: converter.convert(own_profile, "")}).find(_PROFILE)
    outlined = outline(converter.convert(document, ""), report)
    # `walltime` stays the limit of each job, and the benchmarks continue in the next.
    is_continued = shared and execution.continuations() and not request.hold
    options = Options(
        runtime=request.runtime, hold=request.hold, time=f"{execution.walltime}s" if is_continued else None
    )
    resolution = Resolver(outlined, profile, options, report).resolve()
    spare_loads = 0 if shared else len(servers) * (len(evaluations) - 1)
    return Translation(resolution, _heading(request, own_profile) + emit(document), root.data, spare_loads)


def _job_name(request: Request, execution: Execution) -> str:
    if execution.keys.is_written("subproject") and execution.keys.has("subproject"):
        return "-".join(filter(None, map(execution.keys.text, ("account", "subproject"))))
    return os.fsencode(Path(request.config or "evaluation").stem).decode(errors="replace")


def _heading(request: Request, profile: dict[str, Placed]) -> str:
    """A pipeline file does not say where it runs, so a comment does."""
    flags = [
        "--cluster",
        request.cluster or _PROFILE,
        *(["--runtime", request.runtime] if request.runtime else []),
    ]
    text = f"Run it with `launcher run FILE {shlex.join(flags)}`"
    if profile:
        text += ", and this in clusters.yaml:\n" + emit({"clusters": {_PROFILE: profile}})
    return "".join(f"# {line}\n" for line in text.splitlines())
