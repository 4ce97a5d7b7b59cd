"""Reads what one place (a task, `defaults`, a profile) says into a layer of settings."""

from collections.abc import Callable
from functools import partial

from launcher.config.fields import slurm_options, values
from launcher.config.fields.keys import JOB_KEYS, PIPELINE_KEYS, SERVICE_KEYS, SLURM_KEYS, TASK_KEYS
from launcher.config.fields.kinds import Table
from launcher.config.fields.mounts import read_mount
from launcher.config.fields.reader import Reader
from launcher.config.merge.settings import MOUNTS, PARAMETERS, SRUN_ARGS, Layer, setting, value_of
from launcher.config.mistakes import nearest, unknown
from launcher.config.syntax.nodes import Node
from launcher.config.syntax.variables import check_exportable, check_fits_exec
from launcher.errors import Mistake, clip, quoted
from launcher.model import sweeps

_OTHER_TOOLS_WORDS = {
    "image": "slurm_config.container",
    "gpus": "slurm_config.gpus_per_node",
    "gpu": "slurm_config.gpus_per_node",
    "memory": "slurm_config.mem",
    "timeout": "slurm_config.time",
    "mounts": "slurm_config.container_mounts",
    "volumes": "slurm_config.container_mounts",
    "resources": "slurm_config",
    "command": "inline",
    "cmd": "inline",
    "run": "inline",
    "depends_on": "needs",
    "after": "needs",
    "requirements": "reqs",
}


def check_name(what: str, name: str) -> None:
    if not values.NAME.fullmatch(name):
        raise Mistake(f"{quoted(name)} is not a valid {what} name; use up to 128 letters, digits, _ and -")


def read_layer(
    reader: Reader, node: Node, strength: str, *, service: bool = False, keys: Table | None = None
) -> Layer:
    builder = _LayerBuilder(reader, strength)
    what, keys = ("service", keys or SERVICE_KEYS) if service else ("task", TASK_KEYS)
    if reader.attempt(what, node, partial(builder.read_keys, what, keys, "")) is None:
        builder.layer["inline"] = setting(None, node, strength, failed=True)
    return builder.layer


def _misplaced(what: str, name: str, keys: Table) -> str | None:
    """The message for a key that means something in another place."""
    if what == "service" and name in TASK_KEYS:
        return f"{name} is a key of tasks, not of services; move it to the task"
    if what == "task" and name in SERVICE_KEYS:
        return f"{name} is a key of services; move it under services.<name>"
    if what == "slurm_config" and name in JOB_KEYS:
        return f"a service shares its task's allocation; set {name} on the task"
    if name in SLURM_KEYS:
        return f"{name} belongs under slurm_config; move it there"
    if name in TASK_KEYS:
        return f"{name} belongs to the task, not under {what}; indent it less"
    if name in PIPELINE_KEYS:
        return f"{name} belongs directly under pipeline; move it there"
    if name in _OTHER_TOOLS_WORDS:
        return f"unknown {what} key {quoted(name)}; did you mean '{_OTHER_TOOLS_WORDS[name]}'?"
    if what == "slurm_config" and (advice := slurm_options.advice_for_key(name)):
        return advice
    if what == "slurm_config" and not nearest(name, keys):
        return f"unknown {what} key {quoted(name)}; other sbatch options go under additional_parameters"
    return None


