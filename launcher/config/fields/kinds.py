"""What a key is, and the kinds of value: how each is read, written back and described to editors."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

from launcher.config.fields.reader import Reader
from launcher.config.mistakes import AlreadyReported, one_of
from launcher.config.syntax.nodes import Node
from launcher.model import units

Data = dict[str, Any]
Read = Callable[[Reader, Node], Any]
Table = dict[str, "Key"]

# An editor gives `1.10` and `no` a type, and the launcher takes them as text.
ANY_TEXT: Data = {"type": ["string", "number", "boolean", "null"]}
PLACEHOLDER: Data = {"type": "string", "pattern": r"<<global_vars\.|\$\{oc\.env:|^(\?\?\?)?$"}


class Kind(NamedTuple):
    """With `read`, a stronger layer replaces the whole value. Without it, entries merge one by one."""

    read: Read | None
    schema: Data = ANY_TEXT
    shape: Literal["text", "integer", "boolean", "list", "text_map", "data"] = "text"  # for overrides, `load`
    write: Callable[[Any], Any] = lambda value: value  # the model's value, as YAML that reads back equal
    show: Callable[[Any], Any] | None = None  # for `plan --json`, if that differs from `write`
    gather: Callable[[Any], Any] | None = None  # the model's value, from the merged entries
    keys: Table | None = None  # of a mapping with fixed keys


class Key(NamedTuple):
    """`help` and `example` go in the manual. Tests check that the example survives `resume`."""

    kind: Kind
    help: str
    example: str
    field: str | None = ""  # its name in the model, if that differs. None: the model does not keep it
    inherited: bool = False  # by a task's services


def walk(keys: Table, prefix: str = "") -> Iterator[tuple[str, Key]]:
    """Every key with its dotted path, nested ones too."""
    for name, key in keys.items():
        yield prefix + name, key
        yield from walk(key.kind.keys or {}, f"{prefix}{name}.")


def stored(keys: Table) -> Iterator[tuple[str, str, Kind]]:
    """(name, field, kind) of the keys that the model keeps."""
    return ((name, key.field or name, key.kind) for name, key in keys.items() if key.field is not None)


def read_key(reader: Reader, keys: Table, name: str, node: Node | None) -> Any:
    """None if the value is left out, or has a mistake, which is reported."""
    read = keys[name].kind.read
    return reader.attempt(name, node, partial(read, reader)) if read and node and not node.is_empty else None


def read_fields(reader: Reader, keys: Table, nodes: dict[str, Node]) -> Data:
    """The model's fields, for those of `nodes` that have a value."""
    values = {field: read_key(reader, keys, name, nodes.get(name)) for name, field, _ in stored(keys)}
    return {field: value for field, value in values.items() if value is not None}


def write_fields(keys: Table, model: object, *, shown: bool = False) -> Data:
    data = {}
    for name, field, kind in stored(keys):
        value = getattr(model, field)
        data[name] = None if value is None else ((shown and kind.show) or kind.write)(value)
    return data


def any_of(*options: Data) -> Data:
    return {"anyOf": list(options)}


def some(item: Data) -> Data:
    """A list, or its one item."""
    return any_of(item, {"type": "array", "items": item}, {"type": "null"})


def mapping(value: Data, names: str = ".*") -> Data:
    return {
        "type": ["object", "null"],
        "additionalProperties": value,
        "propertyNames": {"pattern": f"^{names}$"},
    }


def table_schema(keys: Table, **more: Any) -> Data:
    properties = {name: {"description": key.help, "allOf": [key.kind.schema]} for name, key in keys.items()}
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False, **more}


def _typed(schema: Data, spelled: str) -> Data:
    return any_of(schema, {"type": "null"}, {"type": "string", "pattern": spelled}, PLACEHOLDER)


def parsed(parse: Callable[[str], Any], write: Callable[[Any], str]) -> Kind:
    """Text with a grammar. `parse` raises `Mistake`."""
    return Kind(lambda reader, node: parse(reader.text(node)), write=write)


def choice(*choices: str) -> Kind:
    schema = any_of({"enum": [*choices, None]}, PLACEHOLDER)
    return Kind(lambda reader, node: one_of({each: each for each in choices}, reader.text(node)), schema)


def list_of(what: str, item: Kind) -> Kind:
    def read(reader: Reader, node: Node) -> tuple[Any, ...]:
        assert item.read
        return tuple(reader.each(what, node, partial(item.read, reader)))

    return Kind(read, some(item.schema), "list", lambda items: list(map(item.write, items)), keys=item.keys)


def record(what: str, keys: Table, make: Callable[..., Any], short: Read | None = None) -> Kind:
    """A mapping that is read as one value. `make` takes the fields, and may raise `Mistake`.

    `short` reads what stands in the mapping's place, as in `stall: 20m`.
    """

    def read(reader: Reader, node: Node) -> Any:
        if short and not isinstance(node.value, dict):
            return short(reader, node)
        failures = reader.failures
        fields = read_fields(reader, keys, reader.fields(what, node, keys))
        if reader.failures > failures:
            raise AlreadyReported
        return make(**fields)

    def write(model: object) -> Data:
        return {name: value for name, value in write_fields(keys, model).items() if value is not None}

    return Kind(read, table_schema(keys), "data", write, keys=keys)


def group(keys: Table, make: Callable[..., Any]) -> Kind:
    """A mapping whose keys merge one by one across layers, as those of `slurm_config` do."""
    write = partial(write_fields, keys)
    return Kind(
        None, table_schema(keys), "data", write, partial(write, shown=True), lambda f: make(**f), keys
    )


TEXT = Kind(lambda reader, node: reader.text(node) or None)
LINE = Kind(lambda reader, node: reader.line(node) or None)
SHARD_TEXT = Kind(Reader.shard_text)  # may hold <<sweep.x>>
BOOLEAN = Kind(
    Reader.boolean, _typed({"enum": [True, False, 0, 1]}, "^([Tt]rue|[Ff]alse|yes|no|on|off)$"), "boolean"
)
COUNT = Kind(Reader.count, _typed({"type": "integer", "minimum": 0}, "^[0-9]+$"), "integer")
POSITIVE = COUNT._replace(read=lambda reader, node: units.parse_integer(reader.text(node), minimum=1))
PORT = COUNT._replace(read=lambda reader, node: units.parse_integer(reader.text(node), 1, 65535))
_A_NUMBER = _typed({"type": "number"}, r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$")
NUMBER = Kind(lambda reader, node: units.parse_number(reader.text(node)), _A_NUMBER)
TIME = parsed(units.parse_time, units.format_time)  # a bare number is minutes
SECONDS = parsed(partial(units.parse_time, bare_unit=1), "{}s".format)
TEXT_MAP = Kind(None, mapping(ANY_TEXT), "text_map")
