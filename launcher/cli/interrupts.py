"""Ctrl-C, raised as KeyboardInterrupt only where Python passes that on.

In an import, Python may turn the exception into another one, or leave the module half loaded. In a finalizer,
such as `__del__`, it prints the exception and carries on. Either way a run would not be cancelled.
"""

import signal
import sys
import time
from types import FrameType

LONGEST_DELAY = 2.0  # seconds; the module of a typed task may take minutes to import


def handle_ctrl_c() -> None:
    pressed_at: float | None = None  # of a Ctrl-C that is being delayed

    def interrupt(_: int, frame: FrameType | None) -> None:
        nonlocal pressed_at
        pressed_at = pressed_at or time.monotonic()
        if _is_importing(frame) and time.monotonic() - pressed_at < LONGEST_DELAY:
            _repeat_soon()
        else:
            pressed_at = None
            signal.alarm(0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = _repeat_lost_interrupt


def _is_importing(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    if lost.exc_type is KeyboardInterrupt:
        _repeat_soon()
    else:
        sys.__unraisablehook__(lost)


def _repeat_soon() -> None:
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.setitimer(signal.ITIMER_REAL, 0.01)
