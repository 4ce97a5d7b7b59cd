"""What is recorded of a submission: the run's record, and the origins and labels of its results."""

import hashlib
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from launcher.api.submit.basis import Basis
from launcher.api.submit.continuing import carried_settings
from launcher.api.submit.inherited_shell import outside_values
from launcher.api.submit.labelling import label_results
from launcher.api.submit.readers import readers_of
from launcher.api.submit.reuse import Decision
from launcher.api.submit.staging import Carried, Origins, Ready
from launcher.model.labels import Labels
from launcher.model.pipeline import Pipeline, Resolution, users_by_service
from launcher.model.ranges import format_ranges
from launcher.plan.jobs import Plan
from launcher.plan.links import shards_of
from launcher.plan.private import secret_names
from launcher.store.mentions import in_archive
from launcher.store.runs import (
    RunRecord,
    ServiceRecord,
    Submission,
    TaskRecord,
)
from launcher.version import __version__


def describe_run(ready: Ready, basis: Basis, decision: Decision, plan: Plan) -> RunRecord:
    pipeline, before = ready.resolution.pipeline, basis.submissions
    origin, is_repeated = (basis.source.record, basis.source.is_repeated) if basis.source else (None, False)
    submission = Submission(
        number=plan.submission,
        created=time.time(),
        shards={name: format_ranges(numbers) for name, numbers in decision.submitted.items() if numbers},
        code_hash=plan.code_hash,
        runtime=plan.target.runtime,
        images=plan.target.images,
        with_secrets=tuple(
            job.task.name
            for job in plan.jobs
            if any(secret_names(step.program, plan.global_vars) for step in job.steps)
        ),
        left_out=ready.resolution.left_out,
        sources=dict(basis.sources or _sources(ready.resolution)),
        modules=dict(basis.modules) or {path: file_digest(path) or "" for path in ready.resolution.modules},
        outside_values=outside_values(plan),
        provenance=ready.provenance
        | {
            "project": pipeline.code.root,
            "launched_from": os.uname().nodename,
            "launcher_version": __version__,
        },
        started_from=(origin.submissions[0].started_from if is_repeated else origin.run_id)
        if origin
        else None,
        source_path=origin.visit.path if origin and origin.visit and not is_repeated else None,
        continued={name: format_ranges(shards) for name, shards in decision.continued.items()},
        carried=carried_settings(basis.source, basis.starts, decision.continued, basis.inherited)
        if basis.source and not before
        else {},
        rerun_of=basis.rerun_of,
        inherited={} if before else decision.inherited,
        inherited_needs={} if before else basis.inherited_needs,
        reused={name: format_ranges(found) for name, found in decision.reused.items()},
        rerun_because=decision.rerun_because,
        linked=plan.linked,
        afresh=plan.afresh,
        forced=basis.rerun,
        may_reuse=basis.may_reuse,
        has_jobs=bool(plan.jobs),
        allocation=ready.backend.allocation,
        library=plan.target.library,
        pack_seconds=ready.resolution.pack_seconds,
        overrides=ready.resolution.typed,
        heeds_pruning=True,
        pruned={name: format_ranges(shards) for name, shards in basis.pruned.items() if shards},
        groups={group.name: (*group.servers, *group.users) for group in plan.groups},
    )
    users = users_by_service(pipeline.tasks)
    return RunRecord(
        run_id=plan.run_id,
        job_name=pipeline.job_name,
        note=pipeline.note,
        cluster=plan.cluster,
        job_folder=str(plan.folder.root),
        tasks=_task_records(pipeline, plan),
        submissions=(*before, submission),
        services=tuple(
            ServiceRecord(
                each.name,
                tuple(task.name for task in users.get(each.name, ())),
                each.resources.nodes * each.resources.ntasks_per_node,
            )
            for each in pipeline.services
        ),
    )


def what_is_carried(ready: Ready, basis: Basis, decision: Decision) -> Carried:
    return Carried(_earlier_origins(basis, decision), _labels(ready, basis), decision.inherited)


def _labels(ready: Ready, basis: Basis) -> Labels | None:
    readers = readers_of(ready.resolution, partial(in_archive, ready.snapshot.archive), basis.sources or ())
    labels = label_results(ready.resolution, readers, basis.kept, basis.inherited_needs)
    return labels if labels != Labels() or ready.resolution.pipeline.global_vars else None


def _earlier_origins(basis: Basis, decision: Decision) -> Origins:
    origins = {name: each.made_by for name, each in decision.inherited.items()}
    for name, shards in (*basis.done.items(), *decision.reused.items()):
        origins[name] = origins.get(name, {}) | {
            str(shard): each.describe() for shard, each in shards.items()
        }
    return origins


def _sources(resolution: Resolution) -> dict[str, str]:
    files = dict.fromkeys(origin.file for origin in resolution.origins.values() if origin.file)
    return {os.path.abspath(file): digest for file in files if (digest := file_digest(file))}


def file_digest(path: str) -> str | None:
    """None for a file that is gone, and for a pipe, which cannot be read twice."""
    with suppress(OSError):
        if os.path.isfile(path) and not path.startswith("/dev/"):
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return None


def _task_records(pipeline: Pipeline, plan: Plan) -> tuple[TaskRecord, ...]:
    links = plan.links
    return tuple(
        TaskRecord(
            name=task.name,
            needs=links[task.name].needs,
            twins=links[task.name].twins,
            when=task.when,
            sweep=task.sweep,
            skip=task.skip,
            allow_to_fail=task.allow_to_fail,
            shards=format_ranges(shards_of(task)) if task.has_shards else None,
            ranks=task.resources.nodes * task.resources.ntasks_per_node,
            producer=links[task.name].producer,
            items_since=plan.items[task.name].since if task.name in plan.items else 1,
        )
        for task in pipeline.tasks
    )
