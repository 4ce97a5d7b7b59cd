"""What `run` would submit, worked out with no side effect, no network and no cluster."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from launcher.api.submit import inputs
from launcher.api.submit.job_scripts import sbatch_scripts
from launcher.api.submit.readers import check_settings, project_readers
from launcher.backends import backend_for
from launcher.errors import InputError, Problem
from launcher.model.pipeline import Resolution
from launcher.model.work import Work
from launcher.plan.jobs import Plan, Reusable, Source, Target, history_name, make_jobs
from launcher.plan.links import make_links
from launcher.plan.private import shell_secrets


class Preview(NamedTuple):
    resolution: Resolution
    plan: Plan
    scripts: dict[str, str]
    warnings: list[Problem]

    def describe(self) -> dict[str, Any]:
        """The document of `plan --json`."""
        from launcher.config.fields.dump import describe_task

        pipeline = self.resolution.pipeline
        return {
            "job_name": pipeline.job_name,
            "cluster": self.resolution.cluster.name,
            "tasks": [describe_task(task) for task in pipeline.tasks],
            "scripts": self.scripts,
            "assumptions": list(self.plan.target.assumptions),
            "warnings": [str(warning) for warning in self.warnings],
        }


def make_plan(
    resolution: Resolution,
    target: Target,
    shards: dict[str, tuple[int, ...]] | None = None,
    inherited_needs: dict[str, tuple[str, ...]] | None = None,
    work: dict[str, Work] | None = None,
) -> Plan:
    """The run's id and code hash are placeholders, which a submission replaces."""
    pipeline, links = resolution.pipeline, make_links(resolution.pipeline, shards)
    backend, jobs = backend_for(resolution), make_jobs(pipeline, links, target.node_sizes)
    ranks = {task.name: task.resources.nodes * task.resources.ntasks_per_node for task in pipeline.tasks}
    return Plan(
        run_id="RUN_ID",
        submission=1,
        job_name=pipeline.job_name,
        project=None if resolution.cluster.host else pipeline.code.root,
        global_vars=pipeline.global_vars,
        secrets=pipeline.secrets,
        shell_secrets=shell_secrets(),
        cluster=resolution.cluster,
        target=target,
        jobs=tuple(replace(job, allocation=backend.with_defaults(job.allocation)) for job in jobs),
        links=links,
        items={
            task.name: Source(ranks[task.for_each.task])
            for task in pipeline.tasks
            if task.for_each and not task.skip
        },
        code_hash="CODE_HASH",
        reusable={
            name: Reusable(
                inherited=(inherited_needs or {}).get(name, ()),
                history_name=history_name(pipeline, name),
                work=(work or {}).get(name),
            )
            for name in (task.name for task in pipeline.tasks if task.reuse)
        },
    )


def preview(resolution: Resolution) -> Preview:
    backend = backend_for(resolution)
    target = backend.assume()
    if problems := [*inputs.refusals(resolution, backend, target.runtime), *sbatch_scripts(resolution)]:
        raise InputError(problems)
    code = resolution.pipeline.code
    files = {"": code.root, **code.extra}
    files |= inputs.bundled_files(resolution.pipeline, lambda path: inputs.is_among(path, files))
    warnings = [
        *resolution.warnings,
        *check_settings(resolution, project_readers(resolution)),
        *inputs.missing_files(resolution, lambda path: inputs.is_among(path, files)),
        *inputs.placeholder_images(resolution),
        *inputs.unset_secrets(resolution),
    ]
    plan = make_plan(resolution, target)
    scripts = {path.name: text for path, text in backend.render(plan).items()}
    return Preview(resolution, plan, scripts, list(dict.fromkeys(warnings)))
