"""`Run`, a handle on a running or finished run. All its state comes from the run folder."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from launcher.agent import files
from launcher.agent.specs import COMMAND
from launcher.api.live.moment import Moment, read_moment
from launcher.api.live.ranks import LiveShard, live_shards, require_owner, require_task
from launcher.api.results.params import Params, ParamsReader, Place
from launcher.backends import get_backend
from launcher.backends.base import Backend
from launcher.errors import InputError, Notify, TargetError, warn
from launcher.model.graph import runnable_order
from launcher.model.names import as_list, split_names
from launcher.model.options import as_words
from launcher.model.states import LIVE
from launcher.state.document import describe_run
from launcher.state.monitor import Monitor
from launcher.state.reader import StateReader
from launcher.state.services import is_up
from launcher.state.tasks import TaskState
from launcher.store import final_status, tags
from launcher.store.labels import note_and_overrides
from launcher.store.paths import runs_folder
from launcher.store.runs import RunRecord, find_run, load_pipeline, load_run, run_ids, runs_tagged

if TYPE_CHECKING:
    from launcher.api.live.enter import Door
    from launcher.api.live.forward import Forwarder
    from launcher.api.submit.earlier import Source
    from launcher.api.submit.submission import Choices

Status = final_status.Status


class Run:
    """Made by `submit` and `open_run`."""

    def __init__(self, record: RunRecord, backend: Backend | None = None) -> None:
        self.record, self.run_id = record, record.run_id
        self._backend = backend
        self._tasks: list[TaskState] | None = None

    def __repr__(self) -> str:
        return f"Run({self.run_id!r})"

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        """However a `with` block ends, the run does not outlive it."""
        if not self.record.visit:
            self.cancel()

    @cached_property
    def backend(self) -> Backend:
        return self._backend or get_backend(self.record.cluster)

    @cached_property
    def monitor(self) -> Monitor:
        if self.record.visit:
            from launcher.api.visits import VisitMonitor

            return VisitMonitor(self.record, self.backend.transport)
        return self.backend.monitor(self.record)

    @cached_property
    def credentials(self) -> list[str]:
        """Their values, as far as this shell has them. A task may print one that another task saved."""
        if not any(each.with_secrets for each in self.record.submissions):
            return []
        from launcher.plan.private import credentials_of

        return credentials_of(self.record)

    @cached_property
    def _reader(self) -> StateReader:
        return StateReader(self.record, self.monitor)

    @property
    def trouble(self) -> str | None:
        """Why the state may be out of date: the cluster or its scheduler did not answer."""
        return self.monitor.trouble

    @property
    def is_settled(self) -> bool:
        """Whether it is over, its jobs and secrets are gone, and its final status is stored."""
        return final_status.has_status(self.record.folder, self.record.latest.number)

    def status(self) -> Status:
        """What `status --json` prints."""
        self._catch_up()
        stored = final_status.load_status(self.record.folder, self.record.latest.number)
        return self._with_tags(stored or self._describe(with_metrics=True))

    def summary(self) -> Status:
        """The status without metrics: of each task, only its name, state and shards."""
        self._catch_up()
        stored = final_status.load_summary(self.record.folder, self.record.latest.number)
        return self._with_tags(stored or final_status.summary_of(self._describe(with_metrics=False)))

    def _with_tags(self, status: Status) -> Status:
        """They may change after the final status is stored."""
        told = {} if "note" in status else note_and_overrides(self.record)
        return status | told | {"tags": tags.read_tags(self.record.folder.root)}

    def tag(self, *names: str) -> list[str]:
        """Adds these tags, and returns all that it has."""
        for name in [*map(tags.check_tag, names)]:
            require_owner(self.record)
            tags.add_tag(self.record.folder, name)
        return tags.read_tags(self.record.folder.root)

    def untag(self, *names: str) -> list[str]:
        require_owner(self.record)
        for name in names:
            tags.remove_tag(self.record.folder, name)
        return self.tag()

    @cached_property
    def moment(self) -> Moment:
        """Its results as they were when this was first asked, so that a table's columns fit its rows."""
        self._catch_up()
        is_final = bool(final_status.load_summary(self.record.folder, self.record.latest.number))
        return read_moment(self.record, self.tasks(), is_final, lambda: self.backend.transport)

    def distinct_params(self) -> list[dict[str, Any]]:
        return self._distinct(self.moment.params, is_final=self.moment.is_final)

    def _distinct(self, found: Mapping[Place, Params], *, is_final: bool) -> list[dict[str, Any]]:
        """Final ones are stored, so that `--where` need not open the run."""
        params = list({repr(each.values): each.values for each in found.values()}.values())
        if is_final and not self._reader.lacks_a_result:
            final_status.save_params(self.record.folder, self.record.latest.number, params)
        return params

    def wait(self, timeout: float | None = None) -> Status:
        """The final status. Raises TimeoutError if the run is still live after `timeout` seconds."""
        self._catch_up()
        deadline = None if timeout is None else time.monotonic() + timeout
        for tasks in () if self.is_settled else self.watch():
            if deadline and time.monotonic() > deadline and any(task.is_live for task in tasks):
                raise TimeoutError(f"run {self.run_id} has not ended after {timeout:g} s")
        return self.status()

    def cancel(self, task: str | None = None, *, wait: bool = True) -> Status | None:
        """Stops this run, or one task and those that need it. Tasks that have ended keep their state."""
        self._catch_up()
        if task is not None:
            self._cancel_task(task, wait)
            return self.status() if wait else None
        if not final_status.load_summary(self.record.folder, self.record.latest.number):
            self.monitor.cancel()
        return self.wait() if wait else None

    def _cancel_task(self, name: str, wait: bool) -> None:
        require_owner(self.record)
        require_task(self.record, name)
        if any(each.name == name for each in self.record.services):
            raise InputError(f"{name} is a service, and stops with the last task that uses it; cancel those")
        if not any(each.is_live and each.record.name == name for each in self.tasks()):
            return
        needs = {each.name: each.parents for each in self.record.tasks if each.when == "success"}
        doomed = {name: None}
        for each in runnable_order(needs):
            if not doomed.keys().isdisjoint(needs.get(each, ())):
                doomed[each] = None
        self.monitor.cancel(list(doomed)[::-1])  # so that none starts when the task ends
        for states in self.watch() if wait else ():
            if not any(each.is_live and each.record.name == name for each in states):
                return

    def prune(
        self, task: str, *points: str | int, wait: bool = True, notify: Notify = lambda message: None
    ) -> Status:
        """Stops the shards with these numbers, or values such as `lr=1.2`, and their followers."""
        from launcher.api.live.pruning import choose_shards, send_markers

        self._catch_up()
        require_owner(self.record)
        require_task(self.record, task)
        doomed = choose_shards(self.record, self.tasks(), task, [*map(str, points)], notify)
        send_markers(self.record.folder, self.record.job_folder, self.backend.transport, doomed)
        for tasks in self.watch() if wait else ():
            shards = {each.record.name: each.shards for each in tasks}
            if not any(shards[name][number].verdict.state in LIVE for name, number in doomed):
                break
        return self.status()

    def top(self) -> list[dict[str, Any]]:
        """What `top --json` prints."""
        from launcher.api.live.top import describe_ranks

        shards = self._own_live_shards()
        return describe_ranks(self.record, self.backend.transport, shards)

    def stacks(
        self, task: str | None = None, *, notify: Notify = lambda message: None
    ) -> list[dict[str, Any]]:
        """What `stacks --json` prints."""
        from launcher.api.live.stacks import ask_stacks
        from launcher.api.programs import send_py_spy

        if not (shards := self._own_live_shards(task)):
            return []
        send_py_spy(self.backend.transport, self.record.library, notify)
        return ask_stacks(
            self.backend.transport, shards, {each.name: each.ranks for each in self.record.services}
        )

    def exec(
        self,
        task: str,
        command: Sequence[str] = (),
        *,
        rank: int = 0,
        shard: int | None = None,
        service: str | None = None,
    ) -> int:
        """Runs `command`, or bash, in a rank's live sandbox, and returns its exit code."""
        return self._door(task, shard, service, rank).run_command(command)

    def forward(
        self,
        task: str,
        target: str | int | None = None,
        *,
        port: int = 0,
        rank: int = 0,
        shard: int | None = None,
        notify: Notify = lambda message: None,
    ) -> "Forwarder":
        """A server on loopback for `target`, a service's name or a port. Its `serve_forever()` relays.

        It waits while the task is in the queue or installs, and serves only this user. If `task` is a
        shared service, `target` may be left out.
        """
        from launcher.api.live.enter import NotBegun
        from launcher.api.live.forward import Forwarder

        if target is None and all(each.name != task for each in self.record.services):
            require_task(self.record, task)
            raise InputError(f"say what to forward from task {task}: a service's name, or a port")
        target = task if target is None else target
        service = None if str(target).isdecimal() else str(target)
        has_told = False
        while True:
            try:
                door = self._door(task, shard, service, rank)
                return Forwarder(door, None if service else int(target), port, notify)
            except NotBegun:
                state = self.state_of(task)
                is_live = (
                    state.is_live
                    if shard is None
                    else shard in state.shards and state.shards[shard].verdict.state in LIVE
                )
                if not is_live:
                    raise
            if not has_told:
                notify(f"waiting for task {task} to begin its command")
                has_told = True
            time.sleep(1)

    def usage(self) -> list[dict[str, Any]]:
        """The tasks of `usage --json`: what each asked for and used, and what to change."""
        from launcher.api.live.advice import report_usage
        from launcher.plan.servers import with_servers

        self._catch_up()
        asked = {task.name: task for task in with_servers(load_pipeline(self.record)).tasks}
        states = (each for each in self.with_services(self.tasks()) if not each.record.skip)
        return [report_usage(asked[each.record.name], each) for each in states if each.record.name in asked]

    def _own_live_shards(self, task: str | None = None) -> list[LiveShard]:
        self._catch_up()
        require_owner(self.record)
        require_task(self.record, task)
        return live_shards(self.record, self.with_services(self.tasks()), task)

    def _door(self, task: str, shard: int | None, service: str | None, rank: int) -> "Door":
        from launcher.api.live import enter

        name = (service or task).partition(".")[0]
        if any(each.name == name and task in (name, *each.users) for each in self.record.services):
            task, service, shard = name, service or name, shard if task == name else None
        chosen = enter.choose_shard(self.record, task, self._own_live_shards(task), shard)
        step = enter.service_step(chosen, service) if service else COMMAND
        return enter.Door(self.record, self.backend, enter.find_place(chosen, step, rank, self.tasks))

    def resume(
        self,
        overrides: Sequence[str] = (),
        *,
        current_code: bool = False,
        rerun: Sequence[str] = (),
        reuse: bool = True,
        hold: str | None = None,
        pack: int | None = None,
        time: int | str | None = None,
    ) -> "Run":
        """Reruns the tasks that did not succeed, and those in `rerun` with their dependents. The id stays."""
        from launcher.api.submit.submission import Choices

        choices = Choices(rerun=rerun, may_reuse=reuse, notify=warn)
        return self.resume_with(
            as_list(overrides), choices, current_code=current_code, hold=hold, pack=pack, time=time
        )

    def resume_with(
        self,
        overrides: Sequence[str],
        choices: "Choices",
        *,
        current_code: bool,
        hold: str | None,
        pack: int | None,
        time: int | str | None,
    ) -> "Run":
        from launcher.api.submit.resuming import resume_run
        from launcher.config.merge.pipeline import Options

        if self.record.visit:
            raise InputError(
                f"only its owner can resume run {self.run_id}, on the machine that submitted it; "
                "`launcher rerun` starts one of your own"
            )
        state = self.status()["state"]  # first, since it may switch to a newer submission
        allocation = Options(hold=hold, pack=pack, time=time)
        launched = resume_run(
            self.monitor,
            state,
            self.tasks(),
            overrides,
            choices,
            current_code=current_code,
            allocation=allocation,
        )
        return Run(*launched) if launched else self

    def rerun(
        self,
        overrides: Sequence[str] = (),
        *,
        args: Sequence[str] = (),
        cluster: str | None = None,
        tag: str | Sequence[str] = (),
        reuse: bool = True,
        hold: str | None = None,
        pack: int | None = None,
        time: int | str | None = None,
    ) -> "Run":
        """A new run with this one's code, settings, images and package versions. It warns of gaps."""
        from launcher.api.submit.submission import Choices

        choices = Choices(may_reuse=reuse, tags=split_names(tag), notify=warn)
        return self.rerun_with(
            as_list(overrides),
            choices,
            cluster=cluster,
            words=as_words(args),
            hold=hold,
            pack=pack,
            time=time,
        )

    def rerun_with(
        self, overrides: Sequence[str], choices: "Choices", *, cluster: str | None, **flags: Any
    ) -> "Run":
        from launcher.api.submit.repeating import repeat_run
        from launcher.api.visits import cluster_to_repeat_on
        from launcher.config.merge.pipeline import Options

        target = cluster_to_repeat_on(self.record, cluster)
        self.code_archive()
        return Run(
            *repeat_run(
                self.as_source(),
                overrides,
                Options(**flags),
                target,
                choices,
                lambda name: open_run(name).as_source(),
            )
        )

    def as_source(self) -> "Source":
        from launcher.api.submit.earlier import Source

        self._catch_up()
        tasks = self.tasks()
        if self.trouble and self.monitor.is_behind and self.record.visit:
            raise TargetError(f"run {self.run_id} cannot be read: {self.trouble}")
        if self.record.visit and load_pipeline(self.record).global_vars:
            self.code_archive()  # it shows which variables went into the outputs
        return Source(self.record, tasks)

    def code_archive(self) -> Path:
        if self.record.visit:
            from launcher.api.visits import fetch_code

            fetch_code(self.record, self.backend.transport)
        return self.record.files.code_archive

    def tasks(self, *, with_logs: bool = False) -> list[TaskState]:
        """The state now, shard by shard."""
        if self._tasks is None or self._may_change(self._tasks):
            self._tasks = self._reader.read()
            for _ in range(2):  # a second round asks accounting about what the queue has forgotten
                urgent = self._reader.awaits_scheduler or self.monitor.is_cancelled
                if not self._may_change(self._tasks) or not self.monitor.refresh(
                    urgent=urgent, with_logs=with_logs
                ):
                    break
                self._tasks = self._reader.read()
            if self._is_live(self._tasks):
                self.monitor.forget_secrets([task.record.name for task in self._tasks if not task.is_live])
        return self._tasks

    def with_services(self, tasks: list[TaskState]) -> list[TaskState]:
        """`tasks`, after the shared services as they were at that moment."""
        return [*self._reader.services, *tasks]

    def state_of(self, name: str) -> TaskState:
        """Of a task or a shared service."""
        return next(each for each in self.with_services(self.tasks()) if each.record.name == name)

    def _is_live(self, tasks: list[TaskState]) -> bool:
        return any(task.is_live for task in tasks) or any(map(is_up, self._reader.services))

    def _may_change(self, tasks: list[TaskState]) -> bool:
        return self._is_live(tasks) or self.monitor.is_behind

    def watch(self, *, with_logs: bool = False) -> Iterator[list[TaskState]]:
        """Polls the tasks' states until the run ends. The last item has the final states."""
        began, costs = time.monotonic(), (0.0, 0.0)
        while True:
            before = time.process_time()
            tasks = self.tasks(with_logs=with_logs)
            costs = (costs[1], time.process_time() - before)
            yield tasks
            if not self._is_live(tasks):
                return
            # Polling may take a twentieth of a core. A single slow poll, such as the first, does not count.
            affordable = min(20 * min(costs), 5)
            self.monitor.pause(max(affordable, min(0.5, 0.005 + (time.monotonic() - began) / 100)))

    def fetch_logs(self, notify: Notify) -> None:
        """The logs of a remote run come to this machine only when someone wants them."""
        try:
            self.monitor.fetch_records(notify, with_logs=True)
        except TargetError as error:
            notify(f"warning: showing only what was fetched before: {error}")

    def _catch_up(self) -> None:
        """Switches to the newest submission, if this or another process has resumed the run."""
        following = self.record.folder.submission(self.record.latest.number + 1)
        if not self.record.visit and files.exists(following.root):
            self.record, self._tasks = load_run(self.run_id), None
            for name in ("monitor", "_reader", "moment"):
                vars(self).pop(name, None)

    def _describe(self, *, with_metrics: bool) -> Status:
        tasks = self.tasks()
        status = describe_run(self.monitor, tasks, self._reader.services, with_metrics=with_metrics)
        all_succeeded = all(task.record.skip or (task.is_done and not task.pruned) for task in tasks)
        if not self._may_change(tasks) and self.monitor.clear(succeeded=all_succeeded):
            # A result may still arrive with its metrics. The summary has none, and vouches for the success.
            is_whole = with_metrics and not self._reader.lacks_a_result
            save = final_status.save_status if is_whole else final_status.save_summary
            save(self.record.folder, self.record.latest.number, status)
            with suppress(InputError):  # the state is known without its pipeline
                self._distinct(ParamsReader(self.record, tasks).read(), is_final=True)
        elif with_metrics and (shards := live_shards(self.record, tasks)):
            from launcher.api.live.top import add_news

            with suppress(TargetError):  # the states are known without it
                add_news(status, self.record, self.backend.transport, shards)
        return status


