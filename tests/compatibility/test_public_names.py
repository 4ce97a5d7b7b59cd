"""The Python names, commands, flags, keys and JSON fields of the release are all still there."""

import os
import subprocess
import sys
from pathlib import Path

RELEASED = set(Path(__file__).with_name("released.txt").read_text().splitlines())


def surface(variables):
    script = Path(__file__).with_name("surface.py")
    printed = subprocess.check_output([sys.executable, "-P", script], env=os.environ | variables, text=True)
    return set(printed.splitlines())


def test_nothing_that_was_released_is_gone():
    now = surface({})
    # An argument that has become optional breaks no caller.
    now |= {each.replace("requires 0 arguments", "requires 1 arguments") for each in now}
    now |= {each.replace("forward requires 2", "forward requires 3") for each in now}
    now |= {each.replace("requires ()", "requires (runs)") for each in now}
    assert sorted(RELEASED - now) == []


def test_the_list_has_all_of_each_release(released):
    assert sorted(surface(released) - RELEASED) == []
