"""Stacks the layers of one task: profile, defaults, what a typed task builds, the task, flags."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from launcher.config.fields.keys import (
    INHERITED,
    JOB_KEYS,
    PROGRAM_KEYS,
    SHARED_SERVICE_KEYS,
    TASK_KEYS,
)
from launcher.config.fields.kinds import walk
from launcher.config.fields.reader import Reader
from launcher.config.merge import checks
from launcher.config.merge.layers import check_name, read_layer
from launcher.config.merge.modelopt_preset import ModelOpt
from launcher.config.merge.settings import (
    FORMS,
    MOUNTS,
    PARAMETERS,
    RECORDS,
    Layer,
    merge,
    merge_records,
    setting,
    under,
    value_of,
)
from launcher.config.merge.shared import used_by
from launcher.config.profiles import Profile
from launcher.config.syntax.nodes import Node

if TYPE_CHECKING:
    from launcher.config.typed.build import TypedTasks

GPUS = "slurm_config.gpus_per_node"
CONTAINER = "slurm_config.container"
_INHERITED = tuple(f"{path}." for path in INHERITED)
_LISTS = {path for path, key in walk(TASK_KEYS) if key.kind.read and key.kind.shape == "list"} | {"sweep"}


def _for_services(layer: Layer) -> Layer:
    """The keys that apply to a service: no task-only keys, and none of the allocation that it shares."""

    def applies(top: str, inner: str = "", *_: str) -> bool:
        return top in PROGRAM_KEYS and not (top == "slurm_config" and inner in JOB_KEYS)

    return {key: found for key, found in layer.items() if applies(*key.split(".", 2))}


def _without_raw_gpu_options(settings: Layer) -> Layer:
    """Settings that remove GPU requests from additional_parameters, so that `--gpus` overrides them."""
    changes = {}
    for option, found in under(settings, PARAMETERS).items():
        if _asks_for_gpus(option, found.value):
            others = (
                []
                if option.startswith("gpus")
                else [each for each in found.value.split(",") if "gpu" not in each]
            )
            changes[f"{PARAMETERS}.{option}"] = setting(
                ",".join(others) or None, found.node, found.origin.layer
            )
    return changes


def _asks_for_gpus(option: str, value: str) -> bool:
    return option.startswith("gpus") or (option in ("gres", "tres-per-task") and "gpu" in value)


class TaskStack:
    def __init__(
        self, reader: Reader, profile: Profile, defaults: Node | None, flags: Layer, preset: ModelOpt
    ) -> None:
        self.reader = reader
        self.profile = profile
        self.flags = flags
        self.preset = preset
        self.profile_layer = merge(read_layer(reader, node, "profile") for node in profile.task_keys)
        self.defaults = read_layer(reader, defaults, "defaults") if defaults else {}
        self.built: dict[str, Layer] = {}  # by the class of each typed task or service, under its path
        self.service_bases = [_for_services(self.profile_layer), _for_services(self.defaults)]

    def stack_shared(self, name: str, node: Node) -> Layer:
        with self.reader.report.catching(node):
            check_name("service", name)
        own = read_layer(self.reader, node, "task", service=True, keys=SHARED_SERVICE_KEYS)
        merged = self._merge(self.service_bases, own, f"pipeline.services.{name}", node, service=True)
        merged = self.preset.complete(self._with_flags(merged), service=True)
        checks.settle_lock(merged, self.preset.root, self.reader.report)
        return merged

    def _with_flags(self, service: Layer) -> Layer:
        return service | {
            key: flag for key, flag in self.flags.items() if key != GPUS or value_of(service, GPUS)
        }

    def stack(self, name: str, node: Node, shared: dict[str, Layer]) -> tuple[Layer, dict[str, Layer]]:
        """The settings of the task, and of each of its services. Those from `shared` are last."""
        key = f"pipeline.tasks.{name}"
        own = read_layer(self.reader, node, "task")
        settings = (
            self._merge([self.profile_layer, self.defaults], own, key, node, service=False) | self.flags
        )
        if GPUS in self.flags:
            settings |= _without_raw_gpu_options(settings)
        settings = self.preset.complete(settings, service=False)
        inherited = {key: found for key, found in settings.items() if f"{key}.".startswith(_INHERITED)}
        services = {}
        for service, found in under(settings, "services").items():
            bases = [*self.service_bases, inherited if value_of(found.value, "inherit", True) else {}]
            merged = self._merge(bases, found.value, f"{key}.services.{service}", found.node, service=True)
            merged = self._with_flags(merged)
            if value_of(settings, CONTAINER) and not value_of(merged, CONTAINER):  # the host takes no mounts
                merged = {
                    key: each
                    for key, each in merged.items()
                    if key in found.value or not key.startswith(MOUNTS)
                }
            merged = self.preset.complete(merged, service=True)
            in_task_order = {key: merged[key] for key in inherited if key in merged}
            services[service] = in_task_order | merged
        services |= used_by(settings, services, shared, self.reader.report)
        self._choose_partition(settings, list(services.values()))
        for program in (settings, *services.values()):
            checks.settle_lock(program, self.preset.root, self.reader.report)
        return settings, services

    def _merge(self, bases: list[Layer], own: Layer, key: str, at: Node, *, service: bool) -> Layer:
        what = f"the {'service' if service else 'task'} '{key.rpartition('.')[2]}'"
        inherited = merge(bases)
        merged = merge([inherited, self._joined(own, inherited, service)])
        checks.check_form(what, merged, at, self.reader.report)
        if not value_of(merged, "_target_") or value_of(merged, "script") or value_of(merged, "inline"):
            return merged
        target = merged["_target_"]
        given = {"config": merged["config"]} if "config" in merged else {}  # it says what went into the task
        built = self.reader.attempt(
            "_target_",
            target.node,
            lambda node: self._typed.build(target.value, node, value_of(merged, "config"), key),
        )
        if built is None:
            return merged
        layer = self.built[key] = read_layer(self.reader, built, "task", service=service)
        rest = {name: found for name, found in own.items() if name not in (*FORMS, "config")}
        weaker = {name: found for name, found in inherited.items() if name not in (*FORMS, "config", "args")}
        weaker = merge([weaker, self._joined(layer, weaker, service)])
        merged = merge([weaker, self._joined(rest, weaker, service)])
        if value_of(layer, "gates") and value_of(rest, "gates"):  # a bound in `config` must not get lost
            lost = (gate for gate in layer["gates"].value if gate not in merged["gates"].value)
            merged["gates"] = setting((*lost, *merged["gates"].value), rest["gates"].node, "task")
        checks.check_form(f"what {target.value} builds", merged, target.node, self.reader.report)
        return merged | given

    def _joined(self, own: Layer, inherited: Layer, service: bool) -> Layer:
        """`own`, with what is inherited in its `RECORDS`, and in the lists that an override adds to."""
        changed: Layer = {}
        for key, found in own.items():
            if found.value is None or not value_of(inherited, key):
                continue
            weaker, node = inherited[key], found.node
            if key.startswith("services."):
                changed[key] = replace(found, value=self._joined(found.value, weaker.value, True))
                continue
            if key in RECORDS:
                node = merge_records(weaker.node, node)
            elif node.adds and (key in _LISTS or (key.startswith("sweep.") and "sweep" not in own)):
                node = replace(node.holding([*weaker.node.items(), *node.items()]), adds=False)
            else:
                continue
            for step in reversed(key.split(".")):
                node = node.holding({step: node})
            keys = SHARED_SERVICE_KEYS if service else None
            changed |= read_layer(self.reader, node, "task", service=service, keys=keys)
        return own | changed

    @cached_property
    def _typed(self) -> "TypedTasks":
        from launcher.config.typed.build import TypedTasks  # dataclasses and importlib are slow to import

        return TypedTasks(self.reader, self.preset.root)

    def _choose_partition(self, settings: Layer, services: Sequence[Layer]) -> None:
        partition = self.profile.cluster.cpu_partition
        named = settings.get("slurm_config.partition")
        if not partition or (named and named.value and named.origin.layer not in ("profile", "factory")):
            return
        # An empty gpus_per_node is for sites whose GPU nodes are not asked for by count.
        if any(GPUS in program and program[GPUS].value != 0 for program in (settings, *services)):
            return
        if any(_asks_for_gpus(option, found.value) for option, found in under(settings, PARAMETERS).items()):
            return
        settings["slurm_config.partition"] = setting(
            partition, self.profile.places["cpu_partition"], "profile"
        )
