"""Reads the composed configuration, so that each mistake names its key and its line."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from launcher.config.mistakes import Report, unknown
from launcher.config.syntax.nodes import Node, Placed, Source
from launcher.errors import clip


class Origins:
    """Hydra forgets where a value was written, so the file and the overrides are looked at again."""

    def __init__(self, file: Node | None, overrides: Collection[str], report: Report) -> None:
        self.file = file
        self.overridden = {each.lstrip("+~").partition("=")[0] for each in overrides}
        self.report = report
        self.interpolated: set[str] = set()  # the dotted names inside ${...}
        self.task_numbers: dict[str, str] = {}  # where -t has moved tasks, their numbers in the file

    def nearest(self, path: tuple[str, ...]) -> tuple[Node | None, bool]:
        """The file's node at `path`, or else its closest parent; and whether `path` itself was found."""
        if ".".join(path) in self.overridden:
            return Node("", Source(f"-o {clip('.'.join(path), 200)}")), True
        if path[:2] == ("evaluation", "tasks") and path[2:]:
            path = (*path[:2], self.task_numbers.get(path[2], path[2]), *path[3:])
        node = self.file
        for key in path:
            children = node.value if node else {}
            if isinstance(children, list):
                children = {str(number): child for number, child in enumerate(children)}
            if isinstance(children, str) or key not in children:
                return node, False
            node = children[key]
        return node, True

    def at(self, path: tuple[str, ...]) -> Node:
        node = self.nearest(path)[0]
        if node and node is self.file:  # its first line would mislead
            return Node("", node.source)
        return node or Node("", Source("the default configuration"))

    def refuse(self, path: tuple[str, ...], message: str) -> None:
        self.report.add(self.at(path), f"{clip('.'.join(path), 200)}: {message}")


class Section:
    """One mapping. A value of the wrong type is reported, and reads as if it were not set."""

    def __init__(self, data: dict[Any, Any], path: tuple[str, ...], origins: Origins) -> None:
        self.data = {str(key): value for key, value in data.items()}
        self.path = path
        self.origins = origins

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def has(self, key: str) -> bool:
        return self.data.get(key) not in (None, "", {}, [])

    def is_written(self, key: str) -> bool:
        """By the user's file or an override, as opposed to a default of the package."""
        return self.origins.nearest((*self.path, key))[1]

    def name(self, key: str) -> str:
        return ".".join((*self.path, key))

    def placed(self, key: str, value: Any) -> Placed:
        return Placed(value, self.origins.at((*self.path, key)))

    def refuse(self, key: str, message: str) -> None:
        self.origins.refuse((*self.path, key), message)

    def warn(self, key: str, message: str) -> None:
        self.origins.report.warn(self.origins.at((*self.path, key)), f"{self.name(key)}: {message}")

    def _typed(self, key: str, kinds: tuple[type, ...], what: str, default: Any) -> Any:
        value = self.data.get(key)
        if type(value) in kinds:
            return value
        if self.has(key):
            self.refuse(key, f"expected {what}")
        return default

    def text(self, key: str, default: str = "") -> str:
        return str(self._typed(key, (str, int, float), "text", default)) or default

    def required(self, key: str) -> str:
        if not self.has(key):
            self.refuse(key, f"is missing; set it, or pass -o ++{self.name(key)}=VALUE")
        return self.text(key)

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._typed(key, (bool,), "true or false", default))

    def count(self, key: str, default: int = 1) -> int:
        text = self.text(key, str(default))
        if re.fullmatch("[0-9]{1,9}", text) and int(text) >= 1:
            return int(text)
        self.refuse(key, "expected a whole number of at least 1")
        return default

    def texts(self, key: str) -> list[str]:
        return [str(each) for each in self._typed(key, (list,), "a list", [])]

    def mapping(self, key: str) -> dict[Any, Any]:
        return dict(self._typed(key, (dict,), "a mapping of `key: value`", {}))

    def section(self, key: str) -> "Section":
        return Section(self.mapping(key), (*self.path, key), self.origins)

    def sections(self, key: str) -> list["Section"]:
        items = Section(
            dict(enumerate(self._typed(key, (list,), "a list", []))), (*self.path, key), self.origins
        )
        return [items.section(number) for number in items]

    def strays(self, known: Collection[str]) -> list[str]:
        """The unknown keys, except those that only hold a value for ${...} or for a YAML alias."""

        def is_variable(key: str) -> bool:
            name, (node, is_written) = self.name(key), self.origins.nearest((*self.path, key))
            line = node.source.locate(node.line)[1] if node and is_written else ""
            return bool(re.search(r":\s+&", line)) or any(
                each == key or f"{each}.".startswith(f"{name}.") for each in self.origins.interpolated
            )

        return [key for key in self.data if key not in known and not is_variable(key)]

    def only(self, known: Collection[str], refused: dict[str, str] | None = None) -> None:
        """`refused` says what to do about keys that the format has, or once had."""
        for key in self.strays(known):
            if not refused or key not in refused:
                self.refuse(key, unknown("key", key, known))
            elif self.has(key):
                self.refuse(key, refused[key])
