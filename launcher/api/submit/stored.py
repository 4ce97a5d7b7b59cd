"""A run's stored pipeline with overrides: what `resume` and `rerun` submit."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from launcher.api.submit.labelling import Earlier, stored_readers
from launcher.api.submit.readers import check_settings, project_readers
from launcher.api.submit.record import file_digest
from launcher.config.amend import History, amend_run, has_succeeded
from launcher.config.merge.pipeline import Options, with_allocation
from launcher.config.mistakes import Report
from launcher.errors import InputError, Notify, Problem, clip
from launcher.model.pipeline import Resolution
from launcher.model.secrets import MARK
from launcher.store.given_secrets import load_secrets
from launcher.store.labels import load_written
from launcher.store.runs import RunRecord


class Amended(NamedTuple):
    resolution: Resolution
    changed: list[str]  # the global variables that have a new value


class Stored(Earlier):
    def __init__(self, run: RunRecord, command: str) -> None:
        super().__init__(run)
        self.with_secrets = replace(self.pipeline, secrets=load_secrets(run.folder.root))
        self.history = History(run.cluster, self.labels.feeds, load_written(run), command)

    def amend(
        self,
        overrides: Sequence[str],
        finished: Collection[str],
        options: Options,
        notify: Notify,
        *,
        current_code: bool = False,
    ) -> Amended:
        """The `finished` tasks keep their results."""
        if options.pack is not None:
            overrides = [*overrides, f"pipeline.pack={options.pack}"]
        if current_code:
            self._refuse_edited_classes("--current-code does not build them again")
        amended = amend_run(self.with_secrets, overrides, finished, self.history, options.words)
        self._refuse_running_inherited(amended)
        changed = [  # a new credential changes no result
            name
            for name, value in amended.pipeline.global_vars.items()
            if self.pipeline.global_vars.get(name) != value and MARK not in value
        ]
        if set(changed) & set(self.history.feeds.filled_in):
            self._refuse_edited_classes(f"{self.history.command} would build them with today's")
        if changed:
            self._refuse_stale_results(amended, changed, finished)
            readers = project_readers(amended) if current_code else stored_readers(self.run, amended)
            for warning in check_settings(
                amended, readers, [each for each in changed if each in amended.feeds.set_later]
            ):
                notify(f"warning: {warning}")
        return Amended(amended, changed)

    def placed(self, resolution: Resolution, options: Options) -> Resolution:
        """With --in and --time."""
        report = Report()
        resolution = with_allocation(resolution, options, report)
        report.raise_if_any()
        seconds = resolution.pack_seconds
        return replace(resolution, pack_seconds=self.run.latest.pack_seconds if seconds is None else seconds)

    def _refuse_running_inherited(self, amended: Resolution) -> None:
        """Whatever it wrote, also in a crash, would pass for the other run's result."""
        first = self.run.submissions[0]
        for old, new in zip(self.pipeline.tasks, amended.pipeline.tasks, strict=True):
            if old.skip and not new.skip and new.name in first.inherited:
                raise InputError(
                    f"{self.history.command} cannot run {new.name}, whose outputs are from run "
                    f"{first.started_from}; start a new run"
                )

    def _refuse_edited_classes(self, why: str) -> None:
        for path, digest in self.run.submissions[0].modules.items():
            if file_digest(path) != digest:
                raise InputError(
                    f"{path} built the run's typed tasks, and has changed since; {why}. "
                    "Restore that file, or start a new run"
                )

    def _refuse_stale_results(
        self, amended: Resolution, changed: list[str], finished: Collection[str]
    ) -> None:
        """No result that is kept may have used the old values."""
        first = self.run.submissions[0]
        problems = [
            Problem(has_succeeded(task.name, f" with {name}={clip(self.pipeline.global_vars.get(name, ''))}"))
            for task in amended.pipeline.tasks
            for name in (changed if task.name in finished else ())
            if self.readers.uses(task.name, name)
        ]
        problems += [
            Problem(
                f"{self.history.command} cannot change {name}: it went into the outputs of {task}, "
                f"which are from run {first.started_from}; start a new run"
            )
            for task, labels in self.inherited.items()
            for name in changed
            if any(task in reads for reads in first.inherited_needs.values())
            if any(name in label.global_vars for label in labels.values())
        ]
        if problems:
            raise InputError(problems)
