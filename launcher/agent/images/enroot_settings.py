"""What a site has set for enroot."""

import os
import re

from .. import commands, files


def enroot_setting(name: str) -> str:
    """The value of ENROOT_`name`, or nothing. Unexpanded, because enroot would run any commands in it."""
    program, shell = commands.find("enroot") or "", commands.environment()
    folder = shell.get("ENROOT_SYSCONF_PATH") or re.sub("(/usr)?/bin/enroot$", "", program) + "/etc/enroot"
    settings = re.findall(
        rf"(?m)^\s*ENROOT_{name}\s+(.*\S)", os.fsdecode(files.read(f"{folder}/enroot.conf"))
    )
    return shell.get(f"ENROOT_{name}") or "".join(settings[-1:])
