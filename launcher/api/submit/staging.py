"""Writing a submission into the run folder, and getting it to the job folder."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from launcher.agent.login.job_folder import make_job_folder
from launcher.api.programs import send_py_spy, send_uv
from launcher.backends.base import Backend
from launcher.backends.survey import library_questions
from launcher.config.fields.dump import to_yaml
from launcher.errors import Notify, TargetError
from launcher.model.labels import Labels
from launcher.model.options import is_same, last_values, text_of
from launcher.model.pipeline import Pipeline, Resolution, Task, word_text
from launcher.plan.jobs import Plan, Target
from launcher.plan.packages import pip_arguments
from launcher.plan.work.paths import named_paths, swept_paths
from launcher.store.contents import contents_of
from launcher.store.files import link_or_copy, write_atomically
from launcher.store.given_secrets import save_secrets
from launcher.store.labels import save_written
from launcher.store.paths import RunFolder, code_store
from launcher.store.runs import Inherited
from launcher.store.snapshot import Snapshot
from launcher.transport.questions import Question

Origins = dict[str, dict[str, dict[str, Any]]]
"""By task and shard, what made the results that come from before this submission."""


class Carried(NamedTuple):
    """What is known of the run's results, also of those from before this submission."""

    made_by: Origins
    labels: Labels | None
    inherited: Mapping[str, Inherited]


class Ready(NamedTuple):
    """Everything that was found out before anything is written."""

    resolution: Resolution
    backend: Backend
    target: Target
    snapshot: Snapshot
    provenance: dict[str, Any]
    shipped: object = None  # what the snapshot was made of, if it is of the project as it is now
    paths_in_code: dict[str, set[str]] = {}  # noqa: RUF012  # by task; known only with `shipped`

    def named_paths(self, task: Task) -> list[str]:
        cluster, in_code = self.resolution.cluster, self.paths_in_code.get(task.name, ())
        swept = (path for each in swept_paths(task, cluster, self.target).values() for path in each)
        return [*named_paths(task, cluster, self.target, in_code), *swept]


def stage_files(
    folder: RunFolder, plan: Plan, ready: Ready, notify: Notify, earlier: Carried | None = None
) -> None:
    pipeline, backend, snapshot = ready.resolution.pipeline, ready.backend, ready.snapshot
    files = folder.submission(plan.submission)
    files.root.mkdir(parents=True, exist_ok=True)
    for path, text in backend.render(plan).items():
        (files.root / path.name).write_bytes(os.fsencode(text))
    for name, each in plan.reusable.items():
        if each.work:
            files.work_file(name).write_text(json.dumps(msgspec.to_builtins(each.work)))
    if any(plan.work_of(job.task.name) for job in plan.jobs):
        files.all_code.write_bytes(
            b"".join(os.fsencode(f"{each.size} {name}\0") for name, each in contents_of(snapshot).items())
        )
    link_or_copy(snapshot.archive, files.code_archive)
    files.pipeline_json.write_bytes(msgspec.json.encode(replace(pipeline, secrets={})))
    save_secrets(folder.root, pipeline.secrets)
    resolved = to_yaml(pipeline, ready.resolution.feeds.filled_in).encode()
    files.pipeline_yaml.write_bytes(resolved)
    write_atomically(folder.pipeline, resolved)
    earlier = earlier or Carried({}, None, {})
    files.provenance.write_bytes(msgspec.json.encode(_provenance(plan, pipeline, ready.provenance, earlier)))
    if earlier.labels:
        files.labels.write_bytes(msgspec.json.encode(earlier.labels))
    if ready.resolution.written:
        from launcher.config.refill import shared_text, written_text

        written = ready.resolution.written
        text = written if isinstance(written, str) else written_text(written)
        save_written(folder, text)
        if shared := shared_text(text):
            files.shared_written.write_text(shared)
    _send(folder, plan, backend, snapshot, notify)
    if any(job.task.stall for job in plan.jobs):  # the job takes stacks itself, with no launcher attached
        send_py_spy(backend.transport, plan.target.library, notify)
    if not plan.target.has_uv and any(pip_arguments(step.program) for job in plan.jobs for step in job.steps):
        send_uv(backend.transport, plan.target.library, notify)


def _provenance(plan: Plan, pipeline: Pipeline, git: dict[str, Any], earlier: Carried) -> dict[str, Any]:
    """For tasks that report on the run, as $SANDBOX_PROVENANCE."""
    return {
        "run_id": plan.run_id,
        "job_name": plan.job_name,
        "cluster": plan.cluster.name,
        **git,
        "code_hash": plan.code_hash,
        "images": {name: image.digest for name, image in plan.target.images.items()},
        "global_vars": plan.global_vars,
        "sweeps": {task.name: task.sweep for task in pipeline.tasks if task.sweep}
        | {name: each.sweep for name, each in earlier.inherited.items() if each.sweep},
        "shards": {task.name: task.resources.array.indices for task in pipeline.tasks if task.resources.array}
        | {name: sorted(map(int, each.made_by)) for name, each in earlier.inherited.items() if each.is_array},
        "fixed": _fixed_options(pipeline, earlier),
        "made_by": earlier.made_by,
        "inherited": list(earlier.inherited),
    }


def _fixed_options(pipeline: Pipeline, earlier: Carried) -> dict[str, dict[str, str]]:
    """By task, options with a global variable's name and another value, as a baseline's --model."""
    variables, found = pipeline.global_vars, dict[str, dict[str, str]]()
    if not variables:
        return found
    named, feeds = {name.replace("-", "_"): name for name in variables}, (earlier.labels or Labels()).feeds
    options = {task.name: {*last_values([*map(word_text, task.args)])} for task in pipeline.tasks}
    for task, each in earlier.inherited.items():
        own = [{(b, text_of(c)) for a, b, c in rows if a == task} for rows in each.params.values()]
        options[task] = set.intersection(*own) if own else set()
    for task, pairs in options.items():
        filled = set[str]().union(*feeds.of(task).filled.values())
        for option, value in sorted(pairs):
            name, is_literal = named.get(option.replace("-", "_")), "$" not in value and "<<" not in value
            if name and is_literal and name not in filled and not is_same(value, variables[name]):
                found.setdefault(task, {})[name] = value
    return found


def _send(folder: RunFolder, plan: Plan, backend: Backend, snapshot: Snapshot, notify: Notify) -> None:
    transport, job_folder, stored = backend.transport, plan.folder, None
    if transport.is_remote or job_folder.root.resolve() != folder.root.resolve():
        files, stored = folder.submission(plan.submission), code_store(Path(plan.target.base)) / snapshot.name
        if not plan.target.has_code:
            transport.send_file(snapshot.archive, stored, notify)
        runs = folder.root.parent
        transport.send_folder(
            runs, files.root.relative_to(runs), plan.target.runs, leave_out=files.code_archive.name
        )
    make = Question(
        make_job_folder, str(job_folder.root), str(plan.files.root), str(stored) if stored else None
    )
    transport.settle([*library_questions(plan.target), make])
    if make.answer:
        raise TargetError(f"the job folder {job_folder.root} cannot be made: {make.answer}")
    if transport.is_remote:
        folder.records.mkdir(exist_ok=True)
    elif stored and not folder.records.is_symlink():
        folder.records.symlink_to(job_folder.records)
