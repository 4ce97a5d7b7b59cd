"""Files that a flag names, which must not replace one of the user's own."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import click

from launcher.errors import InputError


def refuse_to_replace(flag: str, path: str | os.PathLike[str], is_ours: Callable[[BinaryIO], bool]) -> None:
    """An empty file, as from mktemp, and a device hold nothing that could be lost."""
    if not os.path.isfile(path) or not os.path.getsize(path) or os.fspath(path).startswith("/dev/"):
        return
    with suppress(OSError), open(path, "rb") as file:
        if is_ours(file):
            return
    raise InputError(f"{flag}: {path} exists, and is not as {flag} wrote it; delete it, or name another file")


def _signed(text: bytes) -> bytes:
    """The checksum tells a file that may be written again from one that its user has edited."""
    from zlib import crc32

    return text + b"# Written by launcher --to-yaml (%08x)\n" % crc32(text)


def _is_signed(file: BinaryIO) -> bool:
    text = file.read(1 << 26)
    return text == _signed(text[: -len(_signed(b""))])


def write_pipeline(path: str, text: str) -> None:
    """For --to-yaml, where `-` is standard output."""
    if path == "-":
        click.echo(text, nl=False)
        return
    refuse_to_replace("--to-yaml", path, _is_signed)
    try:
        with open(path, "wb") as file:
            file.write(_signed(text.encode()))
    except OSError as error:
        raise InputError(f"--to-yaml: cannot write {path} ({error.strerror}); choose another path") from None
    click.echo(f"Wrote {path}", err=True)
