"""How large an allocation is, and how much of it a task takes."""

import math
import re
from typing import Iterator, List, NamedTuple, Optional, Sequence

from ..slurm import seconds_of

_NODE_DETAILS = re.compile(r"^\s*Nodes=(\S+) CPU_IDs=([\d,-]+) Mem=(\d+) GRES=(\S*)", re.MULTILINE)


class Size(NamedTuple):
    """Totals over all nodes. `mem` is in MiB, and 0 where Slurm names none."""

    nodes: int
    cpus: int
    gpus: int
    mem: int


class Room(NamedTuple):
    """An allocation. Its nodes may differ in size. `gpu_types` is None where Slurm does not tell."""

    total: Size
    nodes: "list[Size]"
    gpu_types: "set[str] | None"


class Wish(NamedTuple):
    """A task's request for each node. `cpus` is per rank. None means not requested; `mem` 0 means all."""

    nodes: int
    ranks: int
    cpus: Optional[int]
    gpus: int
    gpu_type: Optional[str]
    mem: Optional[int]
    exclusive: bool


class Share(NamedTuple):
    """How a task asks Slurm for its part of the allocation. `shortage` is what the allocation lacks.

    For a shared service, `users_options` has the distinct `options` of its users.
    """

    nodes: int
    options: List[str]
    memory_option: str
    shortage: Optional[str]
    users_options: Sequence[Sequence[str]] = ()


def job_fields(text: str) -> "dict[str, str]":
    """Parses `scontrol show job`. A key's first value wins, because free text such as paths comes last."""
    return dict(reversed(re.findall(r"(?:^|\s)([A-Z][\w/:]*)=(\S*)", text.partition("\n")[2])))


def room_of(job: str) -> Room:
    """`job` is what `scontrol --details show job` prints. It lists the nodes only once the job runs."""
    fields = job_fields(job)
    total = _total_size(fields)
    even = Size(1, *(math.ceil(amount / total.nodes) for amount in total[1:]))
    nodes: list[Size] = []
    types: set[str] = set()
    for names, cpus, mem, gres in _NODE_DETAILS.findall(job):
        gpus = re.findall(r"(?:^|,)gpu:(?:([^:(,]+):)?(\d+)\(", gres)
        types.update(kind.lower() for kind, _ in gpus)
        node = Size(1, _count(cpus), sum(int(count) for _, count in gpus), int(mem) or even.mem)
        nodes += [node] * _count_hosts(names)
    if tuple(map(sum, zip(*nodes)))[:3] != total[:3]:  # Slurm's versions differ in how they print them
        return Room(total, [even] * total.nodes, None)
    return Room(total, nodes, types)


def _total_size(fields: "dict[str, str]") -> Size:
    nodes, cpus = (int(fields[name].partition("-")[0]) for name in ("NumNodes", "NumCPUs"))
    totals = (
        fields.get("TRES") or fields.get("AllocTRES", "").replace("(null)", "") or fields.get("ReqTRES", "")
    )
    tasks = int(fields["NumTasks"]) if fields.get("NumTasks", "").isdigit() else nodes
    # The totals have GPUs only on a site that accounts for them.
    requests = [
        (fields.get("TresPer" + per, ""), n) for per, n in (("Node", nodes), ("Task", tasks), ("Job", 1))
    ]
    gpus = max(_gpus(text) * times for text, times in [(totals, 1), *requests])
    total_mem = re.search(r"\bmem=([^,]+)", totals)
    mem = (
        _mebibytes(fields.get("MinMemoryNode", "")) * nodes
        or _mebibytes(fields.get("MinMemoryCPU", "")) * cpus
    )
    return Size(nodes, cpus, gpus, mem or _mebibytes(total_mem.group(1) if total_mem else ""))


def seconds_left(fields: "dict[str, str]") -> "int | None":
    limit, used = seconds_of(fields.get("TimeLimit", "")), seconds_of(fields.get("RunTime", ""))
    return None if limit is None else max(0, limit - (used or 0))


