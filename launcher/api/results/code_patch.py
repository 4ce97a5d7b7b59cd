"""The difference between two snapshots, as a patch with no credentials in it."""

import difflib
import hashlib
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from launcher.errors import InputError
from launcher.model import secrets
from launcher.store.credential_files import is_credential_file

_LARGEST = 1 << 20  # a larger file is data
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".env")
_LITERAL = re.compile(
    r"""(?<![\w.-])([\w.-]++)["'\]]*+ *+(?:(?::[^="'\n]{0,40})?[:=]"""  # an assignment, or getenv's default
    r"""|(?<=["']),(?= *["'][^"']*["']\))) *+(["'])(.*?)\2"""
)
_ASSIGNED = re.compile(r"^(\s*([\w.-]++) *= *)([^\s\"'].*)")


def code_patch(a: Path, b: Path, known: Sequence[str]) -> str:
    """`known` are the values of secrets."""
    try:
        with tarfile.open(a) as old, tarfile.open(b) as new:
            before, after = ({each.name: each for each in archive} for archive in (old, new))
            return "".join(
                line
                for name in sorted({*before, *after})
                for line in _file_patch(
                    name, _read(old, before.get(name)), _read(new, after.get(name)), known
                )
            )
    except (OSError, tarfile.TarError) as error:
        raise InputError(f"a snapshot cannot be read ({error})") from None


def _read(archive: tarfile.TarFile, member: tarfile.TarInfo | None) -> tuple[str, bytes] | None:
    """Its mode as git writes it, and its content."""
    if member is None:
        return None
    if not member.isreg():
        return "120000", member.linkname.encode(errors="replace")
    file = archive.extractfile(member)
    assert file
    if member.size <= _LARGEST:
        content = file.read()
    else:
        content = b"".join(
            b"\0" + hashlib.sha256(piece).digest() for piece in iter(lambda: file.read(_LARGEST), b"")
        )
    return "100755" if member.mode & 0o100 else "100644", content


def _file_patch(
    name: str, old: tuple[str, bytes] | None, new: tuple[str, bytes] | None, known: Sequence[str]
) -> Iterator[str]:
    if old == new:
        return
    shown = name if name.isprintable() else ascii(name)[1:-1]
    yield f"diff --git a/{shown} b/{shown}\n"
    if not (old and new):
        yield f"deleted file mode {old[0]}\n" if old else f"new file mode {new and new[0]}\n"
    elif old[0] != new[0]:
        yield f"old mode {old[0]}\nnew mode {new[0]}\n"
    names = (f"a/{shown}" if old else "/dev/null", f"b/{shown}" if new else "/dev/null")
    contents = [each[1] if each else b"" for each in (old, new)]
    stem, ending = os.path.splitext(os.path.basename(name))
    is_key = ending in (".key", ".pem") or (ending in ("", ".txt") and secrets.is_credential(stem))
    if is_key or is_credential_file(name) or any(b"\0" in each for each in contents):
        yield from [f"Binary files {names[0]} and {names[1]} differ\n"] * (contents[0] != contents[1])
        return
    before, after = (re.findall(r".*\n|.+", each.decode(errors="backslashreplace")) for each in contents)
    for line in difflib.unified_diff(before, after, *names):
        line = line[0] + _masked(line[1:], name, known)
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _masked(line: str, file: str, known: Sequence[str]) -> str:
    """In code, only a quoted text can be a secret: `token = args.token` is none."""
    text = secrets.hidden(line.removesuffix("\n"), known)
    for match in reversed(list(_LITERAL.finditer(text[:10_000]))):
        if secrets.is_secret(match[1], match[3]) and not match[3].startswith(("$", "host:", "runtime:")):
            text = text[: match.start(3)] + secrets.MASK + text[match.end(3) :]
    if file.endswith(_SETTINGS):
        assigned = _ASSIGNED.match(text)
        is_secret = assigned and secrets.is_secret(assigned[2], assigned[3])
        text = assigned[1] + secrets.MASK if assigned and is_secret else secrets.masked(text)
    return text + "\n" * line.endswith("\n")
