"""The launcher's own code on the target. It is stored once for each user, and named by its content.

So an upgrade changes no job that is in the queue, and a run needs no copy of it.
"""

import os
from contextlib import suppress
from typing import Dict

from .. import files


def library_folder(base: str, name: str) -> str:
    return f"{base}/.launcher-{os.getuid()}/{name}"


def has_library(folder: str) -> bool:
    """Only one that this user made counts, because jobs execute it."""
    return all(map(files.is_own, (os.path.dirname(folder), folder)))


def install_library(folder: str, texts: Dict[str, str]) -> None:
    """Raises OSError. Everyone may read it, because a container may run as another user."""
    draft = files.draft_name(folder)
    folders = {os.path.dirname(f"{draft}/{path}") for path in texts}
    # Python would make these with the user's umask, which may let the group replace what jobs execute.
    folders.update(
        os.path.dirname(f"{draft}/{path}") + "/__pycache__" for path in texts if path.endswith(".py")
    )
    files.make_shared_folder(os.path.dirname(os.path.dirname(folder)))
    files.make_folder(os.path.dirname(folder))
    if not files.is_own(os.path.dirname(folder)):
        raise OSError(f"another user owns {os.path.dirname(folder)}")
    try:
        for each in (os.path.dirname(folder), *sorted(folders)):
            files.make_folder(each)
            os.chmod(each, 0o755)
        for path, text in texts.items():
            files.write(f"{draft}/{path}", files.encode(text))
            os.chmod(f"{draft}/{path}", 0o755 if "/bin/" in path else 0o644)
        with suppress(OSError):  # another launcher may have been quicker
            os.rename(draft, folder)
    finally:
        files.delete_tree(draft)
    if not has_library(folder):
        raise OSError(f"{folder} cannot be made")


def has_program(path: str) -> bool:
    """Only a copy that this user owns counts, because the job executes it."""
    if not files.is_own(path) or os.path.islink(path):
        return False
    os.chmod(path, 0o755)
    return True
