"""Looking into running attempts from the login node."""

import base64
import os
import re
import time
from contextlib import suppress
from typing import Dict, Iterator, List, NamedTuple

from .. import files
from ..records import written_by
from ..samples import last_outputs, newest_samples
from ..specs import COMMAND, MAX_METRICS_BYTES

MOST_LOG = 1 << 24
DUMP_PATIENCE = 90  # seconds


class RankNews(NamedTuple):
    """`sample` is a line of sandbox/watch/sample.sh. `last_output` is 0 if it is not known."""

    step: str
    rank: int
    sample: str
    last_output: int


class News(NamedTuple):
    now: int
    ranks: List[RankNews]
    metrics: str
    params: str


class Stacks(NamedTuple):
    texts: Dict[int, str]
    ended: List[int]


class LogEnd(NamedTuple):
    offset: int
    base64: str


def _step_folders(attempt: str) -> Dict[str, str]:
    services = f"{attempt}/services"
    return {
        COMMAND: attempt,
        **{
            name: f"{services}/{name}"
            for name in files.names(services)
            if os.path.isdir(f"{services}/{name}")
        },
    }


def read_news(attempt: str, output: str) -> News:
    ranks: List[RankNews] = []
    for step, folder in _step_folders(attempt).items():
        times = last_outputs(folder)
        ranks += (
            RankNews(step, rank, line, times.get(rank, 0)) for rank, line in newest_samples(folder).items()
        )
    files.refresh_down(attempt.rpartition("/records/")[0], output)
    metrics, params = (
        os.fsdecode(files.read(path)) if written_by(attempt, path, MAX_METRICS_BYTES) else ""
        for path in (f"{output}/metrics.json", f"{output}/params.json")
    )
    return News(int(time.time()), ranks, metrics, params)


def collect_stacks(request: str, seconds: int, ranks: Dict[str, int]) -> List[Stacks]:
    """`ranks` has the number of ranks of each attempt."""
    give_up_at = time.monotonic() + seconds
    for attempt in ranks:
        with suppress(OSError):
            os.mkdir(f"{attempt}/stacks-{request}")
            # A container's user writes there.
            os.chmod(f"{attempt}/stacks-{request}", os.stat(attempt).st_mode)
            files.write(f"{attempt}/.request", files.encode(f"{request}\n"))
    return [
        _await_stacks(attempt, f"{attempt}/stacks-{request}", count, give_up_at)
        for attempt, count in ranks.items()
    ]


def _await_stacks(attempt: str, folder: str, ranks: int, give_up_at: float) -> Stacks:
    def ended() -> List[int]:
        return [
            int(rank) for name in files.names(attempt) for rank in re.findall(r"^rank-(\d+)\.exit$", name)
        ]

    files.wait_for(lambda: len({*files.numbers(folder), *ended()}) >= ranks, give_up_at - time.monotonic())
    files.wait_for(  # a rank that has begun its draft is alive, however slow
        lambda: not any(name.startswith(".") for name in files.names(folder)),
        give_up_at + DUMP_PATIENCE - time.monotonic(),
    )
    stacks = Stacks(
        {rank: files.text(f"{folder}/{rank}", 1 << 20) for rank in files.numbers(folder)}, ended()
    )
    with suppress(OSError):
        files.delete_tree(folder)
    return stacks


def read_log_ends(attempts: List[str], sent: Dict[str, int], lines: int) -> Dict[str, LogEnd]:
    """The new bytes of each log. Of a log that was never `sent`, only an end with more than `lines` lines."""
    ends = {}
    for path in (path for attempt in attempts for path in _logs(attempt)):
        with suppress(OSError), files.open_afresh(path) as file:
            size, window = os.fstat(file.fileno()).st_size, 4096
            while (
                path not in sent
                and window < min(size, MOST_LOG)
                and files.read(path, window).count(b"\n") <= lines
            ):
                window *= 4
            start = file.seek(sent.get(path, max(0, size - window)))
            ends[path] = LogEnd(start, base64.b64encode(file.read(MOST_LOG)).decode())
    return ends


def _logs(attempt: str) -> Iterator[str]:
    for folder in _step_folders(attempt).values():
        yield from (f"{folder}/{name}" for name in files.names(folder) if name.endswith(".log"))
