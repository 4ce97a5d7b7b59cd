"""A task as the agent is told about it."""

from collections import defaultdict
from pathlib import Path

from launcher.agent import wire
from launcher.agent.specs import (
    ATTEMPT_TO_SCRATCH,
    GateSpec,
    MountSpec,
    NeedSpec,
    ReportedSpec,
    ReuseSpec,
    ShardSpec,
    SightSpec,
    StallSpec,
    StepSpec,
    TaskSpec,
    Uncounted,
    UseSpec,
    WatchedSpec,
    WorkKey,
    shard_file,
)
from launcher.model import sweeps
from launcher.model.pipeline import Service, Task
from launcher.model.secrets import ESSENTIAL
from launcher.model.work import Work
from launcher.plan.items import describe_followers, describe_items
from launcher.plan.jobs import Job, Plan, Target
from launcher.plan.links import tasks_before
from launcher.plan.private import credential_names, secret_names
from launcher.plan.sandbox import describe_sandbox, mount_source, outside_path
from launcher.plan.steps import Step
from launcher.plan.work.paths import (
    cache_paths,
    named_paths,
    project_paths,
    swept_paths,
    texts_with_swept_paths,
)
from launcher.store.paths import cache_folder, code_store, launcher_home, reuse_index

_SAMPLED_SHARDS = 4  # that stand for all, since each costs every later shard a look at its records


def describe_task(plan: Plan, job: Job) -> TaskSpec:
    task, wants, stall = job.task, job.task.resources, job.task.stall
    work, in_code = plan.work_of(task.name), plan.paths_in_code.get(task.name, ())
    in_project = project_paths(task, in_code)
    before = tasks_before(plan.links, task.name) if in_project and task.name in plan.links else {}
    return TaskSpec(
        run_id=plan.run_id,
        submission=plan.submission,
        name=task.name,
        job_folder=str(plan.folder.root),
        files=str(plan.files.root),
        is_array=task.has_shards,
        submitted_shards=len(job.shards),
        retries=task.retries,
        continuations=task.continuations,
        requeue=wants.requeue,
        time_limit=wants.time_seconds or 0,
        signal_lead=wants.signal.seconds if wants.signal else None,
        gpus=(job.allocation.gpus_per_node or 0) * job.allocation.nodes,
        steps=[_describe_step(plan, job, step) for step in job.steps],
        gates=describe_gates(task, {}),
        has_shard_files=_has_shard_files(plan, task),
        stall=StallSpec(stall.after, stall.first or stall.after, stall.log, stall.file, stall.gpu_above)
        if stall
        else None,
        needs=_describe_needs(plan, job),
        reported=_describe_reported(plan, task.name),
        risky=plan.risky.get(task.name, {}),
        may_be_unwanted=job.may_be_unwanted,
        code=str(plan.code_copy(task)),
        file_times=f"{plan.cache}/.file-times",
        shared_folders=_shared_folders(plan, job),
        mounts=_describe_mounts(plan, job),
        named_files=named_paths(task, plan.cluster, plan.target, in_code),
        has_swept_files=bool(texts_with_swept_paths(task)),
        caches=cache_paths(in_code, plan.target),
        project_paths=in_project,
        before={
            name: [] if is_twin else [*plan.links[name].all_shards[:_SAMPLED_SHARDS]]
            for name, is_twin in before.items()
        },
        rewritten=plan.rewritten.get(task.name, {}) if in_project else {},
        starts_afresh=task.name in plan.afresh,
        stale_shards=plan.stale.get(task.name, []),
        sight=_describe_sight(plan, job) if task.name in plan.reusable else None,
        reuse=_describe_reuse(plan, task.name, work) if work and not work.obstacle else None,
        items=describe_items(plan, job),
        followers=describe_followers(plan, task.name),
        uses=[
            UseSpec(
                each.name,
                each.replicas,
                each.optional,
                [*each.needs],
                each.ready.target if each.ready.kind == "http" else None,
            )
            for each in task.services
            if each.name in task.uses
        ],
        is_server=task.is_server,
        watched=_describe_watched(plan, task.name) if task.is_server else {},
    )


def _describe_watched(plan: Plan, service: str) -> dict[str, WatchedSpec]:
    works = {task.name: plan.work_of(task.name) for task in plan.users.get(service, ())}
    return {
        name: WatchedSpec(
            [each for each in work.inputs if "<<sweep." not in each], uncounted(work, plan.target)
        )
        for name, work in works.items()
        if work and not work.obstacle
    }


def _describe_step(plan: Plan, job: Job, step: Step) -> StepSpec:
    wants, has_secrets = step.program.resources, secret_names(step.program, plan.global_vars)
    return StepSpec(
        name=step.name,
        first_node=step.first_node,
        nodes=wants.nodes,
        ranks=wants.nodes * wants.ntasks_per_node,
        is_optional=isinstance(step.program, Service) and step.program.optional and not job.task.is_server,
        secrets=str(plan.folder.secret_file(job.task.name, step.secrets_name)) if has_secrets else None,
        secret_values=[f"sb_secret_{name}" for name in has_secrets if name not in ESSENTIAL],
        credentials=[
            *(f"sb_secret_{name}" for name in credential_names(step.program, plan.global_vars)),
            *plan.shell_secrets,
        ],
    )


def describe_gates(task: Task, point: sweeps.Point) -> list[GateSpec]:
    return [
        GateSpec(
            file=sweeps.fill(gate.file, point),
            metric=[sweeps.fill(key, point) for key in gate.metric],
            min=gate.min,
            max=gate.max,
            baseline=gate.baseline,
            has_twin=gate.baseline in task.needs_each,
            max_drop=None if gate.max_drop is None else str(gate.max_drop),
            max_rise=None if gate.max_rise is None else str(gate.max_rise),
        )
        for gate in task.gates
    ]


