"""`include`: other pipeline files, merged under the one that names them."""

import os
from functools import partial, reduce

from launcher.config.fields.keys import SERVICE_KEYS, TASK_KEYS
from launcher.config.fields.kinds import Table
from launcher.config.fields.reader import Reader
from launcher.config.fields.values import NUMBERED_TASK
from launcher.config.merge.settings import FORMS, RECORDS, Rule, displaced_by, merge_nodes, merge_records
from launcher.config.mistakes import Report
from launcher.config.syntax.nodes import MAX_NODES, Node
from launcher.config.syntax.yaml_reader import MAX_FILE_BYTES, read_document
from launcher.errors import clip, quoted

# In a merged document: a node from each file, even from one that has no value left in it.
FILES_READ = ".files read"
MAX_FILES = 100
# Their items are merged later, by name or by target, or they add up.
_JOINED = ("environment", "container_mounts", "srun_args")


def with_includes(root: Node, report: Report) -> Node:
    """`root` on top of the files that it includes. Every node keeps its own file and line."""
    if "include" not in root.entries():
        return root
    files = _Files(report)
    files.visit(root, {})
    if not files.is_complete:  # what is missing would cause more messages, all misleading
        report.raise_if_any()
    merged = reduce(partial(_merge, partial(_top_key, report)), files.documents)
    read = root.entries().get(FILES_READ, root.holding([])).texts()
    places = root.holding([*read, *(each.holding("") for each in files.documents)])
    return root.holding({k: v for k, v in merged.entries().items() if k != "include"} | {FILES_READ: places})


class _Files:
    """Lists the documents, weakest first. A file that is included twice counts where it first appears."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.documents: list[Node] = []
        self.seen: set[str] = set()
        self.is_complete = True
        self.characters = self.nodes = 0

    def visit(self, document: Node, chain: dict[str, str]) -> None:
        """`chain` has the files that led here: their real paths, and their names for messages."""
        source = document.source
        self.characters += len(source.text)
        self.nodes += source.node_count
        if self.characters > MAX_FILE_BYTES or self.nodes > MAX_NODES:
            self.report.stop(
                document,
                f"with this file, the pipeline is over the limit of 10 MiB or {MAX_NODES:,} YAML nodes",
            )
        if source.file:
            chain = chain | {os.path.realpath(source.file): source.name}
        reader = Reader(self.report)
        if named := document.entries().get("include"):
            for path, item in reader.each("include", named, lambda item: (reader.line(item), item)):
                if included := self._read(path, item, chain):
                    self.visit(included, chain)
        self.is_complete &= not reader.failures
        self.documents.append(document)

    def _read(self, named: str, item: Node, chain: dict[str, str]) -> Node | None:
        path = os.path.join(os.path.dirname(item.source.file or ""), os.path.expanduser(named))
        if not os.path.isfile(path):
            self.report.add(
                item, f"include: there is no file {clip(path, 300)}; paths are relative to the including file"
            )
            self.is_complete = False
            return None
        real = os.path.realpath(path)
        if real in chain:
            circle = [*list(chain.values())[list(chain).index(real) :], chain[real]]
            self.report.stop(item, f"files include each other in a cycle ({' -> '.join(circle)}); break it")
        if real in self.seen:
            return None
        self.seen.add(real)
        if len(self.seen) > MAX_FILES:
            self.report.stop(item, f"over the limit of {MAX_FILES} included files; join some of them")
        document = read_document(path, self.report)
        if document and isinstance(document.value, dict):
            return document
        if document and document.is_empty:
            return document.holding({})
        if document:
            self.report.add(
                document, f"{quoted(named)} holds {document.shape}; write it like a pipeline file"
            )
        self.is_complete = False
        return None


def _merge(rule: Rule, weaker: Node, stronger: Node) -> Node:
    """An empty value leaves the weaker mapping as it is."""
    return weaker if stronger.is_empty else merge_nodes(weaker, stronger, rule)


def _replace(key: str, weaker: Node, stronger: Node) -> Node:
    return stronger


def _top_key(report: Report, key: str, weaker: Node, stronger: Node) -> Node:
    if key == "pipeline":
        return _merge(partial(_pipeline_key, report), weaker, stronger)
    return weaker if stronger.is_empty else stronger


def _pipeline_key(report: Report, key: str, weaker: Node, stronger: Node) -> Node:
    if key == "tasks":
        return _tasks(report, weaker, stronger)
    if key == "defaults" or NUMBERED_TASK.fullmatch(key):
        return _program(key, weaker, stronger)
    if key == "code":
        return merge_nodes(weaker, stronger)
    return _merge(_replace, weaker, stronger) if key == "global_vars" else stronger


def _tasks(report: Report, weaker: Node, stronger: Node) -> Node:
    if {type(weaker.value), type(stronger.value)} == {list, dict}:
        report.stop(
            stronger,
            f"tasks is {stronger.shape} here and {weaker.shape} in {weaker.source.name}; "
            "write both as mappings of names to tasks",
        )
    merged = _merge(_program, weaker, stronger)
    if not (isinstance(weaker.value, dict) and isinstance(merged.value, dict)):
        return merged
    kept = {name: task for name, task in merged.value.items() if not (task.is_empty and name in weaker.value)}
    return merged.holding(kept)


def _program(name: str, weaker: Node, stronger: Node) -> Node:
    """A task, a service or `defaults`. An empty one removes the weaker."""
    if not (isinstance(weaker.value, dict) and isinstance(stronger.value, dict)):
        return stronger
    dropped = displaced_by(
        [form for form in FORMS if form in stronger.value and not stronger.value[form].is_empty]
    )
    weaker = weaker.holding({key: node for key, node in weaker.value.items() if key not in dropped})
    return _merge(partial(_program_key, SERVICE_KEYS | TASK_KEYS), weaker, stronger)


def _program_key(keys: Table, key: str, weaker: Node, stronger: Node) -> Node:
    if key in _JOINED or (key == "gates" and stronger.items()):
        return stronger.holding([*weaker.items(), *stronger.items()])
    if key == "config":
        return merge_nodes(weaker, stronger)
    if key in RECORDS:
        return merge_records(weaker, stronger)
    if key not in keys or keys[key].kind.read or (key in ("services", "sweep") and stronger.is_empty):
        return stronger
    inner = keys[key].kind.keys
    rule: Rule = _program if key == "services" else partial(_program_key, inner) if inner else _replace
    return _merge(rule, weaker, stronger)
