"""Slurm, with a job or a job array for each task."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from launcher.agent.login import site
from launcher.agent.login.orders import SubmitOrders
from launcher.backends.base import Survey
from launcher.backends.slurm.client import SlurmClient, has_default_size
from launcher.backends.slurm.item_scripts import render_item_files
from launcher.backends.slurm.preparation_scripts import (
    option_if_refused,
    preparation_options,
    render_preparations,
    with_assumed_images,
)
from launcher.backends.slurm.script import (
    command_line_options,
    render_batch_script,
    render_job_spec,
    spec_file,
)
from launcher.backends.slurm.submit_orders import array_pieces, order_jobs, render_orders
from launcher.errors import Problem
from launcher.model.pipeline import Pipeline, Resolution
from launcher.plan.jobs import Job, Plan, programs_of
from launcher.plan.preparations import LOGIN, REFUSED_PREPARATION
from launcher.transport.questions import Question

if TYPE_CHECKING:
    from launcher.store.snapshot import Snapshot


def script_of(plan: Plan, job: Job) -> str:
    """`job` is one of `as_queued`."""
    if group := plan.groups_by_name.get(job.task.name):
        from launcher.backends.slurm.allocation.groups import render_group_script

        return render_group_script(plan, group, job.allocation)
    return render_batch_script(plan, job)


class JobsBackend(SlurmClient):
    forms_groups = True

    def refusals(self, resolution: Resolution) -> Iterator[Problem]:
        users = {task.name: task for task in resolution.pipeline.tasks if task.uses}
        for key, program in programs_of(resolution.pipeline) if users else ():
            from launcher.backends.slurm.allocation.sizes import refusals

            if user := users.get(key.split(".")[1]):
                place, fix = f"the job of service {user.uses[0]}", "give each task a service of its own"
                yield from refusals(resolution, key, program, place, fix)

    def as_queued(self, plan: Plan) -> Plan:
        if not plan.groups:
            return plan
        from launcher.backends.slurm.allocation.groups import sized_jobs

        return replace(plan, jobs=sized_jobs(plan))

    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: "Snapshot | None") -> Survey:
        sized = [task for task in pipeline.running if has_default_size(task)]
        return self._survey_for_queue(pipeline, paths, snapshot, sized)

    def render(self, plan: Plan) -> dict[Path, str]:
        plan = with_assumed_images(plan)
        files = render_preparations(plan) | render_item_files(plan)
        if plan.groups:
            from launcher.backends.slurm.allocation.groups import render_groups

            files |= render_groups(plan)
        for job in (job for job in plan.jobs if not (job.task.uses or job.task.is_server)):
            files[plan.files.batch_script(job.task.name)] = render_batch_script(plan, job)
            files[spec_file(plan, job.task.name)] = render_job_spec(plan, job)
        return files | super().render(plan) | {plan.files.submit_orders: render_orders(self._orders(plan))}

    def _orders(self, plan: Plan) -> SubmitOrders:
        return order_jobs(plan)

    def try_out(self, plan: Plan) -> Iterator[tuple[str, str | None]]:
        from launcher.backends.slurm.queue import tidy_complaint

        trials: list[tuple[str, str, Question[str | None]]] = []  # with the task, and how a refusal begins
        for job in plan.jobs:
            indices = next(iter(array_pieces(job, plan.target.max_array_size).values()))
            trial = site.Trial(script_of(plan, job), [[f"--array={indices}"] if indices else []])
            trials.append((job.task.name, "", Question(site.refusal_of, trial)))
            if self.cluster.prepare_on not in (None, LOGIN):  # last, so that its refusal is the one reported
                options = [*command_line_options(preparation_options(plan, job)), "--wrap=:"]
                trial = site.Trial("", [options, [*options, *filter(None, [option_if_refused(plan, job)])]])
                trials.append((job.task.name, REFUSED_PREPARATION, Question(site.refusal_of, trial)))
        self.transport.settle([question for _, _, question in trials], timeout=600)
        refusals = {
            task: start + tidy_complaint(each.answer)
            for task, start, each in trials
            if each.answer is not None
        }
        return ((job.task.name, refusals.get(job.task.name)) for job in plan.jobs)
