"""A long command on the target, whose last line is shown while it runs."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from launcher.errors import TargetError
from launcher.plan.shell import quote
from launcher.runtimes.base import Notify
from launcher.transport.base import Answers, Transport

REPEAT_AFTER = 15.0
PROGRESS_LINE = r"^(\[?INFO|Copying|waiting)"  # the tools also print tables of statistics


def ask_with_progress(transport: Transport, script: str, folder: str, notify: Notify) -> Answers:
    """`script` writes its progress to standard error, which is kept in `folder`. Ctrl-C stops it."""
    log = f"{folder}/progress-{os.urandom(6).hex()}"
    whole = f"""log={quote(log)}
mkdir -p -- "${{log%/*}}" && : >"$log" || {{ answer error "${{log%/*}} cannot be written"; exit; }}
set -m
(set +m
{script}
) 2>>"$log" &
echo $! >"$log.pid"; wait; rm -f -- "$log" "$log.pid"
"""
    began = last_told = time.monotonic()
    last_line = ""
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(transport.ask, whole, None)
        try:
            while not wait([asking], timeout=1 if time.monotonic() - began < 10 else 3).done:
                line = _last_line(transport, log)
                if line and (line != last_line or time.monotonic() - last_told > REPEAT_AFTER):
                    last_line, last_told = line, time.monotonic()
                    notify(f"{line} ({last_told - began:.0f} s)")
        except KeyboardInterrupt:
            with suppress(TargetError):
                transport.ask(f'kill -TERM -- "-$(<{quote(log)}.pid)"')
            raise
        return asking.result()


def _last_line(transport: Transport, log: str) -> str:
    script = f'answer line "$(grep -aE {quote(PROGRESS_LINE)} -- {quote(log)} | tail -n 1)"'
    with suppress(TargetError):
        return transport.ask(script)["line"].strip()[:100]
    return ""