class _LayerBuilder:
    def __init__(self, reader: Reader, strength: str) -> None:
        self.reader = reader
        self.strength = strength
        self.layer: Layer = {}
        self.implied: Layer = {}  # by raw sbatch and srun options

    def read_keys(self, what: str, keys: Table, prefix: str, node: Node) -> Layer:
        for name, child in self.reader.mapping(node).items():
            key = keys.get(name)
            if key is None:
                self.reader.report.add(
                    child, _misplaced(what, name, keys) or unknown(f"{what} key", name, keys)
                )
                if meant := _OTHER_TOOLS_WORDS.get(name) or nearest(name, keys):
                    self.layer.setdefault(prefix + meant, setting(None, child, self.strength, failed=True))
            elif key.kind.read:
                self._put(prefix + name, child, partial(key.kind.read, self.reader))
            elif key.kind.keys:
                self.reader.attempt(
                    name, child, partial(self.read_keys, name, key.kind.keys, f"{prefix}{name}.")
                )
            else:
                self.reader.attempt(name, child, getattr(self, f"_read_{name}"))
        if not prefix:
            self._add_implied()
        return self.layer

    def _put(self, key: str, node: Node, read: Callable[[Node], object], *, may_clear: bool = True) -> None:
        if may_clear and node.is_empty:
            self.layer[key] = setting(None, node, self.strength)
            return
        result = self.reader.attempt(key.rpartition(".")[2], node, lambda node: (read(node),))
        self.layer[key] = setting(result and result[0], node, self.strength, failed=result is None)

    def _add_implied(self) -> None:
        for key, implied in self.implied.items():
            given = self.layer.setdefault(key, implied)
            if given.value == implied.value or given.failed or given.origin.layer == "override":
                continue
            if implied.origin.layer == "override":
                self.layer[key] = implied
            else:
                self.reader.report.add(implied.node, f"this contradicts {key}; keep only one of them")

    def _read_environment(self, node: Node) -> None:
        def read_group(group: Node) -> None:
            if isinstance(group.value, str) and "=" in group.value:
                raise Mistake(f"write {quoted(group.value.replace('=', ': ', 1))}, not NAME=value")
            for name, child in self.reader.mapping(group).items():
                earlier = self.layer.get(f"environment.{name}")
                if earlier and earlier.node.source is child.source and not child.source.layer:
                    self.reader.report.add(child, f"duplicate variable {quoted(name)}; remove one")
                self._put(f"environment.{name}", child, partial(read_value, name), may_clear=False)

        def read_value(name: str, child: Node) -> object:
            check_exportable(name)
            value = values.read_env_value(self.reader, child)
            check_fits_exec(value.text, f"{name}=")
            return value

        self.reader.each("environment", node, read_group)

    def _read_container_mounts(self, node: Node) -> None:
        def read_item(item: Node) -> None:
            mount = read_mount(self.reader, item)
            earlier = self.layer.get(f"{MOUNTS}.{mount.target}")
            if earlier and earlier.node.source is item.source and earlier.value != mount:
                raise Mistake(f"two mounts have the target {quoted(mount.target)}; remove one")
            self.layer[f"{MOUNTS}.{mount.target}"] = setting(mount, item, self.strength)

        self.layer[MOUNTS] = setting((), node, self.strength)
        self.reader.each("container_mounts", node, read_item)

    def _read_srun_args(self, node: Node) -> None:
        def read_item(item: Node) -> list[str]:
            if isinstance(item.value, list):
                return self.reader.each("srun_args", item, self.reader.line)
            return [self.reader.one_line(word) for word in values.read_plain_words(self.reader, item)]

        words = [word for item in self.reader.each("srun_args", node, read_item) for word in item]
        kept, meant = slurm_options.sort_srun_words(words)
        self.layer[SRUN_ARGS] = setting(kept, node, self.strength)
        self.implied |= {key: setting(value, node, self.strength) for key, value in meant.items()}

    def _read_additional_parameters(self, node: Node) -> None:
        for key, child in self.reader.mapping(node).items():
            self.reader.attempt("additional_parameters", child, partial(self._read_parameter, key))

    def _read_parameter(self, key: str, node: Node) -> None:
        name = slurm_options.sbatch_name(key)
        text = "" if node.is_empty else self.reader.line(node)
        if same := slurm_options.key_for_sbatch(name, text):
            kind = SLURM_KEYS[same].kind
            assert kind.read
            without_value = True if kind.shape == "boolean" else None
            value = kind.read(self.reader, node) if text else without_value
            value = not value if name.startswith("no-") else value
            self.implied[f"slurm_config.{same}"] = setting(value, node, self.strength)
        else:
            switches = {"true": "", "false": None} if node.plain else {}
            self.layer[f"{PARAMETERS}.{name}"] = setting(
                switches.get(text.lower(), text), node, self.strength
            )

    def _read_named(self, group: str, node: Node, read: Callable[[Node], object]) -> None:
        def read_entry(name: str, child: Node) -> object:
            check_name("service" if group == "services" else "sweep variable", name)
            return read(child)

        if node.is_empty:
            self.layer[group] = setting(None, node, self.strength)
        for name, child in self.reader.mapping(node).items():
            self._put(
                f"{group}.{clip(name, 200)}", child, partial(read_entry, name), may_clear=group == "services"
            )

    def _read_services(self, node: Node) -> None:
        self._read_named(
            "services", node, lambda child: read_layer(self.reader, child, self.strength, service=True)
        )

    def _read_sweep(self, node: Node) -> None:
        if not isinstance(node.value, list):
            self._read_named("sweep", node, partial(values.read_sweep_values, self.reader))
            return
        self._put("sweep", node, partial(values.read_sweep_points, self.reader))  # merges with no other sweep
        for name, axis in sweeps.axes(value_of(self.layer, "sweep", ())).items():
            check_name("sweep variable", name)
            self.layer[f"sweep.{name}"] = setting(axis.values, node, self.strength)
