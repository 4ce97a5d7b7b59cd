"""The script that submits a plan's batch scripts. Pure: a plan in, text out."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from launcher.backends.slurm.preparation_scripts import option_choices
from launcher.backends.slurm.script import job_name
from launcher.model.ranges import format_ranges
from launcher.plan.jobs import Job, Plan
from launcher.plan.preparations import LOGIN, jobs_waiting_for, plan_preparations
from launcher.plan.shell import assignments, join, quote

MANY_JOBS = 16
HOLD = "--hold"


def array_pieces(job: Job, max_array_size: int) -> dict[int, str | None]:
    """The `--array` value of each job of the task, by shard offset. MaxArraySize may force several jobs.

    With `needs_each`, every shard is its own job. Slurm's `aftercorr` cannot wait for a shard that is allowed
    to fail, and it waits for the whole array if the matching shard ran in an earlier submission.
    """
    if job.task.resources.array is None:
        return {0: None}
    if job.twins_succeed or job.twins_end:
        return dict.fromkeys(sorted(job.shards), "0")
    pieces: dict[int, list[int]] = defaultdict(list)
    for shard in sorted(job.shards):
        index = shard % max_array_size
        pieces[shard - index].append(index)
    throttle = f"%{job.throttle}" if job.throttle else ""
    return {offset: format_ranges(indices) + throttle for offset, indices in pieces.items()}


def submit_script(plan: Plan, library_file: str, lines: list[str]) -> str:
    """The whole script. `lines` submit the jobs, with the functions of `library_file`."""
    folder = plan.folder
    setup = [
        "#!/bin/bash",
        assignments(ledger=folder.ledger(plan.submission)),
        assignments(cancel_marker=folder.cancel_marker(plan.submission)),
        assignments(secrets=folder.secrets),
        f"source {quote(plan.files.library / library_file)} || exit",
        f"cd -- {quote(folder.root)} || exit",
    ]
    return "\n".join([*setup, "", *lines, "sb_release", ""])


def render_submit_script(plan: Plan, before_submitting: list[str]) -> str:
    pieces = {job.task.name: array_pieces(job, plan.target.max_array_size) for job in plan.jobs}
    preparations = plan_preparations(plan)
    queued, at_once = ([], preparations) if plan.cluster.prepare_on == LOGIN else (preparations, [])
    several = sum(map(len, pieces.values())) + len(preparations) > 1
    shards = {job.task.name: set(job.shards) for job in plan.jobs}
    calls: list[tuple[str, str]] = []  # for each job: bash to run first, and the arguments of sb_submit
    ids: dict[str, dict[int, str]] = defaultdict(dict)  # the bash for a job's id, by task and shard offset

    def add(name: str, offset: int, label: int, options: list[str], setup: str = "") -> None:
        job = join([name, offset, job_name(plan, name, label), plan.files.batch_script(name)])
        ids[name][offset] = f"${{sb_ids[{len(calls)}]}}"
        calls.append((setup, " ".join([job, *options])))

    def id_of_shard(name: str, shard: int) -> str:
        index = 0 if shard in ids[name] else shard % plan.target.max_array_size
        return f"{ids[name][shard - index]}_{index}"

    def ids_of(whole: Sequence[str], twins: Sequence[str] = (), shard: int = 0) -> list[str]:
        own = [id_of_shard(name, shard) for name in twins if shard in shards[name]]
        return [*(each for name in whole for each in ids[name].values()), *own]

    for each in queued:
        options, setup = _dependency(ids_of([each.after]) if each.after else [], []) or [HOLD], ""
        choices = ["\n".join(choice) for choice in option_choices(plan, each)]
        if len(choices) > 1:
            setup = f"sb_choose_options {join([plan.files.batch_script(each.name), *choices])}\n"
            options.append('"${sb_options[@]}"')
        add(each.name, 0, 0, options, setup)
    for job in jobs_waiting_for(plan, preparations):
        name, has_twins = job.task.name, bool(job.twins_succeed or job.twins_end)
        for number, (offset, indices) in enumerate(pieces[name].items()):
            succeed = ids_of(job.after_success, job.twins_succeed, offset)
            end, label, more = ids_of(job.after_end, job.twins_end, offset), offset, []
            if job.throttle and has_twins:  # use `throttle` job names; `singleton` runs one of each at a time
                label, more = number % job.throttle, ["singleton"]
            elif job.throttle:  # side by side, the pieces of an array would exceed its throttle
                end += ids_of([name])[-1:]
            options = _dependency(succeed, end, *more) or ([HOLD] if several else [])
            if indices:
                options.append(quote(f"--array={indices}"))
            add(name, offset, label, options)
    prepare, drop = [], []
    for index, each in enumerate(at_once):
        prepare.append(f"bash {quote(plan.files.batch_script(each.name))} || sb_unprepared[{index}]=1")
        jobs = " ".join(f'"{job_id}"' for job_id in ids_of(list(each.tasks)))
        drop.append(f"[[ ${{sb_unprepared[{index}]}} ]] && sb_drop {jobs}")
    return submit_script(plan, "slurm/submit.sh", [*prepare, *before_submitting, *_in_pairs(calls), *drop])


def _dependency(succeed: list[str], end: list[str], *more: str) -> list[str]:
    """The options that make a job wait for those ids. Empty if it waits for nothing."""
    waits = [":".join([kind, *ids]) for kind, ids in (("afterok", succeed), ("afterany", end)) if ids]
    conditions = ",".join([*waits, *more])
    return [f'"--dependency={conditions}" --kill-on-invalid-dep=yes'] if conditions else []


def _in_pairs(calls: list[tuple[str, str]]) -> Iterator[str]:
    """Submits a long series of held jobs two at a time, for speed. A short series keeps its exact order."""
    for is_held, group in itertools.groupby(calls, lambda call: call[1].endswith(HOLD)):
        *first, (last_setup, last_arguments) = group
        submit = "sb_submit_ahead" if is_held and len(first) >= MANY_JOBS else "sb_submit"
        yield from (f"{setup}{submit} {arguments}" for setup, arguments in first)
        yield f"{last_setup}sb_submit {last_arguments}"
