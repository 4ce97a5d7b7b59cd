"""One pass from an outlined document to a `Resolution`."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from launcher.config.fields.keys import CODE_KEYS, PIPELINE_KEYS, SLURM_KEYS, TASK_KEYS
from launcher.config.fields.kinds import read_fields, read_key
from launcher.config.fields.reader import Reader
from launcher.config.merge import checks, shared
from launcher.config.merge.added_words import contradictions, with_words
from launcher.config.merge.assemble import (
    assemble_service,
    assemble_task,
    baselines_of,
    shard_count,
    take_shards,
)
from launcher.config.merge.feeds import Tracer, changes_work, effects_in, typed_overrides, with_sources
from launcher.config.merge.for_each import producer_of
from launcher.config.merge.includes import FILES_READ
from launcher.config.merge.layers import check_name
from launcher.config.merge.modelopt_preset import CommandLine, ModelOpt
from launcher.config.merge.numbering import with_numbering
from launcher.config.merge.outline import FILLED_IN, check_task_count
from launcher.config.merge.settings import Layer, Setting, origin_of, setting, value_of
from launcher.config.merge.tasks import TaskStack
from launcher.config.mistakes import Report, unknown
from launcher.config.profiles import Profile
from launcher.config.syntax.nodes import Node, Source
from launcher.config.syntax.secrets import Hider
from launcher.config.syntax.variables import Variables, check_sendable
from launcher.errors import InputError, Mistake, Problem, clip, quoted
from launcher.model import graph
from launcher.model.labels import Feed, Feeds
from launcher.model.names import split_names
from launcher.model.pipeline import Code, Origin, Pipeline, Resolution, Service, Task, shell_name
from launcher.model.units import MAX_SHARDS

_MAX_SETTINGS = 2_000_000
_MAX_REPLICAS, _MAX_REPLICAS_IN_RUN = 1_000, 20_000


class PartlyResolved(InputError):
    """`resolution` has what could be read despite the mistakes. It is only for finding more of them."""

    def __init__(self, problems: str | Iterable[Problem], resolution: Resolution | None = None) -> None:
        super().__init__(problems)
        self.resolution = resolution


class Options(NamedTuple):
    runtime: str | None = None
    image: str | None = None
    gpus: int | str | None = None
    only: Sequence[str] = ()
    test_level: int = 0
    pack: int | None = None
    time: int | str | None = None  # of the pack
    hold: str | None = None
    words: Sequence[str] = ()  # those after `--`
    takers: Sequence[str] = ()  # in a stored pipeline, the tasks that get them
    command: CommandLine | None = None
    profile_is_known: bool = True  # if not, a missing key that a profile could supply is no error


class Written(NamedTuple):
    root: Node
    profile: Profile
    options: Options
    folder: str


def _flag(name: str, value: object) -> Node:
    return Node(str(value), Source(f"--{name} {clip(str(value))}", layer="flag"), verbatim=True)


def _outranks(own: Setting | None, forced: Setting) -> bool:
    """Only an override of the task beats what the file sets for every task."""
    return own is not None and own.origin.layer == "override" and forced.origin.layer == "task"


def with_allocation(resolution: Resolution, options: Options, report: Report) -> Resolution:
    """Applies --in and --time."""
    cluster, seconds = resolution.cluster, None
    if options.hold is not None:
        at = _flag("in", options.hold)
        if not options.hold:
            report.add(at, "--in is empty; give a hold's name or a job id")
        elif options.pack:
            report.add(at, "--in uses an existing allocation, and --pack asks for a new one; choose one")
        elif not cluster.has_holds and options.profile_is_known:
            report.add(at, f"cluster {cluster.name} has no holds; name a Slurm cluster with --cluster")
    if options.time is not None:
        at = _flag("time", options.time)
        seconds = read_key(Reader(report), SLURM_KEYS, "time", at)
        if options.hold or not (resolution.pipeline.pack or resolution.pipeline.services):
            report.add(
                at,
                "--time only applies with --pack or a shared service; "
                "to limit a task, pass TASK.slurm_config.time=TIME",
            )
    if resolution.pipeline.pack and cluster.has_own_nodes and not cluster.has_holds:
        report.add(
            _flag("pack", resolution.pipeline.pack),
            f"the {cluster.backend} backend does not support pack; pass --pack 0",
        )
    return replace(resolution, hold=options.hold and str(options.hold), pack_seconds=seconds)


class Resolver:
    def __init__(self, root: Node, profile: Profile, options: Options, report: Report) -> None:
        root = with_words(root, options.words, report, options.takers)
        variables = root.holding({"global_vars": root.holding(profile.global_vars)})
        hider = Hider(report, (root, variables, *profile.task_keys))
        root = hider.hide(root)
        profile = profile._replace(
            task_keys=tuple(map(hider.hide, profile.task_keys)),
            global_vars=hider.hide(variables).entries("global_vars"),
        )
        self.root, self.top = root, root.entries()
        self.body = root.entries("pipeline")
        if options.pack is not None:
            self.body = self.body | {"pack": _flag("pack", options.pack)}
        self.profile = profile
        self.options = options
        self.report = report
        self.origins: dict[str, Origin] = {}
        self.declared = self._declared_variables()
        self.reader = Reader(report, Variables(self.declared, report))
        self.tracer = Tracer(self.declared)
        self.feeds: dict[str, Feed] = {}
        self.overridden_sweeps: list[str] = []
        self.needs_at: dict[str, Node] = {}
        self.shards = self.replicas = 0
        self.services: dict[str, Service] = {}

    def resolve(self) -> Resolution:
        self._check_keys()
        global_vars = self.reader.variables.values()
        code = self._code()
        cluster = replace(self.profile.cluster, runtime=self.options.runtime or self.profile.cluster.runtime)
        preset = ModelOpt(self.reader, cluster, code.root, self.options.command)
        stack = TaskStack(self.reader, self.profile, self.body.get("defaults"), self._flags(), preset)
        tasks = self._tasks(stack)
        self._check_cycles(tasks)
        self._check_overrides_of_defaults()
        name = self.top.get("job_name")
        job_name = self.reader.attempt("job_name", name, self.reader.text) if name else None
        pipeline = Pipeline(
            job_name=job_name or "pipeline",
            tasks=self._chosen(tasks),
            services=tuple(self.services.values()),
            code=preset.complete_code(code),
            global_vars=global_vars,
            secrets=dict(self.report.secrets),
            **read_fields(self.reader, PIPELINE_KEYS, self.body),
        )
        cluster = preset.complete_cluster()
        self._record_pipeline_origins()
        filled_in = tuple(sorted(self.reader.variables.filled_in | self._already_filled_in(global_vars)))
        resolution = Resolution(
            pipeline=pipeline,
            cluster=cluster,
            origins=self.origins,
            warnings=tuple(self.report.warnings),
            left_out=tuple(sorted(tasks.keys() - {task.name for task in pipeline.tasks})),
            all_tasks=tuple(tasks.values()) if tuple(tasks.values()) != pipeline.tasks else (),
            feeds=self._feeds(filled_in),
            typed=typed_overrides([self.root]),
            modules=tuple(sorted(self.report.modules)),
            written=Written(self.root, self.profile, self.options, os.getcwd()) if filled_in else None,
        )
        resolution = with_allocation(resolution, self.options, self.report)
        self.report.problems |= dict.fromkeys(
            checks.misplaced_secrets(resolution) if self.report.has_secrets else ()
        )
        if not self.report.problems:
            self.report.problems |= dict.fromkeys(
                contradictions([*tasks.values()], resolution.feeds, self.options.words)
            )
        if self.report.problems:
            raise PartlyResolved(self.report.in_order(), resolution)
        return resolution

    def _declared_variables(self) -> dict[str, Node]:
        declared = Reader(self.report).entries("global_vars", self.body.get("global_vars"))
        self.from_profile = {
            name: child
            for name, child in self.profile.global_vars.items()
            if name not in declared or declared[name].is_missing
        }
        declared = declared | self.from_profile
        for name, child in declared.items():
            with self.report.catching(child, "global_vars: "):
                if not 0 < len(check_sendable(name)) <= 200:
                    raise Mistake(f"{quoted(name)} is not a valid variable name; use 1 to 200 characters")
        checks.check_distinct("global variables", declared, shell_name, self.report)
        return declared

    def _feeds(self, filled_in: tuple[str, ...]) -> Feeds:
        typed = {name for name, node in self.declared.items() if node.source.layer == "override"}
        variables = (name for name in self.declared if typed and typed & with_sources([name], self.declared))
        return Feeds(
            {name: feed for name, feed in self.feeds.items() if feed != Feed()},
            filled_in,
            overridden=(*(f"global_vars.{name}" for name in variables), *self.overridden_sweeps),
        )

    def _already_filled_in(self, values: dict[str, str]) -> set[str]:
        """In a file that the launcher wrote, another value of these variables would reach no task."""
        filled = self.root.entries(FILLED_IN)
        for name, node in filled.items():
            if values.get(name, node.value) != node.value:
                self.report.add(
                    self.declared[name],
                    f"this is a resolved pipeline, whose tasks already have the value of {quoted(name)} in "
                    "their text; run the original file, or override the task's own key",
                )
        for name, feed in self.feeds.items() if filled else ():  # any key may have them
            lost = (f"global_vars.{shell_name(each)}" for each in filled if feed.overrides)
            self.feeds[name] = replace(
                feed, filled=feed.filled | {"": tuple(filled)}, displaced=(*feed.displaced, *lost)
            )
        return set(filled)

    def _check_overrides_of_defaults(self) -> None:
        defaults = self.body.get("defaults")
        has_flags = self.options.image is not None or self.options.gpus is not None
        for effect in dict.fromkeys(effects_in(defaults)) if defaults and not self.report.problems else ():
            is_outranked = has_flags and effect.key.startswith("slurm_config")
            if effect not in self.tracer.effective and changes_work(effect.key) and not is_outranked:
                self.report.add(
                    Node("", effect.source),
                    "this reaches no task, as a task's own keys outrank `defaults`; "
                    f"write TASK.{clip(effect.key)}=...",
                )

    def _check_keys(self) -> None:
        for key, node in self.body.items():
            if key in PIPELINE_KEYS:
                continue
            if key in ("job_name", "include"):
                self.report.add(node, f"{key} belongs at the top of the file, beside pipeline; move it there")
            elif key in TASK_KEYS:
                self.report.add(node, f"{key} is a key of tasks; move it into a task, or under defaults")
            elif (
                key[:5] != "task_"
                and key[:2] != "de"
                and node.entries().keys() & {"script", "inline", "_target_"}
            ):
                self.report.add(node, f"unknown pipeline key {quoted(key)}; a named task goes under `tasks:`")
            else:
                self.report.add(node, unknown("pipeline key", key, [*PIPELINE_KEYS, "task_0"]))

    def _code(self) -> Code:
        """Always has a root, even if `code` has mistakes, because typed tasks are imported from it."""
        node, read = self.body.get("code"), partial(self.reader.fields, "code", known=CODE_KEYS)
        nodes = (node and self.reader.attempt("code", node, read)) or {}
        fields = read_fields(self.reader, CODE_KEYS, nodes)
        return Code(root=fields.pop("root", None) or os.getcwd(), **fields)

    def _value(self, key: str) -> Any:
        return read_key(self.reader, PIPELINE_KEYS, key, self.body.get(key))

    def _flags(self) -> Layer:
        flags = {"container": ("image", self.options.image), "gpus_per_node": ("gpus", self.options.gpus)}
        if self.options.gpus == "":
            self.report.add(_flag("gpus", ""), "--gpus is empty; give a count, or none")
        nodes = {key: _flag(name, given) for key, (name, given) in flags.items() if given is not None}
        return {
            f"slurm_config.{key}": setting(read_key(self.reader, SLURM_KEYS, key, node), node)
            for key, node in nodes.items()
        }

    def _for_every_task(self) -> Layer:
        forced = {
            key: setting(True, self.body[key], "task")
            for key in ("allow_to_fail", "skip")
            if self._value(key)
        }
        level = self._value("test_level") or 0
        if level > self.options.test_level:
            at = self.body["test_level"]
            forced["skip"] = setting(True, at, "flag")
            self.report.warn(at, f"every task is skipped; pass --test-level {level} to run them")
        return forced

    def _tasks(self, stack: TaskStack) -> dict[str, Task]:
        listed = self.body["tasks"]
        nodes = listed.entries()
        check_task_count(len(nodes), listed, self.report)
        if not nodes and not self.report.problems:
            self.report.add(
                listed, "the pipeline has no tasks; add one, such as `tasks: {hello: {inline: echo hi}}`"
            )
        forced = self._for_every_task()
        layers: dict[str, Layer] = {}
        beside: dict[str, dict[str, Layer]] = {}
        common = self._shared_services(stack, nodes)
        for name, node in nodes.items():
            with self.report.catching(node):
                check_name("task", name)
            settings, services = stack.stack(clip(name, 128), node, common)
            settings |= {
                key: found for key, found in forced.items() if not _outranks(settings.get(key), found)
            }
            if self.options.profile_is_known:
                checks.check_time(settings, self.report)
            self._record_origins(f"tasks.{name}", node, settings, services)
            self._count_shards(shard_count(settings), node)
            self._count_replicas(
                {key: each for key, each in services.items() if each is not common.get(key)}, node
            )
            layers[name], beside[name] = settings, services
            feed = self.tracer.feed(name, settings, services)
            built = stack.built.get(f"pipeline.tasks.{name}")
            self.feeds[name] = with_numbering(feed, node, settings, services, stack.defaults, built)
        twins_of = {name: self._needs(name, "needs_each", layers) for name in layers}
        for name in graph.runnable_order(twins_of) if any(twins_of.values()) else ():
            had = shard_count(layers[name])
            take_shards(name, twins_of[name], layers, self.report)
            self._count_shards(shard_count(layers[name]) - had, nodes[name])
        tasks: dict[str, Task] = {}
        # A task with `when` is a side branch, and so is one that only runs behind `when: failure`.
        previous: tuple[str, ...] = ()
        after_failure: set[str] = set()
        for name, settings in layers.items():
            sharding = (
                each for key, each in settings.items() if key.startswith(("sweep", "slurm_config.array"))
            )
            if any(any(effects_in(each.node)) for each in sharding):
                self.overridden_sweeps.append(f"tasks.{name}.sweep")
            if producer := producer_of(name, layers, self.report):
                self.needs_at[name] = settings["for_each"].node
            checks.check_task(settings, beside[name], self.report)
            has_needs = value_of(settings, "needs") is not None and not settings["needs"].node.adds
            implied = () if has_needs or twins_of[name] or producer else previous
            given = (*implied, *self._needs(name, "needs", layers))
            if baselines := baselines_of(name, twins_of[name], layers, self.report):
                self.needs_at.setdefault(name, settings["gates"].node)
            used = {key: self.services[key] for key, each in beside[name].items() if each is common.get(key)}
            awaited = (need for each in used.values() for need in each.needs)
            needs = tuple(dict.fromkeys((*given, *twins_of[name], *producer, *baselines, *awaited)))
            if not needs and value_of(settings, "when") == "failure":
                message = "this task never runs: it has `when: failure` but no needs; add `needs: [TASK]`"
                self.report.warn(settings["when"].node, message)
            tasks[name] = assemble_task(name, settings, beside[name], needs, twins_of[name], used)
            when = settings.get("when")
            if (when and when.value == "failure") or (
                tasks[name].when == "success" and after_failure.intersection(needs)
            ):
                after_failure.add(name)
            elif tasks[name].when == "success" or (when and when.origin.layer == "defaults"):
                previous = (name,)
        shared.check_shared(common, self.root.entries("pipeline", "services"), tasks, self.report)
        return tasks

    def _shared_services(self, stack: TaskStack, tasks: dict[str, Node]) -> dict[str, Layer]:
        layers = {}
        for name, node in self.reader.entries("services", self.body.get("services")).items():
            if not node.is_empty:
                layers[name] = layer = stack.stack_shared(clip(name, 128), node)
                self._record_origins(f"services.{name}", node, layer, {})
                self._count_replicas({name: layer}, node)
                self.services[name] = assemble_service(
                    name, layer, shared.needs_of(layer, tasks, self.report)
                )
        return layers

    def _count_shards(self, count: int, node: Node) -> None:
        self.shards += count
        if self.shards > MAX_SHARDS:
            self.report.stop(
                node, f"over the limit of {MAX_SHARDS:,} shards in a run; use fewer, larger shards"
            )

    def _count_replicas(self, services: dict[str, Layer], node: Node) -> None:
        for service in services.values():
            count = value_of(service, "replicas", 1)
            self.replicas += count * value_of(service, "slurm_config.nodes", 1)
            if count > _MAX_REPLICAS:
                message = f"replicas: over the limit of {_MAX_REPLICAS:,} for a service; use fewer"
                self.report.stop(service["replicas"].node, message)
        if self.replicas > _MAX_REPLICAS_IN_RUN:
            limit = f"{_MAX_REPLICAS_IN_RUN:,} replicas in a run, counted once for each of their nodes"
            self.report.stop(node, f"over the limit of {limit}; use fewer")

    def _needs(self, name: str, key: str, layers: dict[str, Layer]) -> tuple[str, ...]:
        given = layers[name].get(key)
        if given is None or given.value is None:
            return ()
        self.needs_at[name] = given.node
        needs: dict[str, None] = {}
        for parent, node in given.value:
            if parent in self.services and parent not in layers:
                self.report.add(node, f"{key}: {parent} is a service; write `uses: [{parent}]`")
            elif parent not in layers:
                self.report.add(node, f"{key}: " + unknown("task", parent, layers))
            elif parent != name or given.origin.layer != "defaults":
                needs[parent] = None
        return tuple(needs)

    def _check_cycles(self, tasks: dict[str, Task]) -> None:
        for name, service in self.services.items():
            if user := shared.circular_user(name, service.needs, tasks):
                fix = "remove one of the two, or give a task between them its own `needs`"
                at = self.root.entries("pipeline", "services", name)["needs"]
                self.report.add(at, f"dependency cycle: {name} waits for {user}, which uses it; {fix}")
                return
        for cycle in graph.find_cycles({name: task.needs for name, task in tasks.items()}):
            shown = [*cycle, cycle[0]] if len(cycle) < 20 else [*cycle[:9], "...", *cycle[-9:], cycle[0]]
            implicit = next((name for name in cycle if name not in self.needs_at), None)
            fix = (
                f"{implicit} follows the task before it unless it has `needs: []`"
                if implicit
                else "remove one need"
            )
            at = next(self.needs_at[name] for name in cycle if name in self.needs_at)
            self.report.add(at, f"dependency cycle: {' -> '.join(shown)}, where each needs the next; {fix}")

    def _chosen(self, tasks: dict[str, Task]) -> tuple[Task, ...]:
        kept = dict.fromkeys(split_names(self.options.only or ()))
        for name in kept:
            if name not in tasks:
                self.report.add(_flag("only", name), unknown("task", name, tasks))
        if not kept or self.report.problems:
            return tuple(tasks.values())
        # A producer or a baseline stays, as a skipped task, so that its outputs can come from --from.
        sources = {each.task for name in kept if (each := tasks[name].for_each)}
        for task in map(tasks.__getitem__, kept):
            sources |= {gate.baseline for gate in task.gates if gate.baseline}
        sources -= kept.keys()
        kept |= dict.fromkeys(sorted(sources))
        every = {name: each.needs for group in (tasks, self.services) for name, each in group.items()}
        kept |= dict.fromkeys(self.services)
        needs = graph.needs_among(every, kept)
        self.services = {name: replace(each, needs=needs.pop(name)) for name, each in self.services.items()}
        self.origins = {key: origin for key, origin in self.origins.items() if key.split(".", 2)[1] in kept}
        return tuple(
            replace(
                tasks[name],
                needs=parents,
                skip=tasks[name].skip or name in sources,
                gates=() if name in sources else tasks[name].gates,
                services=(*tasks[name].own_services, *map(self.services.__getitem__, tasks[name].uses)),
                needs_each=tuple(filter(kept.__contains__, tasks[name].needs_each)),
            )
            for name, parents in needs.items()
        )

    def _record_origins(self, key: str, node: Node, settings: Layer, services: dict[str, Layer]) -> None:
        self.origins[key] = origin_of(node, "task")
        for name, found in settings.items():
            self.origins[f"{key}.{name}"] = found.origin
        for service, layer in services.items():
            for name, found in layer.items():
                self.origins[f"{key}.services.{service}.{name}"] = found.origin
        if len(self.origins) > _MAX_SETTINGS:
            self.report.stop(
                node, f"over the limit of {_MAX_SETTINGS:,} values, with defaults applied; split it"
            )

    def _record_pipeline_origins(self) -> None:
        nodes = {key: node for key, node in self.body.items() if key not in ("tasks", "defaults")}
        for group in ("global_vars", "code"):
            nodes |= {f"{group}.{key}": node for key, node in self.top["pipeline"].entries(group).items()}
        if "job_name" in self.top:
            nodes["job_name"] = self.top["job_name"]
        if FILES_READ in self.top:
            nodes |= {f"include.{number}": node for number, node in enumerate(self.top[FILES_READ].texts())}
        self.origins |= {key: origin_of(node, "task") for key, node in nodes.items()}
        self.origins |= {
            f"global_vars.{name}": origin_of(node, "profile") for name, node in self.from_profile.items()
        }
        self.origins |= {
            f"cluster.{key}": origin_of(node, "profile") for key, node in self.profile.places.items()
        }
        if self.options.runtime:
            self.origins["cluster.runtime"] = origin_of(_flag("runtime", self.options.runtime), "flag")