def _most_on_each_node(wish: Wish, room: Room) -> Size:
    """What the task can have on every one of its nodes, if it gets the largest that have its GPUs."""
    able = [node for node in room.nodes if node.gpus >= wish.gpus]
    nodes = able if len(able) >= wish.nodes else room.nodes
    return Size(*(sorted(amounts)[-wish.nodes :][0] for amounts in zip(*nodes)))


def shortages(wish: Wish, room: Room, *, may_grow: bool = False) -> Iterator[str]:
    """What the task needs and the allocation lacks. With `may_grow`, only its number of nodes is known."""
    if wish.nodes > room.total.nodes:
        yield f"{wish.nodes} nodes, and there are {room.total.nodes}"
    if may_grow:
        return
    most = _most_on_each_node(wish, room)
    where = f"each of {wish.nodes} nodes" if wish.nodes > 1 else "a node"
    if wish.gpus > most.gpus:
        yield f"{wish.gpus} GPUs on {where}, and there are {most.gpus}"
    elif wish.gpu_type and room.gpu_types is not None and wish.gpu_type.lower() not in room.gpu_types:
        types = " and ".join(sorted(room.gpu_types - {""})) or "no type"
        yield f"GPUs of type {wish.gpu_type}, and those there have {types}"
    cpus = wish.ranks * (wish.cpus or 1)
    if cpus > most.cpus:
        yield f"{cpus} CPUs on {where}, and there are {most.cpus}"
    if wish.mem and 0 < most.mem < wish.mem:
        yield f"{wish.mem} MiB of memory on {where}, and there are {most.mem}"


def share(wish: Wish, room: Room) -> Size:
    """A task's share. By default, CPUs are in proportion to its GPUs, and memory to its CPUs."""
    total, most = room.total, _most_on_each_node(wish, room)
    cpus = wish.cpus or 1
    if wish.exclusive:
        cpus = max(cpus, most.cpus // wish.ranks)
    elif not wish.cpus and wish.gpus and total.gpus:
        cpus = max(1, min(most.cpus, total.cpus * wish.gpus // total.gpus) // wish.ranks)
    cpus *= wish.ranks
    mem = most.mem if wish.mem == 0 else wish.mem or min(most.mem, total.mem * cpus // total.cpus)
    return Size(wish.nodes, cpus * wish.nodes, wish.gpus * wish.nodes, mem * wish.nodes)


def ask_for_share(wish: Wish, room: Room) -> Share:
    taken, kind = share(wish, room), wish.gpu_type + ":" if wish.gpu_type else ""
    memory = f"--mem={taken.mem // wish.nodes}M"
    options = [
        "--exact",
        f"--nodes={wish.nodes}",
        f"--ntasks={wish.nodes * wish.ranks}",
        f"--ntasks-per-node={wish.ranks}",
        f"--cpus-per-task={taken.cpus // wish.nodes // wish.ranks}",
        memory,
        f"--gres=gpu:{kind}{wish.gpus}" if wish.gpus else "--gres=none",
    ]
    return Share(wish.nodes, options, memory, next(shortages(wish, room), None))


def _count(ranges: str) -> int:
    """`0-3,8` has 5 numbers."""
    bounds = (piece.split("-") for piece in ranges.split(","))
    return sum(int(each[-1]) - int(each[0]) + 1 for each in bounds)


def _count_hosts(names: str) -> int:
    """`r[1-2]n[1-3],login` has 7."""
    total = 0
    for name in re.findall(r"(?:[^,[]|\[[^]]*\])+", names):
        count = 1
        for ranges in re.findall(r"\[([\d,-]+)\]", name):
            count *= _count(ranges)
        total += count
    return total


def _gpus(text: str) -> int:
    found = re.search(r"\bgpu(?::[^:=,]*[^\d:=,][^:=,]*)?(?:[:=](\d+))?(?:,|$)", text)
    return int(found.group(1) or 1) if found else 0


def _mebibytes(text: str) -> int:
    found = re.fullmatch(r"([\d.]+)([MGT]?)", text)
    return int(float(found.group(1)) * 1024 ** "MGT".index(found.group(2))) if found else 0
