"""Makes Python print its stack on a signal. It is on PYTHONPATH only where py-spy cannot work."""

import contextlib
import faulthandler
import os
import sys

SIGNAL = 61  # see ../stacks.sh


def _listen() -> None:
    with contextlib.suppress(KeyError, OSError, RuntimeError):
        path = os.path.join(os.environ["SANDBOX_STACK_FOLDER"], f"stack-{os.getpid()}")
        faulthandler.register(SIGNAL, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))


_listen()
if hasattr(os, "register_at_fork"):  # Python 3.7
    os.register_at_fork(after_in_child=_listen)

# This file hides the image's own sitecustomize, so that is imported in its place.
sys.path[:] = [
    folder for folder in sys.path if os.path.abspath(folder) != os.path.dirname(os.path.abspath(__file__))
]
if __name__ == "sitecustomize":
    _this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = _this
        if error.name != __name__:
            raise