def has_needs(plan: Plan, task: str) -> bool:
    """If so, each attempt gets a needs.json."""
    link = plan.links.get(task)
    return link is not None and (bool(link.needs) or link.when != "success" or link.is_export)


def _describe_needs(plan: Plan, job: Job) -> dict[str, NeedSpec]:
    """A task that is not listed has succeeded, or this job would not have started."""
    name, links = job.task.name, plan.links
    if not has_needs(plan, name):
        return {}
    if links[name].when != "success" or job.may_be_unwanted:
        uncertain = list(tasks_before(links, name))
    else:
        uncertain = [need for need in links[name].needs if links[need].allow_to_fail]
    return {
        each: NeedSpec(
            link.when,
            link.allow_to_fail,
            [*link.needs],
            [*link.twins],
            [] if each == name else [*link.shards],
            link.producer is not None,
        )
        for each, link in ((each, links[each]) for each in (name, *uncertain))
    }


def _describe_reported(plan: Plan, task: str) -> dict[str, ReportedSpec]:
    if task not in plan.links or not plan.links[task].is_export:
        return {}
    awaited = {name for name, is_twin in tasks_before(plan.links, task).items() if not is_twin}
    return {
        # What a skipped task left before a resume is no result, and has no label.
        name: ReportedSpec([*link.all_shards], [*link.all_shards], True)
        if link.is_skipped
        else ReportedSpec([*link.all_shards], [*link.shards], name in awaited)
        for name, link in plan.links.items()
        if not link.is_server
    }


def _shared_folders(plan: Plan, job: Job) -> list[str]:
    mounts = (each for step in job.steps for each in step.program.resources.container_mounts)
    sources = {
        mount_source(each, plan, job.task.name, "") for each in mounts if each.base in ("job_dir", "output")
    }
    return sorted({str(plan.cache), *sources})


def _describe_mounts(plan: Plan, job: Job) -> list[MountSpec]:
    mounts = []
    for step in job.steps:
        binds = describe_sandbox(plan, job, step).binds
        for bind in binds:
            if bind.source.startswith(f"./{ATTEMPT_TO_SCRATCH}/"):  # a view has its mount points
                continue
            point = outside_path(bind.target, tuple(other for other in binds if other is not bind))
            if point or not bind.is_ours:
                mounts.append(MountSpec(bind.source, point))
    return list(dict.fromkeys(mounts))


def _describe_sight(plan: Plan, job: Job) -> SightSpec:
    name, work = job.task.name, plan.work_of(job.task.name)
    upstream, contained = (
        plan.upstream_of(name),
        {bool(plan.container_of(step.program)) for step in job.steps},
    )
    later = {name}
    for each, link in plan.links.items():  # parents first
        if not later.isdisjoint(link.needs):
            later.add(each)
    return SightSpec(
        upstream=upstream,
        files=str(plan.files.code_list(name)) if work else None,
        all_files=str(plan.files.all_code) if work else None,
        in_container=True in contained,
        on_host=False in contained,
        looks_from_host=False in contained and bool(work and work.names_scratch),
        has_strangers=any(
            not link.is_skipped and each not in upstream and each not in later
            for each, link in plan.links.items()
        ),
        may_be_root=bool(work and work.may_be_root),
    )


def uncounted(work: Work, target: Target) -> Uncounted:
    base = Path(target.base)
    own = [
        cache_folder(base),
        code_store(base),
        reuse_index(base),
        base / "images/.work",
        base / "images/names",
    ]
    return Uncounted(
        [*work.ignored_paths],
        [*map(str, own), str(launcher_home())],
        target.runs,
        [*work.ignored_names],
        work.mounts,
    )


def _describe_reuse(plan: Plan, task: str, work: Work) -> ReuseSpec:
    index = str(reuse_index(Path(plan.target.base)))
    return ReuseSpec(index, plan.reusable[task].history_name, plan.version, uncounted(work, plan.target))


def _has_shard_files(plan: Plan, task: Task) -> bool:
    """For reuse, for gates and paths that differ by point, and for a later task that names a failed shard."""
    if plan.work_of(task.name):
        return True
    return bool(task.sweep) and (
        "<<sweep." in repr(task.gates)
        or bool(texts_with_swept_paths(task))
        or task.allow_to_fail
        or any(link.when != "success" for link in plan.links.values())
    )


def render_shard_files(plan: Plan, job: Job) -> dict[Path, str]:
    task, work = job.task, plan.work_of(job.task.name)
    if not _has_shard_files(plan, task):
        return {}
    fingerprints, own_needs = (work.fingerprints(), dict(work.shard_needs)) if work else ({}, {})
    pieces: dict[str, dict[int, ShardSpec]] = defaultdict(dict)
    paths = swept_paths(task, plan.cluster, plan.target)
    for shard in job.shards:
        key = None
        if work:
            key = WorkKey(fingerprints[shard], own_needs.get(shard, work.needs_digest), work.inputs_of(shard))
        gates = describe_gates(task, sweeps.point(task.sweep, shard))
        spec = ShardSpec(sweeps.shard_name(task.sweep, shard), gates, key, paths.get(shard, []))
        pieces[shard_file(str(plan.files.root), task.name, shard)][shard] = spec
    files = {Path(path): f"{wire.dumps(shards)}\n" for path, shards in pieces.items()}
    if work:
        files[plan.files.code_list(task.name)] = "".join(f"{file}\0" for file in work.files)
    return files
