"""Where each rank is. Ranks in the same place form a group, and the smallest group comes first."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from launcher.agent import files
from launcher.agent.login.live import collect_stacks
from launcher.agent.specs import COMMAND
from launcher.api.live.ranks import LiveShard
from launcher.model.ranges import format_ranges
from launcher.store.attempts import service_steps, step_folder
from launcher.transport.base import Transport

PATIENCE = 10  # seconds for a rank to begin its answer
AGAIN = "\nagain\n"  # between the looks in one file
NO_ANSWER = "no stack: this rank did not answer. Its node may be frozen, or its watcher may have been killed"
PY_SPY_FRAME = re.compile(r"\s+(?P<function>.+?) \((?P<file>.+):(?P<line>\d+)\)")
FAULTHANDLER_FRAME = re.compile(r'\s+File "(?P<file>.+)", line (?P<line>\d+) in (?P<function>.+)')
LIBRARY = re.compile(r"/lib(64)?/python[\d.]+/|-packages/|^<")
CODE_FOLDER = re.compile(
    r"^(/nemo_run/code|.*/code/[^/]+-shards-[0-9a-f]{12}/\d+|.*/code/[^/]+-[0-9a-f]{12})/"
)


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Process(NamedTuple):
    """`threads` has the main thread first, and each has its innermost frame first."""

    depth: int
    state: str
    name: str
    threads: list[list[Frame]]
    notes: list[str]


class Group(NamedTuple):
    ranks: list[int]
    processes: list[Process]

    @property
    def frames(self) -> list[Frame]:
        """Of the main threads, children first."""
        return [frame for each in self.processes[::-1] for thread in each.threads[:1] for frame in thread]


def parse_processes(text: str) -> list[Process]:
    """What sandbox/watch/stacks.sh wrote."""
    processes: list[Process] = []
    is_main_last = False
    for line in text.splitlines():
        if header := re.fullmatch(r"process (\d+) (\S) (.*)", line):
            processes.append(Process(int(header[1]), header[2], header[3], [], []))
        elif not processes:
            continue
        elif line.startswith(("Thread ", "Current thread ")):
            is_main_last = line.endswith("(most recent call first):")  # as faulthandler lists them
            processes[-1].threads.insert(0 if is_main_last or '"MainThread"' in line else 1 << 30, [])
        elif processes[-1].threads and (
            found := FAULTHANDLER_FRAME.fullmatch(line) or PY_SPY_FRAME.fullmatch(line)
        ):
            frame = Frame(CODE_FOLDER.sub("", found["file"]), int(found["line"]), found["function"])
            processes[-1].threads[0 if is_main_last else -1].append(frame)
        elif line.startswith("no stack: "):
            processes[-1].notes.append(line)
    return processes


def group_ranks(texts: dict[int, str], ranks: list[int]) -> list[Group]:
    """By their main threads. Other threads come and go, and are idle most of the time."""
    groups: dict[object, Group] = {}
    for rank in ranks:
        processes = parse_processes(texts.get(rank, ""))
        groups.setdefault(_place(processes), Group([], processes)).ranks.append(rank)
    return sorted(groups.values(), key=lambda group: (len(group.ranks), group.ranks))


def _place(processes: list[Process]) -> object:
    """Of the processes below the first Python, only the user's own lines count: idle workers move about."""
    first = next((position for position, each in enumerate(processes) if each.threads), len(processes))
    top = frozenset((each.name, *(each.threads or [[]])[0]) for each in processes[: first + 1])
    below = (frame for each in processes[first + 1 :] for thread in each.threads[:1] for frame in thread)
    # A forked worker has its parent's frames too.
    outer = {frame for each in processes[first : first + 1] for frame in each.threads[0]}
    return top, frozenset(frame for frame in below if not LIBRARY.search(frame.file) and frame not in outer)


def name_ranks(ranks: list[int]) -> str:
    """Such as `rank 3` or `ranks 0-2,4`."""
    return f"rank{'s' * (len(ranks) > 1)} {format_ranges(ranks)}"


def describe(group: Group) -> str:
    """Processes that are alike, such as a data loader's workers, are shown once."""
    counts = Counter(tuple(_lines(process)) for process in group.processes)
    blocks = ((f"{head} (x{count})" if count > 1 else head, *rest) for (head, *rest), count in counts.items())
    return "\n".join(line for block in blocks for line in block) or NO_ANSWER


def _lines(process: Process) -> Iterator[str]:
    indent = "  " * process.depth
    states = {"D": ", waiting for a disk or a device", "T": ", stopped", "Z": ", ended"}
    yield f"{indent}{process.name}{states.get(process.state, '')}"
    for position, thread in enumerate(filter(None, process.threads)):
        if position:
            yield f"{indent}  another thread:"
        yield from (f"{indent}    {frame}" for frame in thread)
    yield from (f"{indent}    {note}" for note in process.notes)


def odd_place(groups: list[Group]) -> Frame | None:
    """The innermost line of the user's own code where the first group is and the largest is not."""
    usual = set(groups[-1].frames) if len(groups) > 1 else set()
    frames = groups[0].frames
    return min(frames, key=lambda frame: (bool(LIBRARY.search(frame.file)), frame in usual), default=None)


def _saved_samples(attempt: Path) -> dict[int, list[str]]:
    """Each rank looks several times when it has stalled."""
    folder = attempt / "stacks-stall"
    return {rank: files.text(folder / str(rank), 1 << 20).split(AGAIN) for rank in files.numbers(folder)}


def was_moving(attempt: Path) -> bool:
    """Whether every rank's main thread was in different places from one look to the next."""
    samples = _saved_samples(attempt).values()
    return bool(samples) and all(
        len({_place(parse_processes(text)) for text in each}) > 1 for each in samples
    )


def saved_groups(attempt: Path, ranks: int) -> list[Group]:
    """From the moment that the attempt stalled. Ranks that had exited with 0 by then are left out."""
    texts = {rank: samples[0] for rank, samples in _saved_samples(attempt).items()}
    silent = [
        rank for rank in range(ranks) if "exit_code=0\n" not in files.text(attempt / f"rank-{rank}.exit", 999)
    ]
    return group_ranks(texts, sorted({*texts, *silent}))


def ask_stacks(
    transport: Transport, shards: list[LiveShard], services: dict[str, int]
) -> list[dict[str, Any]]:
    """What `stacks --json` prints. `services` has the ranks of one replica of each shared service."""
    steps = [
        (shard, step, services.get(shard.task.name, shard.task.ranks))
        for shard in shards
        for step in (service_steps(shard.attempt) if shard.task.name in services else [COMMAND])
    ]
    wanted = {str(step_folder(shard.folder, step)): count for shard, step, count in steps}
    answers, found = transport.ask(collect_stacks, os.urandom(6).hex(), PATIENCE, wanted), []
    for (shard, step, count), (texts, ended) in zip(steps, answers, strict=True):
        place = {"task": shard.task.name, "shard": shard.shard}
        place |= {} if step == COMMAND else {"replica": int(step.partition(".")[2])}
        groups = group_ranks(texts, [rank for rank in range(count) if rank not in ended])
        found += [place | {"ranks": group.ranks, "stack": describe(group)} for group in groups]
    return found
