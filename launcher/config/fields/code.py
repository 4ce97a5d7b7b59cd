"""The pipeline's `code` key: what is shipped."""

import os
import posixpath
from functools import partial
from typing import Any

from launcher.config.fields.keys import CODE_KEYS
from launcher.config.fields.reader import Reader
from launcher.config.syntax.nodes import Node
from launcher.config.syntax.variables import check_sendable
from launcher.errors import Mistake, quoted
from launcher.model import units
from launcher.model.pipeline import Code


def read_code(reader: Reader, node: Node | None) -> Code:
    fields = (
        node and reader.attempt("code", node, lambda node: reader.fields("code", node, CODE_KEYS))
    ) or {}
    readers: dict[str, Any] = {
        "root": partial(_read_path, reader),
        "include": lambda node: tuple(reader.each("include", node, reader.line)),
        "exclude": lambda node: tuple(reader.each("exclude", node, reader.line)),
        "extra": partial(_read_extra, reader),
        "max_size": partial(_read_size, reader),
    }
    values: dict[str, Any] = {key: reader.attempt(key, child, readers[key]) for key, child in fields.items()}
    values["max_bytes"] = values.pop("max_size", None)
    values["root"] = values.get("root") or os.getcwd()
    return Code(**{key: value for key, value in values.items() if value is not None})


def _read_path(reader: Reader, node: Node) -> str:
    return os.path.abspath(os.path.expanduser(reader.text(node)))


def _read_size(reader: Reader, node: Node) -> int:
    size = units.parse_bytes(reader.text(node))
    if not size:
        raise Mistake("nothing could be shipped; give a size such as 2G")
    return size


def _read_extra(reader: Reader, node: Node) -> dict[str, str]:
    def read_entry(name: str, child: Node) -> tuple[str, str]:
        inside = posixpath.normpath(check_sendable(name))
        if inside.split("/")[0] in ("", ".", "..") or len(inside) > 200:
            raise Mistake(f"{quoted(name)} is not a short path inside the project; write it like vendor/lib")
        if child.is_empty:
            raise Mistake(f"{quoted(name)} has no source; name the file or folder to put there")
        return inside, _read_path(reader, child)

    found = (
        reader.attempt("extra", child, partial(read_entry, name))
        for name, child in reader.mapping(node).items()
    )
    return dict(entry for entry in found if entry)
