"""Runs when a task's Python starts. See sb_export_python_hook in ../environment.sh."""

import os
import sys

STACK_SIGNAL = 61  # see ../../watch/stacks.sh


def _listen() -> None:
    import faulthandler

    try:
        path = os.path.join(os.environ["SANDBOX_STACK_FOLDER"], f"stack-{os.getpid()}")
        faulthandler.register(STACK_SIGNAL, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
    except (KeyError, OSError, RuntimeError):
        return


def _in_copy(path: str) -> str:
    """Where the task's copy has this path of the live project, or else an empty string."""
    real, live, copy = os.path.realpath(path) + "/", _LIVE, _COPY
    # A virtual environment, or the run's own folder, may lie inside the project.
    if not real.startswith(live) or real.startswith(copy) or "-packages/" in real[len(live) :]:
        return ""
    copied = (copy + real[len(live) :]).rstrip("/")
    return copied if os.path.exists(copied) else ""


def _with_copies(folders: "list[str]") -> "list[str]":
    """The live folders stay behind, for what is not shipped, such as a compiled extension."""
    return [each for folder in folders for each in (*filter(None, [_in_copy(folder)]), folder)]


class _FromCopy:
    """Stands before a finder that may lead to the live project, as those of editable installs do."""

    def __init__(self, finder: object) -> None:
        self._finder = finder

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if path is not None and getattr(self._finder, "__name__", "") == "PathFinder":
            return None  # the parent package's folders already lead to the copy
        spec = self._finder.find_spec(name, path, target)  # type: ignore[attr-defined]
        copied = spec and spec.has_location and _in_copy(spec.origin)
        if not copied:
            return None
        from importlib.util import spec_from_file_location

        folders = spec.submodule_search_locations
        return spec_from_file_location(
            name, copied, submodule_search_locations=folders and _with_copies(folders)
        )


def _import_from_copy() -> None:
    sys.path[:] = _with_copies(sys.path)
    for finder in list(sys.meta_path):
        kind = finder if isinstance(finder, type) else type(finder)
        name = f"{kind.__module__}.{kind.__name__}".lower()
        if ("editable" in name or name.endswith(".pathfinder")) and hasattr(finder, "find_spec"):
            sys.meta_path.insert(sys.meta_path.index(finder), _FromCopy(finder))  # type: ignore[arg-type]


if "SANDBOX_STACK_FOLDER" in os.environ:
    _listen()
    if hasattr(os, "register_at_fork"):  # Python 3.7
        os.register_at_fork(after_in_child=_listen)

if __name__ == "sitecustomize" and "SANDBOX_COUNTED" in os.environ and hasattr(sys, "addaudithook"):  # 3.8
    __import__("sandbox_reads").watch(os.environ["SANDBOX_COUNTED"])

if __name__ == "sitecustomize" and "SANDBOX_WITHHELD" in os.environ and hasattr(sys, "addaudithook"):
    __import__("sandbox_withheld").watch(os.environ["SANDBOX_WITHHELD"])

if __name__ == "sitecustomize" and "SANDBOX_IMPORTS" in os.environ:
    __import__("sandbox_imports").note_at_exit(os.environ["SANDBOX_IMPORTS"])

sys.path[:] = [
    folder for folder in sys.path if os.path.abspath(folder) != os.path.dirname(os.path.abspath(__file__))
]
if "SANDBOX_LIVE_PROJECT" in os.environ and "SANDBOX_CODE" in os.environ:
    _LIVE, _COPY = (
        os.path.realpath(os.environ[name]) + "/" for name in ("SANDBOX_LIVE_PROJECT", "SANDBOX_CODE")
    )
    _import_from_copy()

# This file hides the sandbox's own sitecustomize, so that is imported in its place.
if __name__ == "sitecustomize":
    _this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = _this
        if error.name != __name__:
            raise
