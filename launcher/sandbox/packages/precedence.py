"""A package that `reqs` name is imported also if the image, or an inherited PYTHONPATH, has another copy."""

import glob
import os
import re
from typing import Iterable

from .overlay import Overlay
from .request import Line, normal_name, write_lines
from .requirements import read_text

_MOVE = """import sys
for folder in {rivals!a}:
    if folder in sys.path:
        sys.path.remove(folder)
        behind = [at for at, each in enumerate(sys.path) if each in {layers!a}]
        sys.path.insert(min(behind + [len(sys.path)]), folder)
class Editable:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in {finders!a}:
            from importlib.machinery import PathFinder
            origin = getattr(PathFinder.find_spec(name, path), "origin", None) or ""
            for finder in sys.meta_path if origin.startswith({outranked!a}) else ():
                if getattr(finder, "__module__", "") == {finders!a}[name]:
                    return finder.find_spec(name, path)
if {finders!a}:
    sys.meta_path.insert(0, Editable)"""


def put_rivals_behind(overlay: Overlay, words: "list[str]", projects: "list[str]") -> None:
    """Other folders keep their place, since an image may put its own fork of a dependency there.

    `projects` are the names of a lock file's own.
    """
    site, inherited = overlay.site, _inherited_folders()
    by_path = overlay.source_records() if inherited else ()
    own = {*projects, *map(_distribution_of, by_path)}
    modules = modules_of([site], own | {Line(word).name for word in words}, own) if inherited else ()
    rivals = [folder for folder in inherited if has_any([folder], modules)]
    outranked = tuple(f"{folder}/" for folder in (*inherited, *overlay.layers))
    finders = _finders_of_rivalled_modules(site, [*outranked])
    if rivals or finders:
        code = _MOVE.format(rivals=rivals, layers=overlay.layers, finders=finders, outranked=outranked)
        write_lines(f"{site}/zz_sandbox_order.pth", [f"import sys; exec({code!a}, {{}})"])


def _inherited_folders() -> "list[str]":
    project, inherited = os.environ["SANDBOX_PROJECT"], os.environ["SANDBOX_INHERITED_PATH"]
    if os.environ.get("PYTHONPATH") != inherited:  # what the task itself sets wins
        return []
    return [
        os.path.abspath(folder)
        for folder in inherited.split(os.pathsep)
        if os.path.isabs(folder) and not (project and f"{folder}/".startswith(f"{project}/"))
    ]


def _finders_of_rivalled_modules(site: str, folders: "list[str]") -> "dict[str, str]":
    """setuptools serves an editable install by a finder, which Python asks only after all of `sys.path`."""
    return {
        module: os.path.basename(path)[: -len(".py")]
        for path in glob.glob(f"{glob.escape(site)}/__editable___*_finder.py")
        for module in re.findall(r"'([\w.]+)': '/", read_text(path))
        if has_any(folders, _files_of([module]))
    }


def has_any(folders: "list[str]", modules: Iterable[str]) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in modules for folder in folders)


def modules_of(sites: "list[str]", wanted: "set[str]", unlisted: "set[str]") -> "set[str]":
    """The files by which these packages are imported. Of an `unlisted` one, its name counts too."""
    return _files_of(name.replace("-", "_") for name in unlisted) | {
        line.partition(",")[0]
        for site in sites
        for record in glob.glob(f"{glob.escape(site)}/*.dist-info/RECORD")
        if _distribution_of(record) in wanted
        for line in read_text(record).splitlines()
        if re.match(r"(\w+/\w+/__init__|\w+/__init__|\w+)\.py,", line) and not re.match("_+editable", line)
    }


def _files_of(modules: Iterable[str]) -> "set[str]":
    return {name.replace(".", "/") + ending for name in modules for ending in (".py", "/__init__.py")}


def _distribution_of(record: str) -> str:
    return normal_name(os.path.basename(os.path.dirname(record)).partition("-")[0])
