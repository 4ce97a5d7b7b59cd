"""The versions that `rerun` or `resume` holds an install to. api/submit/versions.py finds them."""

import os
import re
from typing import NamedTuple

from . import output, shared
from .request import normal_name

FILE = "versions.json"
# An image may have a package whose version pip cannot read, such as Debian's 1.2ubuntu3.
_PIN = re.compile(r"[A-Za-z0-9][\w.-]*==(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[\w.]+)?$")


class Held(NamedTuple):
    run: str
    pins: "list[str]"
    commits: "dict[str, str]"  # by a digest of the repository


def read_held(step_dir: str, image: str, words: "list[str]") -> "Held | None":
    """An install ahead of the jobs serves any task with its image and requirements."""
    path = os.path.join(os.path.dirname(os.environ["SANDBOX_PROVENANCE"]), FILE)
    own = os.environ["SANDBOX_TASK"]
    if os.path.basename(os.path.dirname(step_dir)) == "services":
        own += "." + os.path.basename(step_dir).rpartition(".")[0]
    for each in (shared.read(path) if os.path.exists(path) else None) or ():
        is_own = each["image"] == image if os.environ.get("SANDBOX_PREPARING") else each["owner"] == own
        if is_own and each["words"] == words:
            return Held(each["run"], list(filter(_PIN.match, each["pins"])), each["commits"])
    return None


def warn_of_differences(held: Held, packages: "list[str]") -> None:
    """Those of the host, which no requirement asks for."""
    before, now = (
        {normal_name(pin.partition("==")[0]): pin for pin in pins} for pins in (held.pins, packages)
    )
    changed = [pin for name, pin in before.items() if now.get(name) != pin]
    if changed:
        more = f" and {len(changed) - 5} more" * (len(changed) > 5)
        output.say(
            f"warning: run {held.run} also had {', '.join(changed[:5])}{more}, and this Python has not"
        )
