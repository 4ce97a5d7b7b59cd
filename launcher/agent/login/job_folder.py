"""A run's folder on the target."""

import os
import stat
from typing import List, Optional

from .. import commands, files


def make_job_folder(root: str, submission: str, stored_snapshot: Optional[str]) -> Optional[str]:
    """The folder `submission` is there already. Returns what went wrong, or None."""
    try:
        for name in ("records", "scratch", "code"):
            files.make_folder(f"{root}/{name}")
        if stored_snapshot:
            files.remove(f"{submission}/code.tar")
            files.link_or_copy(stored_snapshot, f"{submission}/code.tar")
        if any(os.stat(each).st_mode & 0o022 for each in (root, submission)):
            _protect(root, submission)
    except OSError as error:
        return str(error)
    return None


def _protect(root: str, submission: str) -> None:
    """In a shared job_dir, anyone who can write here could run commands in the job."""
    parts = [root, *(f"{root}/{name}" for name in ("records", "scratch", "submissions"))]
    sent = [submission, *(entry.path for _, entry in files.walk(submission) if not entry.is_symlink())]
    _take_away(0o022, parts + sent)
    _take_away(0o077, [f"{root}/code"])
    # A default ACL overrides the umask under which the ranks write their records.
    if commands.run(["getfacl", "-cd", "--", f"{root}/records"]).output.strip():
        commands.run(["setfacl", "-d", "-m", "m::r-x,o::---", "--", f"{root}/records"])
    inner = [
        f"{folder}/{name}"
        for folder in (root, f"{root}/records", f"{root}/code")
        for name in files.names(folder)
    ]
    for path in (root, *inner, *sent):
        if not files.is_own(path):
            raise OSError(f"another user owns {path}")


def _take_away(bits: int, paths: List[str]) -> None:
    for path in filter(files.is_own, paths):
        os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) & ~bits)


def write_line(path: str, text: str) -> None:
    files.write(path, files.encode(f"{text}\n"))
