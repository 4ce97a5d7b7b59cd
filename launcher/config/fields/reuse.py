"""The value of `reuse`: true, false, or a mapping of what the task reads."""

from launcher.config.fields.kinds import BOOLEAN, LINE, Key, Kind, Table, any_of, list_of, record
from launcher.config.fields.reader import Reader
from launcher.config.syntax.nodes import Node
from launcher.errors import Mistake, quoted
from launcher.model.pipeline import Reuse


def _read_input(reader: Reader, node: Node) -> str:
    path = reader.shard_text(node)
    if not path.startswith(("/", "~/", "<<sweep.")):
        raise Mistake(
            f"{quoted(path)} is not a full path on the target; start it with / or ~/, "
            "or list it under reuse.code if it is a file of the project"
        )
    return path


REUSE_KEYS: Table = {
    "code": Key(
        list_of("code", LINE),
        "gitignore patterns of the project files that the task uses. "
        "Default: all files except the pipeline file",
        '[train.py, "lib/**"]',
    ),
    "inputs": Key(
        list_of("inputs", Kind(_read_input)),
        "Data files and folders that the task reads on the cluster or machine. "
        "It runs again if their names, sizes or modification times change",
        "[/data/raw]",
    ),
}
_MAPPING = record("reuse", REUSE_KEYS, Reuse)


def _read(reader: Reader, node: Node) -> Reuse | None:
    if isinstance(node.value, str):
        return Reuse() if reader.boolean(node) else None
    if isinstance(node.value, list):
        raise Mistake("expected true or a mapping, not a list; write it like {code: [train.py]}")
    assert _MAPPING.read
    found: Reuse = _MAPPING.read(reader, node)
    return found


REUSE = _MAPPING._replace(
    read=_read,
    schema=any_of(BOOLEAN.schema, _MAPPING.schema),
    write=lambda reuse: reuse == Reuse() or _MAPPING.write(reuse),
)
