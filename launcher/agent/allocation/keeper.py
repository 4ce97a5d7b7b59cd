"""The batch job of a hold.

It runs each script that is linked into inbox/, and ends after being idle too long.

It runs in the hold's folder, which only the owner can enter. Runs of any version can share it, because all
that it knows of one is `bash SCRIPT`, and `bash SCRIPT died` if that fails.
"""

import os
import select
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import List

from .. import files, slurm
from . import images

IMAGE_STEPS = "launcher-image"
WAKE = signal.SIGURG  # `launcher run` sends it, so that a run need not wait for the next look at the inbox
IDLE_PAUSE = 2  # seconds


def keep_hold(idle_seconds: int) -> int:
    folder, job = os.getcwd(), os.environ["SLURM_JOB_ID"]
    if os.stat(folder).st_uid != os.getuid():
        return 1
    os.environ.update(sb_hold=folder, sb_images=f"{folder}/images", sb_image_steps=IMAGE_STEPS)
    alarm, bell = os.pipe()
    for number in (WAKE, signal.SIGTERM):
        signal.signal(number, lambda received, _: os.write(bell, bytes([received])))
    runs: List[threading.Thread] = []
    busy_at = time.monotonic()
    try:
        while os.path.isdir("inbox"):
            runs = [*filter(threading.Thread.is_alive, runs), *map(_take, files.names("inbox"))]
            if runs:
                busy_at = time.monotonic()
            elif time.monotonic() - busy_at > idle_seconds:
                busy_at = time.monotonic()
                _close_if_unused(job)
            if select.select([alarm], [], [], 0.5 if runs else IDLE_PAUSE)[0] and signal.SIGTERM in os.read(
                alarm, 100
            ):
                for run in runs:
                    run.join()
                return 143
        images.release(job, f"{folder}/images", IMAGE_STEPS)
        return 0
    finally:
        with suppress(OSError):
            files.delete_tree(folder)


def _close_if_unused(job: str) -> None:
    """A step such as `launcher shell`, or an srun by hand, keeps it open."""
    if set((slurm.steps_of(job) or {}).values()) <= {IMAGE_STEPS}:
        with suppress(OSError):
            os.rmdir("inbox")  # which fails if a run has just arrived


def _take(entry: str) -> threading.Thread:
    script = os.readlink(f"inbox/{entry}")
    os.rename(f"inbox/{entry}", f"running/{entry}")
    thread = threading.Thread(target=_run, args=(entry, script))
    thread.start()
    return thread


def _run(entry: str, script: str) -> None:
    if subprocess.call(["bash", script], stdin=subprocess.DEVNULL):
        subprocess.call(["bash", script, "died"], stdin=subprocess.DEVNULL)
    files.remove(f"running/{entry}")
