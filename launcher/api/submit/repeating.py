"""`launcher rerun`: a new run with the code, settings, images and package versions of an earlier one."""

import os
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from launcher.api.submit import earlier
from launcher.api.submit.basis import Basis
from launcher.api.submit.continuing import starts_of
from launcher.api.submit.earlier import Source
from launcher.api.submit.inherited_shell import compare_shell
from launcher.api.submit.labelling import Kept
from launcher.api.submit.pinned import Pinned
from launcher.api.submit.stored import Stored
from launcher.api.submit.submission import Choices, Launched, prepare, submit_new
from launcher.api.submit.versions import Recorded, recorded_versions
from launcher.config.merge.pipeline import Options
from launcher.errors import InputError
from launcher.model.pipeline import Cluster, Resolution
from launcher.model.ranges import parse_ranges
from launcher.model.secrets import is_credential
from launcher.plan.jobs import programs_of
from launcher.store.cache_lock import using_caches
from launcher.store.preparations import image_digests
from launcher.store.runs import RunRecord
from launcher.store.snapshot import adopt_snapshot
from launcher.store.tags import check_tag


@using_caches()
def repeat_run(
    source: Source,
    overrides: Sequence[str],
    options: Options,
    cluster: Cluster,
    choices: Choices,
    open_source: Callable[[str], Source],
) -> Launched:
    for tag in choices.tags:
        check_tag(tag)
    run, stored = source.record, Stored(source.record, "rerun")
    amended, _ = stored.amend(overrides, (), options, choices.notify)
    resolution = replace(
        stored.placed(replace(amended, cluster=cluster), options),
        left_out=run.latest.left_out,
        typed=(*(text for each in run.submissions for text in each.overrides or ()), *amended.typed),
        written=stored.history.written,
    )
    compare_shell(run, resolution.pipeline, stored.readers, choices.notify, is_rerun=True)
    versions = recorded_versions(source, resolution.pipeline)
    basis = _basis(source, stored, resolution, choices, open_source)._replace(versions=versions.held)
    ready = prepare(resolution, choices, _pinned(run))
    for gap in _gaps(source, stored, resolution, versions):
        choices.notify(f"warning: {gap}")
    return submit_new(ready, choices, basis)


def _pinned(run: RunRecord) -> Pinned:
    """A digest also finds the image under another runtime. The rest of a teammate's record is not trusted."""
    pinned, digests = Pinned.of(run), image_digests(run)
    assert pinned.snapshot
    images = {
        name: replace(image, digest=digest, import_for=None)
        for name, image in pinned.images_for(run.latest.runtime).items()
        if (digest := image.digest or digests.get(name))
    }
    elsewhere = {name: replace(image, reference="") for name, image in images.items()}
    snapshot = adopt_snapshot(pinned.snapshot, run.run_id)
    return pinned._replace(
        snapshot=snapshot, images={run.latest.runtime or "host": images}, other_images=elsewhere
    )


def _basis(
    source: Source,
    stored: Stored,
    resolution: Resolution,
    choices: Choices,
    open_source: Callable[[str], Source],
) -> Basis:
    """The outputs that the run took with --from are still in its own scratch folder."""
    run, first = source.record, source.record.submissions[0]
    basis = Basis(
        rerun=earlier.tasks_to_rerun(resolution.pipeline, choices.rerun),
        may_reuse=choices.may_reuse,
        inherited=first.inherited,
        inherited_needs=first.inherited_needs,
        pruned={name: parse_ranges(text) for name, text in first.pruned.items()},
        sources=first.sources,
        modules=first.modules,
        rerun_of=run.run_id,
        kept=Kept(inherited=stored.inherited),
    )
    for old, new in zip(stored.pipeline.tasks, resolution.pipeline.tasks, strict=True):
        if old.sweep != new.sweep and any(
            first.inherited[each].is_array for each in first.inherited_needs.get(new.name, ())
        ):
            raise InputError(
                f"rerun cannot change the sweep of {new.name}, which reads run {first.started_from}"
            )
    if continued := first.continued.keys() - {name for each in run.submissions for name in each.afresh}:
        origin = _continued_run(run, open_source)._replace(is_continued=True)
        afresh = {task.name for task in resolution.pipeline.tasks} - continued
        afresh |= earlier.with_dependents(resolution.pipeline, basis.rerun)
        basis = basis._replace(source=origin, starts=starts_of(origin, resolution, afresh))
    elif first.started_from:
        basis = basis._replace(source=source._replace(is_repeated=True))
    if basis.source:
        earlier.require_same_host(basis.source, resolution, "rerun")
    return basis


def _continued_run(run: RunRecord, open_source: Callable[[str], Source]) -> Source:
    first = run.submissions[0]
    began = f"run {run.run_id} began with the outputs of run {first.started_from}"
    beside = f"{os.path.dirname(run.job_folder)}/{first.started_from}"
    try:
        origin = open_source(first.source_path or (beside if run.visit else str(first.started_from)))
    except InputError:
        raise InputError(f"{began}, which is gone, so it cannot be run again") from None
    if origin.record.latest.created > first.created:
        raise InputError(f"{began}, which has been resumed since, so it cannot be run again")
    return origin


def _gaps(source: Source, stored: Stored, resolution: Resolution, versions: Recorded) -> Iterator[str]:
    """What the records cannot give back."""
    run, name = source.record, f"run {source.record.run_id}"
    if len({each.code_hash for each in run.submissions}) > 1:
        yield f"a resume changed the code of {name}; every task now gets its last version"
    if any(each.overrides != () for each in run.submissions[1:]):
        yield f"a resume may have changed the settings of {name}; every shard now gets the last ones"
    for task in source.tasks:
        if {*task.pruned} - {*parse_ranges(run.submissions[0].pruned.get(task.record.name, ""))}:
            yield f"the shards of {task.record.name} that were pruned in {name} run too"
    images, digests = Pinned.of(run).images_for(run.latest.runtime), image_digests(run)
    known = {image for image, each in images.items() if each.digest or digests.get(image)}
    programs = [program for _, program in programs_of(stored.pipeline)]
    in_containers = [each for each in programs if run.latest.container_of(each)]
    for image in dict.fromkeys(each.resources.container for each in in_containers):
        if image not in known:
            yield f"{name} has no digest of the image {image}, so that is taken as it is now"
    if in_containers and not resolution.cluster.runs_containers:
        yield f"{name} ran in containers, and cluster {resolution.cluster.name} uses none"
    if bare := [
        each.name for each in programs if each not in in_containers and each.name not in versions.names
    ]:
        yield f"{name} has no record of the host's packages, so {', '.join(bare[:5])} will use today's"
    if resolution.cluster.name != run.cluster.name:
        yield f"the tasks keep what they got from the profile {run.cluster.name}, such as its variables"
    yield from versions.gaps
    from_shell = (key for each in programs for key, value in each.environment.items() if value.kind != "lit")
    if names := [key for key in dict.fromkeys(from_shell) if not is_credential(key)]:
        yield f"{name} did not store the values of {', '.join(names[:5])}, so they are read again"
