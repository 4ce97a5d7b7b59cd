"""Runs a long command on the target, and shows its latest line of output as progress."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from launcher.errors import Notify, TargetError
from launcher.transport.base import Answers, Transport
from launcher.transport.calls import Call

REPEAT_AFTER = 15.0


def call_with_progress(transport: Transport, calls: list[Call], log: str, notify: Notify) -> Answers:
    """The last of `calls` is sb_with_progress, which writes to `log`. Ctrl-C stops it."""
    began = last_told = time.monotonic()
    last_line = ""
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(transport.call_all, calls, None)
        try:
            while not wait([asking], timeout=1 if time.monotonic() - began < 10 else 3).done:
                line = _last_line(transport, log)
                if line and (line != last_line or time.monotonic() - last_told > REPEAT_AFTER):
                    last_line, last_told = line, time.monotonic()
                    notify(f"{line} ({last_told - began:.0f} s)")
        except KeyboardInterrupt:
            with suppress(TargetError):
                transport.call("login/images.sh:sb_stop_import", log)
            raise
        return asking.result()


def _last_line(transport: Transport, log: str) -> str:
    with suppress(TargetError):
        return transport.call("login/images.sh:sb_report_progress", log)["line"].strip()[:100]
    return ""
