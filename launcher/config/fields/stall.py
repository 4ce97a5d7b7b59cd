"""The `stall` key: a time, or a mapping that also says what counts as progress."""

import re
from typing import Any

from launcher.config.fields.kinds import ANY_TEXT, COUNT, LINE, TIME, Key, Table, any_of, record
from launcher.config.fields.reader import Reader
from launcher.config.syntax.nodes import Node
from launcher.errors import Mistake
from launcher.model.pipeline import Stall

STALL_KEYS: Table = {
    "after": Key(TIME, "The longest time without progress. A bare number is minutes", "20m"),
    "first": Key(TIME, "The time allowed for warm-up. Default: `after`", "1h"),
    "log": Key(
        LINE, "Count a line of output as progress only if it matches this regular expression", "'step \\d+'"
    ),
    "file": Key(
        LINE, "Count a change to these files as progress: a glob under `$SANDBOX_OUTPUT`", '"ckpt/*"'
    ),
    "gpu_above": Key(COUNT, "Count GPU utilization above this percentage as progress", "10"),
}


def _make_stall(after: int = 0, **fields: Any) -> Stall:
    stall = Stall(after, **fields)
    if not after or stall.first == 0:
        raise Mistake("stall needs a time above zero; write `stall: 20m`, or `stall: {after: 20m, ...}`")
    if (stall.gpu_above or 0) > 99:
        raise Mistake(f"no GPU's load is above {stall.gpu_above}%; use a percentage such as 10")
    if stall.file and (stall.file.startswith(("/", "$")) or ".." in stall.file.split("/")):
        raise Mistake("stall.file is relative to the task's output folder; write it as `ckpt/*`")
    try:
        re.compile(stall.log or "")
    except re.error as error:
        raise Mistake(f"stall.log is not a regular expression: {error}") from None
    return stall


_MAPPING = record("stall", STALL_KEYS, _make_stall)


def _read(reader: Reader, node: Node) -> Any:
    assert _MAPPING.read and TIME.read
    return (
        _make_stall(TIME.read(reader, node)) if isinstance(node.value, str) else _MAPPING.read(reader, node)
    )


STALL = _MAPPING._replace(read=_read, schema=any_of(_MAPPING.schema, ANY_TEXT))
