"""Who a task runs as under Docker or Podman, with the passwd and group entries that such a user needs."""

import grp
import io
import os
import pwd
from collections.abc import Callable
from typing import NamedTuple

from docker.errors import NotFound

from launcher.errors import TargetError
from launcher.plan.sandbox import Sandbox
from launcher.runtimes.docker.engine import Engine
from launcher.store.files import write_atomically
from launcher.store.paths import launcher_home

SPARE_HOME = "/tmp/home"


class User(NamedTuple):
    """`files` has the text of `passwd` and `group` to mount, unless the image's own already fit."""

    uid: int
    gid: int
    name: str
    home: str
    groups: list[int]
    files: dict[str, str]


def resolve_user(engine: Engine, sandbox: Sandbox) -> User:
    users, groups = map(_entries, _image_accounts(engine, sandbox))
    wanted = sandbox.resources.docker_user
    if wanted is None:
        uid, gid = engine.caller
    else:
        user_part, _, group_part = wanted.partition(":")
        uid = _number(user_part, users, "user")
        usual_gid = next((int(entry[3]) for entry in users if entry[2] == str(uid)), uid and engine.caller[1])
        gid = _number(group_part, groups, "group") if group_part else usual_gid
    # Another user reaches the run's folders through the caller's group.
    extra = [engine.caller[1]]
    if uid == engine.caller[0]:  # a rootless engine cannot map the caller's other groups
        extra = [] if engine.is_rootless else os.getgroups()
    own = next((entry for entry in users if entry[2] == str(uid)), None)
    name = own[0] if own else _free_name(lambda: pwd.getpwuid(uid).pw_name, f"user{uid}", users)
    usual_home = own[5] if own else SPARE_HOME
    home = os.path.expanduser("~") if sandbox.resources.mount_home else usual_home
    files = {} if own else {"passwd": _text([*users, [name, "x", str(uid), str(gid), "", home, "/bin/bash"]])}
    new_groups = [
        [_group_name(number, groups), "x", str(number), name]
        for number in dict.fromkeys([gid, *extra])
        if uid and not any(entry[2] == str(number) for entry in groups)
    ]
    if new_groups:
        files["group"] = _text(groups + new_groups)
    return User(uid, gid, name, home, extra if uid else [], files)


def _group_name(number: int, taken: list[list[str]]) -> str:
    return _free_name(lambda: grp.getgrgid(number).gr_name, f"group{number}", taken)


def _free_name(on_host: Callable[[], str], fallback: str, taken: list[list[str]]) -> str:
    try:
        name = on_host()
    except KeyError:
        return fallback
    return fallback if any(entry[0] == name for entry in taken) else name


def _number(text: str, entries: list[list[str]], kind: str) -> int:
    if text.isdecimal():
        return int(text)
    if text == "root":
        return 0
    for entry in entries:
        if entry[0] == text:
            return int(entry[2])
    raise TargetError(
        f"docker_user: the image has no {kind} {text!r}; use a name from the image, `root`, or numbers "
        "such as 1000:1000"
    )


def _entries(text: str) -> list[list[str]]:
    rows = (line.split(":") for line in text.splitlines())
    return [row for row in rows if len(row) in (4, 7) and row[2].isdecimal()]


def _text(entries: list[list[str]]) -> str:
    return "".join(":".join(entry) + "\n" for entry in entries)


def _image_accounts(engine: Engine, sandbox: Sandbox) -> list[str]:
    """The image's passwd and group files. Reading them needs a container, so they are cached by image id."""
    assert sandbox.image
    kept = launcher_home() / "docker-accounts" / sandbox.image.rpartition(":")[2]
    if not kept.exists():
        with engine.helper(sandbox.image, sandbox.run_id, [], entrypoint=["true"]) as container:
            files = [_read_file(engine, container, path) for path in ("/etc/passwd", "/etc/group")]
        kept.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(kept, b"\0".join(files))
    return kept.read_bytes().decode(errors="replace").split("\0")


def _read_file(engine: Engine, container: str, path: str) -> bytes:
    import tarfile

    try:
        chunks, _ = engine.client.get_archive(container, path)
    except NotFound:
        return b""
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        member = archive.next()
        file = archive.extractfile(member) if member and member.isfile() else None
        return file.read() if file else b""