def open_run(name: str | os.PathLike[str] | Run | Mapping[str, Any]) -> Run:
    """`name` is an id, a unique prefix of one, a tag, `last` or a path; or else a `Run` or its status."""
    found: object = os.fspath(name) if isinstance(name, os.PathLike) else name
    if isinstance(name, Run):
        found = name.record.visit.path if name.record.visit else name.run_id
    elif isinstance(name, Mapping):
        found = name.get("run_id")
        found = found if (runs_folder() / str(found)).exists() else name.get("run_dir", found)
    if not isinstance(found, str):
        raise InputError(f"this {type(name).__name__} names no run; give a run's id, a Run, or its status")
    if "/" not in found:
        return Run(find_run(found))
    from launcher.api.visits import open_path

    return Run(open_path(found))


def open_source(run: "str | Run | None", continued: "str | Run | None" = None) -> "Source | None":
    """For `--from` and `--continue`."""
    if continued is None:
        return None if run is None else open_run(run).as_source()
    if run is not None:
        raise InputError("--continue also takes the outputs of the tasks that do not run; leave out --from")
    source = open_run(continued).as_source()._replace(is_continued=True)
    is_shared = isinstance(continued, str) and len(runs_tagged(continued, run_ids())) > 1
    return source._replace(tag=str(continued)) if is_shared else source
