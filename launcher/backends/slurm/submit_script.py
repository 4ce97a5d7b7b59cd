"""The script that submits a plan's batch scripts. Pure: a plan in, text out."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from launcher.backends.slurm.preparation_scripts import option_choices
from launcher.backends.slurm.script import job_name
from launcher.model.ranges import format_ranges
from launcher.plan.jobs import Job, Plan
from launcher.plan.preparations import LOGIN, Preparation, plan_preparations, tasks_to_outwait
from launcher.plan.shell import assignments, join, quote

MANY_JOBS = 16
HOLD = "--hold"


class _Sbatch(NamedTuple):
    """One sb_submit call, as bash: `job` is its first four arguments, and `setup` runs before it."""

    job: str
    options: list[str]
    setup: str = ""

    def lines(self, function: str) -> list[str]:
        return [*filter(None, [self.setup]), " ".join([function, self.job, *self.options])]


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


def render_submit_script(plan: Plan) -> str:
    folder = plan.folder
    pieces = {job.task.name: array_pieces(job, plan.target.max_array_size) for job in plan.jobs}
    preparations = plan_preparations(plan)
    queued, at_once = ([], preparations) if plan.cluster.prepare_on == LOGIN else (preparations, [])
    several = sum(map(len, pieces.values())) + len(preparations) > 1
    lines = [
        "#!/bin/bash",
        assignments(ledger=folder.ledger(plan.submission)),
        assignments(cancel_marker=folder.cancel_marker(plan.submission)),
        assignments(secrets=folder.secrets),
        f"source {quote(plan.files.library / 'slurm/submit.sh')} || exit",
        f"cd -- {quote(folder.root)} || exit",
        "",
    ]
    calls: list[_Sbatch] = []
    positions: dict[str, list[int]] = defaultdict(list)  # each task's indices in `calls` and in $sb_ids
    prepared_by: dict[str, list[int]] = defaultdict(list)
    for position, each in enumerate(queued):
        calls.append(_submit_preparation(plan, each, positions[each.after] if each.after else []))
        positions[each.name].append(position)
        for task in each.tasks:
            prepared_by[task].append(position)
    for index, each in enumerate(at_once):
        lines.append(f"bash {quote(plan.files.batch_script(each.name))} || sb_unprepared[{index}]=1")
    to_outwait = tasks_to_outwait(plan, preparations)
    shard_ids: dict[str, dict[int, str]] = defaultdict(dict)
    twins = {name for job in plan.jobs for name in (*job.twins_succeed, *job.twins_end)}

    def ids_of(whole: list[int], twins: tuple[str, ...], shard: int) -> list[str]:
        own = [shard_ids[name][shard] for name in twins if shard in shard_ids[name]]
        return [*(f"${{sb_ids[{position}]}}" for position in whole), *own]

    for job in plan.jobs:
        name, has_twins = job.task.name, bool(job.twins_succeed or job.twins_end)
        after_success = [position for need in job.after_success for position in positions[need]]
        after_success += prepared_by[name]
        after_end = [position for need in to_outwait[name] for position in positions[need]]
        if name in twins:
            position_of = {offset: len(calls) + number for number, offset in enumerate(pieces[name])}
            for shard in job.shards:
                index = 0 if has_twins else shard % plan.target.max_array_size
                shard_ids[name][shard] = f"${{sb_ids[{position_of[shard - index]}]}}_{index}"
        for number, (offset, indices) in enumerate(pieces[name].items()):
            # The pieces of a throttled array run one after another. Side by side, they would exceed the
            # throttle.
            previous = positions[name][-1:] if job.throttle and not has_twins else []
            conditions = [
                ":".join([kind, *parents])
                for kind, parents in (
                    ("afterok", ids_of(after_success, job.twins_succeed, offset)),
                    ("afterany", ids_of(after_end + previous, job.twins_end, offset)),
                )
                if parents
            ]
            options, label = [HOLD] if several and not conditions else [], offset
            if job.throttle and has_twins:  # use `throttle` job names; `singleton` runs one of each at a time
                label = number % job.throttle
                conditions.append("singleton")
            if conditions:
                options.append(f'"--dependency={",".join(conditions)}" --kill-on-invalid-dep=yes')
            if indices:
                options.append(quote(f"--array={indices}"))
            positions[name].append(len(calls))
            script = plan.files.batch_script(name)
            calls.append(_Sbatch(join([name, offset, job_name(plan, job, label), script]), options))
    lines += _submit_lines(calls)
    for index, each in enumerate(at_once):
        ids = " ".join(f'"${{sb_ids[{position}]}}"' for task in each.tasks for position in positions[task])
        lines.append(f"[[ ${{sb_unprepared[{index}]}} ]] && sb_drop {ids}")
    return "\n".join([*lines, "sb_release", ""])


def _submit_lines(calls: list[_Sbatch]) -> Iterator[str]:
    """Submits a long series of held jobs two at a time, for speed. A short series keeps its exact order."""
    for is_held, group in itertools.groupby(calls, lambda call: call.options == [HOLD]):
        *first, last = group
        function = "sb_submit_ahead" if is_held and len(first) >= MANY_JOBS else "sb_submit"
        yield from (line for call in first for line in call.lines(function))
        yield from last.lines("sb_submit")


def _submit_preparation(plan: Plan, preparation: Preparation, parents: list[int]) -> _Sbatch:
    script = plan.files.batch_script(preparation.name)
    options = [
        f'"--dependency=afterok:${{sb_ids[{parent}]}}" --kill-on-invalid-dep=yes' for parent in parents
    ] or [HOLD]
    choices = ["\n".join(each) for each in option_choices(plan, preparation)]
    setup = ""
    if len(choices) > 1:
        setup = f"sb_choose_options {join([script, *choices])}"
        options.append('"${sb_options[@]}"')
    return _Sbatch(join([preparation.name, 0, job_name(plan, preparation), script]), options, setup)
