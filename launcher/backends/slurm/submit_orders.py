"""What agent/login/submit.py is to submit. Pure: a plan in, data out."""

from collections import defaultdict
from collections.abc import Sequence

from launcher.agent import wire
from launcher.agent.login.orders import JobOrder, LoginPreparation, SubmitOrders
from launcher.agent.login.submit import HOLD
from launcher.backends.slurm.item_scripts import closing_name
from launcher.backends.slurm.preparation_scripts import choices_for_small_job, option_choices
from launcher.backends.slurm.script import job_name
from launcher.model.ranges import format_ranges
from launcher.plan.groups import one_job_each
from launcher.plan.jobs import Job, Plan
from launcher.plan.preparations import LOGIN, jobs_waiting_for, plan_preparations


def array_pieces(job: Job, max_array_size: int) -> dict[int, str | None]:
    """The `--array` value of each job of the task, by shard offset. MaxArraySize may force several jobs.

    With `needs_each`, every shard is its own job. Slurm's `aftercorr` cannot wait for a shard that is allowed
    to fail, and it waits for the whole array if the matching shard ran in an earlier submission.
    """
    if job.task.resources.array is None or job.task.for_each:
        return {0: None}
    if job.twins_succeed or job.twins_end:
        return dict.fromkeys(sorted(job.shards), "0")
    pieces: dict[int, list[int]] = defaultdict(list)
    for shard in sorted(job.shards):
        index = shard % max_array_size
        pieces[shard - index].append(index)
    throttle = f"%{job.throttle}" if job.throttle else ""
    return {offset: format_ranges(indices) + throttle for offset, indices in pieces.items()}


def submit_orders(plan: Plan, preparations: list[LoginPreparation], jobs: list[JobOrder]) -> SubmitOrders:
    folder, number = plan.folder, plan.submission
    return SubmitOrders(
        str(folder.root), str(folder.ledger(number)), str(folder.cancel_marker(number)), preparations, jobs
    )


def render_orders(orders: SubmitOrders) -> str:
    """With a line for each job, since `launcher plan` shows it."""
    return wire.dumps(orders).replace('{"task": ', '\n  {"task": ') + "\n"


def order_jobs(plan: Plan) -> SubmitOrders:
    """A job for each task, or piece of its array, after those that prepare for it."""
    preparations = plan_preparations(plan)
    waiting = one_job_each(plan.groups, jobs_waiting_for(plan, preparations))
    pieces = {job.task.name: array_pieces(job, plan.target.max_array_size) for job in waiting}
    queued, on_login = ([], preparations) if plan.cluster.prepare_on == LOGIN else (preparations, [])
    several = sum(map(len, pieces.values())) + len(preparations) > 1
    shards = {job.task.name: set(job.shards) for job in plan.jobs}
    jobs: list[JobOrder] = []
    positions: dict[str, dict[int, int]] = defaultdict(dict)  # in `jobs`, by task and shard offset

    def add(
        name: str, offset: int, label: int, options: list[str], waits: str, choices: list[list[str]]
    ) -> None:
        own = closing_name(name) if name in plan.items else name  # the shards of items are submitted later
        positions[name][offset], script = len(jobs), str(plan.files.batch_script(own))
        held = [HOLD] if several and not waits else []
        jobs.append(
            JobOrder(name, offset, job_name(plan, own, label), script, held + options, waits or None, choices)
        )

    def id_of_shard(name: str, shard: int) -> str:
        index = 0 if shard in positions[name] else shard % plan.target.max_array_size
        return f"{{{positions[name][shard - index]}}}_{index}"

    def ids_of(whole: Sequence[str], twins: Sequence[str] = (), shard: int = 0) -> list[str]:
        own = [id_of_shard(name, shard) for name in twins if shard in shards[name]]
        return [*(f"{{{each}}}" for name in whole for each in positions[name].values()), *own]

    for each in queued:
        add(
            each.name,
            0,
            0,
            [],
            _dependency(ids_of([each.after] if each.after else []), []),
            option_choices(plan, each),
        )
    for job in waiting:
        name, has_twins = job.task.name, bool(job.twins_succeed or job.twins_end)
        for number, (offset, indices) in enumerate(pieces[name].items()):
            succeed = ids_of(job.after_success, job.twins_succeed, offset)
            end, label, more = ids_of(job.after_end, job.twins_end, offset), offset, []
            if job.throttle and has_twins:  # use `throttle` job names; `singleton` runs one of each at a time
                label, more = number % job.throttle, ["singleton"]
            elif job.throttle:  # side by side, the pieces of an array would exceed its throttle
                end += ids_of([name])[-1:]
            add(
                name,
                offset,
                label,
                [f"--array={indices}"] if indices else [],
                _dependency(succeed, end, *more),
                choices_for_small_job(plan, job) if job.task.for_each else [],
            )
    first = [
        LoginPreparation(
            str(plan.files.batch_script(each.name)),
            [at for task in each.tasks for at in positions[task].values()],
        )
        for each in on_login
    ]
    environment = str(plan.folder.saved_environment(plan.submission))
    has_items = any(job.task.for_each for job in plan.jobs)
    return submit_orders(plan, first, jobs)._replace(environment=environment if has_items else None)


def _dependency(succeed: list[str], end: list[str], *more: str) -> str:
    """Empty if the job waits for nothing."""
    waits = [":".join([kind, *ids]) for kind, ids in (("afterok", succeed), ("afterany", end)) if ids]
    return ",".join([*waits, *more])
