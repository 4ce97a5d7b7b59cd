"""What `run` would submit, worked out with no side effect, no network and no cluster."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from launcher.api.submit import inputs
from launcher.api.submit.job_scripts import sbatch_scripts
from launcher.api.submit.readers import check_settings, project_readers
from launcher.api.submit.refusals import placeholder_images, refusals
from launcher.backends import backend_for
from launcher.errors import InputError, Problem
from launcher.model.pipeline import Resolution, users_by_service
from launcher.model.work import Work
from launcher.plan.crashes import risky_needs
from launcher.plan.groups import form_groups
from launcher.plan.jobs import Job, Plan, Reusable, Source, Target, history_name, make_jobs
from launcher.plan.private import shell_secrets
from launcher.plan.servers import common_work, links_with_servers, with_servers


class Preview(NamedTuple):
    resolution: Resolution
    plan: Plan
    scripts: dict[str, str]
    warnings: list[Problem]

    def describe(self) -> dict[str, Any]:
        """The document of `plan --json`."""
        from launcher.config.fields.dump import describe_service, describe_task

        pipeline = self.resolution.pipeline
        return {
            "job_name": pipeline.job_name,
            "cluster": self.resolution.cluster.name,
            "tasks": [describe_task(task) for task in pipeline.tasks],
            "services": [describe_service(service) for service in pipeline.services],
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
    pipeline, links = resolution.pipeline, links_with_servers(resolution.pipeline, shards)
    backend, jobs = backend_for(resolution), make_jobs(with_servers(pipeline), links, target.node_sizes)
    jobs, groups = form_groups(jobs, links) if pipeline.services and backend.forms_groups else (jobs, ())
    reusable = {
        name: Reusable(
            inherited=(inherited_needs or {}).get(name, ()),
            history_name=history_name(pipeline, name),
            work=(work or {}).get(name),
        )
        for name in (task.name for task in pipeline.tasks if task.reuse)
    }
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
        risky=risky_needs(pipeline, links, inherited_needs or {}),
        items={
            task.name: Source(ranks[task.for_each.task])
            for task in pipeline.tasks
            if task.for_each and not task.skip
        },
        code_hash="CODE_HASH",
        groups=groups,
        pack_seconds=resolution.pack_seconds,
        reusable=reusable | _reusable_servers(jobs, reusable),
    )


def _reusable_servers(jobs: tuple[Job, ...], reusable: dict[str, Reusable]) -> dict[str, Reusable]:
    """Like a task's own service, a shared one can read only what counts for its users."""
    found, by_service = {}, users_by_service(job.task for job in jobs)
    for server in (job for job in jobs if job.task.is_server):
        names = (task.name for task in by_service.get(server.task.name, ()))
        if users := [reusable[name] for name in names if name in reusable]:
            works = [each.work for each in users if each.work]
            found[server.task.name] = Reusable(
                inherited=tuple(
                    name for name in users[0].inherited if all(name in u.inherited for u in users)
                ),
                history_name="",
                work=common_work(works, server.shards) if works else None,
            )
    return found


def preview(resolution: Resolution) -> Preview:
    backend = backend_for(resolution)
    target = backend.assume()
    if problems := [*refusals(resolution, backend, target.runtime), *sbatch_scripts(resolution)]:
        raise InputError(problems)
    code = resolution.pipeline.code
    files = {"": code.root, **code.extra}
    files |= inputs.bundled_files(resolution.pipeline, lambda path: inputs.is_among(path, files))
    warnings = [
        *resolution.warnings,
        *check_settings(resolution, project_readers(resolution)),
        *inputs.missing_files(resolution, lambda path: inputs.is_among(path, files)),
        *placeholder_images(resolution),
        *inputs.unset_secrets(resolution),
    ]
    plan = make_plan(resolution, target)
    scripts = {path.name: text for path, text in backend.render(plan).items()}
    return Preview(resolution, plan, scripts, list(dict.fromkeys(warnings)))
