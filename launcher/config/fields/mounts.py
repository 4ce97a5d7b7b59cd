"""One item of `container_mounts`: `src:dst[:ro]`, or a mapping for paths that hold a colon."""

import os
import posixpath
from typing import Literal

from launcher.config.fields.kinds import BOOLEAN, LINE, Data, Key, Kind, any_of, some, table_schema
from launcher.config.fields.reader import Reader
from launcher.config.syntax.nodes import Node
from launcher.errors import Mistake, quoted
from launcher.model.pipeline import Mount

_KEYS = {
    "source": Key(LINE, "The path outside the container", "/data"),
    "target": Key(LINE, "The path inside it", "/data"),
    "read_only": Key(BOOLEAN, "Forbid writing to it", "true"),
}
_BASES: tuple[Literal["code", "job_dir", "output"], ...] = ("code", "job_dir", "output")
_SANDBOX_FOLDERS = ("/nemo_run/code", "/scratchspace", "/.sandbox")


def read_mount(reader: Reader, node: Node) -> Mount:
    if isinstance(node.value, dict):
        if not {"source", "target"} <= node.value.keys():
            raise Mistake("write src:dst with no space after the colon, or {source: ..., target: ...}")
        fields = reader.fields("mount", node, _KEYS)
        read_only = "read_only" in fields and reader.boolean(fields["read_only"])
        return make_mount(reader.line(node.value["source"]), reader.line(node.value["target"]), read_only)
    text = reader.line(node)
    source, *rest = text.split(":")
    if rest[1:] not in ([], ["ro"], ["rw"]):
        raise Mistake(f"{quoted(text)} is not a mount; write src:dst or src:dst:ro, one per item")
    return make_mount(source, rest[0] if rest else source, rest[1:] == ["ro"])


def make_mount(source: str, target: str, read_only: bool = False) -> Mount:
    target = _checked_target(target)
    if not source:
        raise Mistake("the mount has no source; write src:dst")
    if source.startswith("$"):
        raise Mistake(f"shell variables are not expanded in {quoted(source)}; write ~ or ${{oc.env:NAME}}")
    for base in _BASES:
        if source == f"<{base}>" or source.startswith(f"<{base}>/"):
            inside = posixpath.normpath(source[len(base) + 2 :].lstrip("/"))
            if inside.split("/")[0] == "..":
                raise Mistake(f"{quoted(source)} leaves <{base}>; give an absolute path instead")
            return Mount(inside, target, read_only, base)
    return Mount(source if source.startswith(("/", "~")) else os.path.abspath(source), target, read_only)


def _checked_target(target: str) -> str:
    if not target.startswith("/"):
        raise Mistake(f"the mount target {quoted(target)} is not absolute; start it with /")
    target = posixpath.normpath("/" + target.lstrip("/"))
    for folder in _SANDBOX_FOLDERS:
        if (folder + "/").startswith(target.rstrip("/") + "/"):
            raise Mistake(
                f"a mount at {quoted(target)} would hide the sandbox's {folder}; mount it elsewhere"
            )
    if target.startswith("/.sandbox/"):
        raise Mistake("/.sandbox holds the launcher's own files; mount it elsewhere")
    return target


def source_text(mount: Mount) -> str:
    return f"<{mount.base}>/{mount.source}" if mount.base else mount.source


def format_mount(mount: Mount) -> str:
    return f"{source_text(mount)}:{mount.target}{':ro' if mount.read_only else ''}"


def _write_mount(mount: Mount) -> str | Data:
    if ":" in mount.source or ":" in mount.target:
        return {"source": source_text(mount), "target": mount.target, "read_only": mount.read_only}
    return format_mount(mount)


MOUNTS = Kind(
    None,
    some(any_of({"type": "string"}, table_schema(_KEYS, required=["source", "target"]))),
    "list",
    write=lambda mounts: list(map(_write_mount, mounts)),
    show=lambda mounts: list(map(format_mount, mounts)),
    gather=lambda by_target: tuple(by_target.values()),
)
