"""Gives nodes their types, and reports the ones that do not fit."""

from collections.abc import Callable, Collection
from typing import TypeVar

from launcher.config.mistakes import AlreadyReported, Report, unknown
from launcher.config.syntax.nodes import Node
from launcher.config.syntax.variables import SWEEP, Variables
from launcher.errors import Mistake, clip, quoted
from launcher.model import units

T = TypeVar("T")


class Reader:
    """The typed methods raise `Mistake`; `attempt` and `each` turn that into a placed problem."""

    def __init__(self, report: Report, variables: Variables | None = None) -> None:
        self.report = report
        self.variables = variables or Variables({}, report)
        self.failures = 0  # also counts a mistake that was reported before, through an alias

    def attempt(self, key: str, node: Node, read: Callable[[Node], T]) -> T | None:
        try:
            return read(node)
        except Mistake as mistake:
            self.report.add(node, f"{clip(key)}: {mistake}")
        except AlreadyReported:
            pass
        self.failures += 1
        return None

    def each(self, key: str, node: Node, read: Callable[[Node], T]) -> list[T]:
        """Read a list. One item may stand for a list of one."""
        results = [self.attempt(key, item, read) for item in node.items()]
        return [result for result in results if result is not None]

    def mapping(self, node: Node) -> dict[str, Node]:
        if isinstance(node.value, dict):
            return node.value
        if node.is_empty:
            return {}
        self.refuse_missing(node)
        raise Mistake(f"expected a mapping of `key: value`, not {node.shape}")

    def entries(self, key: str, node: Node | None) -> dict[str, Node]:
        """Empty if the mapping is left out, or has a mistake, which is reported."""
        return (node and self.attempt(key, node, self.mapping)) or {}

    def fields(self, what: str, node: Node, known: Collection[str]) -> dict[str, Node]:
        """The entries that have a known key and a value."""
        found = {}
        for key, child in self.mapping(node).items():
            if key not in known:
                self.report.add(child, unknown(f"{what} key", key, known))
                self.failures += 1
            elif not child.is_empty:
                found[key] = child
        return found

    def refuse_missing(self, node: Node) -> None:
        if node.is_missing:
            raise Mistake("??? must be overridden; give this key a value, as KEY=VALUE on the command line")

    def unexpanded(self, node: Node) -> str:
        if not isinstance(node.value, str):
            raise Mistake(f"expected text, not {node.shape}; quote text that has ': ' or starts with [ or {{")
        self.refuse_missing(node)
        return node.value

    def shard_text(self, node: Node) -> str:
        """Text in which `<<sweep.x>>` may stay."""
        return self.variables.expand(self.unexpanded(node), node)

    def bash(self, node: Node) -> str:
        return self.variables.expand(self.unexpanded(node), node, for_shell=True)

    def text(self, node: Node) -> str:
        return self.for_all_shards(self.shard_text(node))

    def for_all_shards(self, text: str) -> str:
        if match := SWEEP.search(text):
            raise Mistake(
                f"{clip(match[0])} cannot be used here, as all shards share this value; "
                "use it in script, args, inline, reqs, environment or a gate's file"
            )
        return text

    def line(self, node: Node) -> str:
        """Text that ends up in a line of a batch script or of another tool's configuration."""
        return self.one_line(self.shard_text(node))

    def one_line(self, text: str) -> str:
        self.for_all_shards(text)
        if "\n" in text or "\r" in text:
            raise Mistake(f"{quoted(text)} has a line break; write it on one line")
        return text

    def boolean(self, node: Node) -> bool:
        return units.parse_boolean(self.text(node))

    def count(self, node: Node) -> int:
        return units.parse_integer(self.text(node))
