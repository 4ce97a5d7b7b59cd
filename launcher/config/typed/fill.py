"""Fills a dataclass from `config`. Each field's type decides what its text means."""

import dataclasses
import types
import typing
from collections import abc
from enum import Enum
from pathlib import PurePath
from typing import Any

from launcher.config.classes import SandboxTask, SlurmConfig
from launcher.config.fields.reader import Reader
from launcher.config.mistakes import AlreadyReported, Report, nearest, one_of, unknown
from launcher.config.syntax.nodes import Node, guess_scalar
from launcher.errors import Mistake, clip
from launcher.model import units

_SEQUENCES: dict[Any, Any] = {list: list, tuple: tuple, set: set, frozenset: frozenset, abc.Sequence: list}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)


class ConfigReader:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def instance(self, cls: Any, node: Node, key: str) -> Any:
        hints = typing.get_type_hints(cls)
        fields = {field.name: field for field in dataclasses.fields(cls) if field.init}
        given = self.reader.mapping(node)
        strays = [name for name in given if name not in fields]
        wanted = [name for name, field in fields.items() if name not in given and _is_required(field)]
        for name in strays:
            likely = wanted if nearest(name, wanted) else fields
            self.reader.report.add(given[name], unknown(f"{cls.__name__} field", name, likely))
        misspelled = {nearest(name, wanted) for name in strays}
        missing = [name for name in wanted if name not in misspelled]
        missing += [name for name, child in given.items() if name in fields and child.is_missing]
        for name in missing:
            message = (
                f"{cls.__name__} needs a value for '{name}'; set it, or override it with {key}.{name}=VALUE"
            )
            self.reader.report.add(given.get(name, node), message)
        names = [name for name in given if name in fields and name not in missing]
        arguments = self._all([(hints[name], given[name], f"{key}.{name}") for name in names])
        if strays or missing:
            raise AlreadyReported
        return cls(**dict(zip(names, arguments, strict=True)))

    def _all(self, items: list[tuple[Any, Node, str]]) -> list[Any]:
        """Reports every item that does not fit, and only then gives up."""
        results = []
        for hint, node, key in items:
            with self.reader.report.catching(node, f"config.{clip(key.partition('.config.')[2])}: "):
                results.append(self.value(hint, node, key))
        if len(results) < len(items):
            raise AlreadyReported
        return results

    def value(self, hint: Any, node: Node, key: str) -> Any:
        hint = getattr(hint, "__supertype__", hint)
        base, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if base in (typing.Union, types.UnionType):
            return self._either(arguments, node, key)
        if base in (Any, object):
            return self._untyped(node, key)
        if base in (SlurmConfig, SandboxTask):
            fields = self.reader.fields(base.__name__, node, base.__struct_fields__)
            return base(**self.value(dict[str, Any], node.holding(fields), key))
        if base in _SEQUENCES:
            return _SEQUENCES[base](self._items(base, arguments, node, key))
        if base in _MAPPINGS:
            key_hint, value_hint = arguments or (str, Any)
            entries = self.reader.mapping(node).items()
            names = self._all([(key_hint, child.holding(name), f"{key}.{name}") for name, child in entries])
            values = self._all([(value_hint, child, f"{key}.{name}") for name, child in entries])
            return dict(zip(names, values, strict=True))
        if dataclasses.is_dataclass(base):
            return self.instance(base, node, key)
        return self._scalar(base, arguments, node)

    def _scalar(self, base: Any, arguments: tuple[Any, ...], node: Node) -> Any:
        if node.source.layer and node.spelling:  # an override such as `prompt=[x]`, for a text field
            node = node.holding(node.spelling)
        text = self.reader.shard_text(node)
        if base is str:
            return text
        if base is bool:
            return units.parse_boolean(text)
        if base is int:
            try:
                return units.parse_integer(text, -(10**18), 10**18)
            except Mistake:
                raise Mistake(f"expected a whole number, not '{clip(text)}'") from None
        if base is float:
            return units.parse_number(text)
        if base is typing.Literal:
            return one_of({_spelled(choice): choice for choice in arguments}, text)
        if isinstance(base, type) and issubclass(base, Enum):
            return one_of({**base.__members__, **{_spelled(member.value): member for member in base}}, text)
        if isinstance(base, type) and issubclass(base, PurePath):
            return base(text)
        raise Mistake(
            f"YAML cannot fill a field of type {getattr(base, '__name__', base)}; declare it as str, int, "
            "float, bool, Path, a Literal, an Enum, a dataclass, or a list or dict of these"
        )

    def _items(self, base: Any, arguments: tuple[Any, ...], node: Node, key: str) -> list[Any]:
        items = [] if node.is_empty else node.value
        if not isinstance(items, list):
            raise Mistake(f"expected a list such as [a, b], not {node.shape}")
        hints = [arguments[0] if arguments else Any] * len(items)
        if base is tuple and arguments and arguments[-1] is not Ellipsis:
            if len(arguments) != len(items):
                raise Mistake(f"expected a list of {len(arguments)} items, not {len(items)}")
            hints = list(arguments)
        return self._all([(hints[index], item, f"{key}.{index}") for index, item in enumerate(items)])

    def _either(self, hints: tuple[Any, ...], node: Node, key: str) -> Any:
        if type(None) in hints and node.plain and node.is_empty:
            return None
        options = [hint for hint in hints if hint is not type(None)]
        # `str` accepts any text, so it is tried last for a value that looks like a number or a boolean.
        looks_typed = node.plain and isinstance(node.value, str) and guess_scalar(node.value) != node.value
        text_last = looks_typed or not isinstance(node.value, str)
        options.sort(key=lambda hint: ((hint is str) == text_last, hint is bool))
        for hint in options[:-1]:
            try:
                return ConfigReader(Reader(Report(), self.reader.variables)).value(hint, node, key)
            except (Mistake, AlreadyReported):
                continue
        return self.value(options[-1], node, key)

    def _untyped(self, node: Node, key: str) -> Any:
        if isinstance(node.value, str):
            text = self.reader.shard_text(node)
            return guess_scalar(text) if node.plain else text
        return self.value(list if isinstance(node.value, list) else dict, node, key)


def _is_required(field: "dataclasses.Field[Any]") -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def _spelled(value: object) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
