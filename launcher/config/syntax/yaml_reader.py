"""YAML files to nodes. Built from the parser's events, so nothing recurses and nothing is typed."""

import re
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import replace

from launcher.config.mistakes import Report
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
        report.add(Node("", source, error.line), error)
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
        return _Builder(source, report).build(_Parser(source.text))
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


class _Open(Struct):
    """A list or mapping whose end has not been read yet."""

    node: Node
    anchor: str | None
    start: int | None  # of a `[...]` or `{...}` in the text
    count_before: int
    height: int = 1
    key: Node | None = None
    merged: dict[str, Node] = {}


class _Builder:
    def __init__(self, source: Source, report: Report) -> None:
        self.source = source
        self.report = report
        self.open: list[_Open] = []
        self.anchors: dict[str, tuple[Node, int, int]] = {}  # with its size and height
        self.count = 0

    def build(self, parser: Any) -> Node:
        root = Node("", self.source, 1, plain=True)
        while (event := parser.get_event()) is not None:
            kind, line = type(event), event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                node, height = self._scalar(event, line), 0
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self._start(event, Node({} if kind is yaml.MappingStartEvent else [], self.source, line))
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                node, height = self._end(event)
            elif kind is yaml.AliasEvent:
                node, height = self._alias(event, line)
            else:
                continue
            if self.count > MAX_NODES:
                message = f"over the limit of {MAX_NODES:,} YAML nodes, with aliases expanded; split the file"
                raise BadYaml(message, line)
            if self.open:
                self._attach(node, height)
            elif root.is_empty:
                root = node
            elif not node.is_empty:
                raise BadYaml("a second YAML document starts here; keep one in each file", node.line)
        self.source.node_count = self.count
        return root

    def _scalar(self, event: Any, line: int) -> Node:
        self.count += 1
        node = Node(event.value, self.source, line, not event.style)
        if event.tag:
            self._check_tag(event.tag, node)
            node.verbatim = event.tag == LITERAL_TAG
            node.plain = node.plain and not node.verbatim and not event.tag.endswith(":str")
        if event.anchor:
            self.anchors[event.anchor] = (node, 1, 0)
        return node

    def _check_tag(self, tag: str, node: Node) -> None:
        if tag not in _CORE_TAGS and not (tag == LITERAL_TAG and isinstance(node.value, str)):
            self.report.add(
                node, f"the YAML tag {quoted(tag)} is not supported; quote text that starts with !"
            )

    def _check_depth(self, height: int, line: int) -> None:
        if len(self.open) + height > MAX_DEPTH:
            raise BadYaml(_TOO_DEEP, line)

    def _start(self, event: Any, node: Node) -> None:
        self._check_depth(1, node.line)
        if event.tag:
            self._check_tag(event.tag, node)
        start = event.start_mark.index if event.flow_style else None
        self.open.append(_Open(node, event.anchor, start, self.count))
        self.count += 1

    def _end(self, event: Any) -> tuple[Node, int]:
        done = self.open.pop()
        node = done.node
        if done.merged and isinstance(node.value, dict):
            node.value = done.merged | node.value
        if done.start is not None:
            node.span = (done.start, event.end_mark.index)
        if done.anchor:
            self.anchors[done.anchor] = (node, self.count - done.count_before, done.height)
        return node, done.height

    def _alias(self, event: Any, line: int) -> tuple[Node, int]:
        if event.anchor not in self.anchors:
            name = clip(event.anchor)
            raise BadYaml(f"*{name} has no complete &{name} before it; define it, or quote the text", line)
        node, size, height = self.anchors[event.anchor]
        self._check_depth(height, line)
        self.count += size
        return replace(node, line=line), height

    def _attach(self, node: Node, height: int) -> None:
        parent = self.open[-1]
        if height >= parent.height:
            parent.height = height + 1
        entries = parent.node.value
        if isinstance(entries, list):
            entries.append(node)
            return
        assert isinstance(entries, dict)
        key, parent.key = parent.key, None
        if key is None:
            parent.key = node
        elif not isinstance(key.value, str):
            self.report.add(key, f"a key must be text, not {key.shape}; quote text that starts with {{ or [")
        elif key.value == "<<" and key.plain:
            self._merge(parent, node)
        elif key.value in entries:
            first = entries[key.value].line
            self.report.add(key, f"duplicate key {quoted(key.value)}, first set on line {first}; remove one")
        else:
            node.line = key.line
            entries[key.value] = node

    def _merge(self, parent: _Open, node: Node) -> None:
        """As in PyYAML, the first of a list wins, and the last of several merge keys."""
        merged: dict[str, Node] = {}
        for item in node.value if isinstance(node.value, list) else [node]:
            if isinstance(item.value, dict):
                for name, value in item.value.items():
                    merged.setdefault(name, value)
            else:
                self.report.add(item, f"'<<' merges mappings, not {item.shape}; write `<<: *anchor`")
        parent.merged |= merged
