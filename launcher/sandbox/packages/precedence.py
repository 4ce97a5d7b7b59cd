"""A package that `reqs` name is imported also if the image's or the shell's PYTHONPATH has another copy."""

import glob
import os
import re

from .request import Line, normal_name, write_lines
from .requirements import read_text

_MOVE = """import sys
for folder in {rivals!a}[::-1]:
    if folder in sys.path and {site!a} in sys.path:
        sys.path.remove(folder)
        sys.path.insert(sys.path.index({site!a}) + 1, folder)"""


def put_rivals_behind(site: str, words: "list[str]") -> None:
    """Other folders keep their place, since an image may put its own fork of a dependency there."""
    project, inherited = os.environ["SANDBOX_PROJECT"], os.environ["SANDBOX_INHERITED_PATH"]
    if not inherited or os.environ.get("PYTHONPATH") != inherited:  # what the task itself sets wins
        return
    modules = _modules_of(site, {Line(word).name for word in words})
    rivals = [
        os.path.abspath(folder)
        for folder in inherited.split(os.pathsep)
        if os.path.isabs(folder) and not (project and f"{folder}/".startswith(f"{project}/"))
        if any(os.path.exists(f"{folder}/{name}") for name in modules)
    ]
    if rivals:
        code = _MOVE.format(rivals=rivals, site=os.path.abspath(site))
        write_lines(f"{site}/zz_sandbox_order.pth", [f"import sys; exec({code!a}, {{}})"])


def _modules_of(site: str, wanted: "set[str]") -> "set[str]":
    return {
        line.partition(",")[0]
        for record in glob.glob(f"{glob.escape(site)}/*.dist-info/RECORD")
        if normal_name(os.path.basename(os.path.dirname(record)).partition("-")[0]) in wanted
        for line in read_text(record).splitlines()
        if re.match(r"(\w+/\w+/__init__|\w+/__init__|\w+)\.py,", line)
    }
