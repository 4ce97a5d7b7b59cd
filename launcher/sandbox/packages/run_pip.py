"""Runs the sandbox's pip, so that a requirement that is a URL or a wheel is always installed.

pip skips one if the image has the same version, as it often has of a fork. No option turns off only that.
"""

import contextlib
import importlib
import os
import runpy
import sys
from typing import Any


def overlook_the_images_copies() -> None:
    importlib.import_module("pip._internal.cli.main")
    factory = importlib.import_module("pip._internal.resolution.resolvelib.factory").Factory
    find_installed = factory.get_dist_to_uninstall

    def find_rival(self: object, candidate: Any) -> Any:
        found = find_installed(self, candidate)
        is_the_images = found is not None and not str(found.location).startswith(sys.prefix + os.sep)
        return None if is_the_images and str(found.version) == str(candidate.version) else found

    factory.get_dist_to_uninstall = find_rival


if __name__ == "__main__":
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(os.path.realpath(__file__))]
    with contextlib.suppress(ImportError, AttributeError):  # before pip 20.3
        overlook_the_images_copies()
    runpy.run_module("pip", run_name="__main__")
