"""YAML files to nodes. Built from the parser's events, so nothing is typed, and limits stop it early."""

import re
from typing import Any

import yaml
from msgspec.structs import replace

from launcher.config.mistakes import Report
from launcher.config.syntax.folding import folding_mistake
from launcher.config.syntax.nodes import MAX_DEPTH, MAX_NODES, Node, Source
from launcher.errors import Mistake, clip, quoted

MAX_FILE_BYTES = 10 << 20
LITERAL_TAG = "!literal"
_TOO_DEEP = f"over the limit of {MAX_DEPTH} levels of nesting; flatten it"
_CORE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class BadYaml(Mistake):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def read_document(path: str, report: Report) -> Node | None:
    """Returns None, with the reason in `report`, for a file that cannot be read."""
    source = Source(clip(path, 500), file=path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        report.add(Node("", source), f"cannot read this file ({reason}); check the path")
        return None
    try:
        source.text = _decode(data)
        return parse(source, report)
    except BadYaml as error:
        report.add(Node("", source, error.line), str(error))
        return None


def _decode(data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise BadYaml("the file is over the limit of 10 MiB; keep data in files of its own", 0)
    try:
        return str(yaml.reader.Reader(data).prefix(len(data))).strip("\ufeff\0")
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":
            what = f"YAML does not allow the character U+{error.character:04X}; remove it, or"
            line = data.decode(errors="replace").count("\n", 0, error.position) + 1
        else:
            what = f"byte 0x{data[error.position]:02x} is not valid {error.encoding.upper()};"
            line = data.count(b"\n", 0, error.position) + 1
        raise BadYaml(f"{what} save the file as UTF-8", line) from None


def parse(source: Source, report: Report) -> Node:
    """Raises `BadYaml` where the text is not YAML, or is past a limit."""
    try:
        return _Builder(source, report).build()
    except yaml.MarkedYAMLError as error:
        raise _explain(error, source) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise BadYaml(f"not valid YAML: {clip(str(error), 200)}", 0) from None


def _explain(error: yaml.MarkedYAMLError, source: Source) -> BadYaml:
    problem, context = error.problem or "", error.context or ""
    unclosed = "quoted scalar" in context or "flow" in context or "simple key" in context
    mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
    line = min(mark.line + 1 if mark else 1, len(source.lines))
    if "nesting depth" in problem:  # the parser's own limit, met as it reads ahead
        return BadYaml(_TOO_DEEP, line)
    stopped = min(error.problem_mark.line + 1 if error.problem_mark else line, len(source.lines))
    if "flow" in context and re.search(r"[\s\[,=]\?\?\?\s*([,}\]]|$)", source.lines[stopped - 1]):
        return BadYaml('YAML does not allow a bare ??? inside {...} or [...]; quote it, as "???"', stopped)
    text = source.lines[line - 1]
    indent = text[: len(text) - len(text.lstrip())]
    if "\t" in indent or "tab character" in problem:
        hint = "indent with spaces, not tabs"
    elif text.startswith("```"):
        hint = "remove the lines of backticks, which belong to Markdown"
    elif any("\xa0" in nearby for nearby in source.lines[max(line - 2, 0) : line]):
        hint = "this line or the one before has a no-break space; replace it with an ordinary one"
    elif "escape" in problem or "hexdecimal" in problem:
        hint = "a backslash is special in double quotes; use single quotes"
    elif "quoted scalar" in context:
        hint = "close the quote"
    elif "flow" in context:
        hint = "close the bracket, and quote items that contain ${...}, brackets or commas"
    elif "mapping values" in problem:
        hint = "quote a value that contains ': ', and check the indentation"
    else:
        hint = "check the indentation, and quote a value that starts with punctuation"
    return BadYaml(f"not valid YAML ({problem}); {hint}", line)


class _Builder:
    """`depth` counts the levels of lists and mappings around a node, and `height` the levels in it."""

    def __init__(self, source: Source, report: Report) -> None:
        self.source = source
        self.report = report
        self.parser: Any = _Parser(source.text)
        self.anchors: dict[str, tuple[Node, int, int]] = {}  # with its size and height
        self.count = 0

    def build(self) -> Node:
        root = Node("", self.source, 1, plain=True)
        while (event := self.parser.get_event()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                node, _ = self._read(self.parser.get_event(), depth=0)
                if root.is_empty:
                    root = node
                elif not node.is_empty:
                    raise BadYaml("a second YAML document starts here; keep one in each file", node.line)
        self.source.node_count = self.count
        return root

    def _read(self, event: Any, depth: int) -> tuple[Node, int]:
        """The node that starts with `event`, and its height."""
        kind, line, count_before = type(event), event.start_mark.line + 1, self.count
        if kind is yaml.ScalarEvent:
            node, height = self._scalar(event, line), 0
        elif kind is yaml.AliasEvent:
            node, height = self._alias(event, line, depth)
        else:
            node, height = self._collection(event, line, depth)
        if self.count > MAX_NODES:
            message = f"over the limit of {MAX_NODES:,} YAML nodes, with aliases expanded; split the file"
            raise BadYaml(message, line)
        if event.anchor and kind is not yaml.AliasEvent:
            self.anchors[event.anchor] = (node, self.count - count_before, height)
        return node, height

    def _scalar(self, event: Any, line: int) -> Node:
        self.count += 1
        node = Node(event.value, self.source, line, not event.style)
        if event.tag:
            self._check_tag(event.tag, node)
            node.verbatim = event.tag == LITERAL_TAG
            node.plain = node.plain and not node.verbatim and not event.tag.endswith(":str")
        return node

    def _check_tag(self, tag: str, node: Node) -> None:
        if tag not in _CORE_TAGS and not (tag == LITERAL_TAG and isinstance(node.value, str)):
            self.report.add(
                node, f"the YAML tag {quoted(tag)} is not supported; quote text that starts with !"
            )

    def _alias(self, event: Any, line: int, depth: int) -> tuple[Node, int]:
        if event.anchor not in self.anchors:
            name = clip(event.anchor)
            raise BadYaml(f"*{name} has no complete &{name} before it; define it, or quote the text", line)
        node, size, height = self.anchors[event.anchor]
        if depth + height > MAX_DEPTH:
            raise BadYaml(_TOO_DEEP, line)
        self.count += size
        return replace(node, line=line), height

    def _collection(self, start: Any, line: int, depth: int) -> tuple[Node, int]:
        if depth >= MAX_DEPTH:
            raise BadYaml(_TOO_DEEP, line)
        self.count += 1
        node = Node({} if type(start) is yaml.MappingStartEvent else [], self.source, line)
        if start.tag:
            self._check_tag(start.tag, node)
        merged: dict[str, Node] = {}
        tallest = 0
        while type(event := self.parser.get_event()) not in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
            child, height = self._read(event, depth + 1)
            if isinstance(node.value, list):
                node.value.append(child)
            else:  # the child is a key
                value, height_of_value = self._read(following := self.parser.get_event(), depth + 1)
                height = max(height, height_of_value)
                if child.value == "inline":
                    self._check_folding(following, value)
                self._add_entry(node.entries(), merged, child, value)
            tallest = max(tallest, height)
        if merged:
            node.value = merged | node.entries()
        if start.flow_style:
            node.span = (start.start_mark.index, event.end_mark.index)
        return node, tallest + 1

    def _check_folding(self, event: Any, node: Node) -> None:
        if not isinstance(node.value, str) or getattr(event, "style", "*") not in ("", None, ">"):
            return
        written = self.source.text[event.start_mark.index : event.end_mark.index]
        if mistake := folding_mistake(written, node.value):
            self.report.add(node, f"YAML joins these lines, so {mistake}")

    def _add_entry(self, entries: dict[str, Node], merged: dict[str, Node], key: Node, node: Node) -> None:
        if not isinstance(key.value, str):
            self.report.add(key, f"a key must be text, not {key.shape}; quote text that starts with {{ or [")
        elif key.value == "<<" and key.plain:
            merged |= self._to_merge(node)
        elif key.value in entries:
            first = entries[key.value].line
            self.report.add(key, f"duplicate key {quoted(key.value)}, first set on line {first}; remove one")
        else:
            node.line = key.line
            entries[key.value] = node

    def _to_merge(self, node: Node) -> dict[str, Node]:
        """As in PyYAML, the first of a list wins, and the last of several merge keys."""
        merged: dict[str, Node] = {}
        for item in node.value if isinstance(node.value, list) else [node]:
            if not isinstance(item.value, dict):
                self.report.add(item, f"'<<' merges mappings, not {item.shape}; write `<<: *anchor`")
            for name, value in item.entries().items():
                merged.setdefault(name, value)
        return merged
