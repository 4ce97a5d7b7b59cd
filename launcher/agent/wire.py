"""Typed records as JSON, between the launcher and the agent.

Text crosses as the bytes of a file name, so that a path means the same under any locale.
"""

import json
import os
from typing import Any, Type, TypeVar, Union

T = TypeVar("T")


def dumps(value: object) -> str:
    return json.dumps(_plain(value), ensure_ascii=False, default=os.fspath)


def loads(kind: Type[T], data: bytes) -> T:
    value: T = typed(kind, json.loads(os.fsdecode(data)))
    return value


def load(kind: Type[T], path: str) -> T:
    with open(path, "rb") as file:
        return loads(kind, file.read())


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, (list, tuple)) else value


def typed(kind: Any, value: Any) -> Any:
    """`kind` is a plain type, a NamedTuple, or an Optional, List, Sequence or Dict of those."""
    inner = getattr(kind, "__args__", None)
    if value is None:
        return None
    if hasattr(kind, "_fields"):
        return kind(**{name: typed(kind.__annotations__[name], each) for name, each in value.items()})
    if not inner:
        return value
    if kind.__origin__ is Union:
        return typed(inner[0], value)
    if isinstance(value, dict):
        return {inner[0](key): typed(inner[1], each) for key, each in value.items()}
    return [typed(inner[0], each) for each in value]
