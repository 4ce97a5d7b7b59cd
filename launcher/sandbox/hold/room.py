"""How large an allocation is, and how much of it a task takes. It runs on Python 3.6."""

import re
from typing import NamedTuple


class Size(NamedTuple):
    """Totals over all nodes. `mem` is in MiB, and 0 where Slurm names none."""

    nodes: int
    cpus: int
    gpus: int
    mem: int


class Wish(NamedTuple):
    """A task's request for each node. `cpus` is per rank. None means not requested; `mem` 0 means all."""

    nodes: int
    ranks: int
    cpus: "int | None"
    gpus: int
    gpu_type: "str | None"
    mem: "int | None"
    exclusive: bool


def job_fields(text: str) -> "dict[str, str]":
    """Parses `scontrol show job`. A key's first value wins, because free text such as paths comes last."""
    return dict(reversed(re.findall(r"(?:^|\s)([A-Z][\w/:]*)=(\S*)", text.partition("\n")[2])))


def size_of(fields: "dict[str, str]") -> Size:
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
    limit, used = _seconds(fields.get("TimeLimit", "")), _seconds(fields.get("RunTime", ""))
    return None if limit is None else max(0, limit - (used or 0))


def share(wish: Wish, size: Size) -> Size:
    """A task's share. By default, CPUs are in proportion to its GPUs, and memory to its CPUs."""
    cpus = wish.cpus or 1
    if wish.exclusive:
        cpus = max(cpus, size.cpus // size.nodes // wish.ranks)
    elif not wish.cpus and wish.gpus and size.gpus:
        cpus = max(1, size.cpus * min(wish.gpus, size.gpus) // size.gpus // wish.ranks)
    cpus *= wish.ranks
    mem = size.mem // size.nodes if wish.mem == 0 else wish.mem or size.mem * cpus // size.cpus
    return Size(wish.nodes, cpus * wish.nodes, wish.gpus * wish.nodes, mem * wish.nodes)


def step_options(wish: Wish, size: Size) -> "list[str]":
    """The srun options that reserve the task's share. The step waits until that much is free."""
    taken = share(wish, size)
    kind = wish.gpu_type + ":" if wish.gpu_type else ""
    return [
        "--exact",
        f"--nodes={wish.nodes}",
        f"--ntasks={wish.nodes * wish.ranks}",
        f"--ntasks-per-node={wish.ranks}",
        f"--cpus-per-task={taken.cpus // wish.nodes // wish.ranks}",
        f"--mem={taken.mem // wish.nodes}M",
        f"--gres=gpu:{kind}{wish.gpus}" if wish.gpus else "--gres=none",
    ]


def _gpus(text: str) -> int:
    found = re.search(r"\bgpu(?::[^:=,]*[^\d:=,][^:=,]*)?(?:[:=](\d+))?(?:,|$)", text)
    return int(found.group(1) or 1) if found else 0


def _mebibytes(text: str) -> int:
    found = re.fullmatch(r"([\d.]+)([MGT]?)", text)
    return int(float(found.group(1)) * 1024 ** "MGT".index(found.group(2))) if found else 0


def _seconds(text: str) -> "int | None":
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text)
    return sum(int(n) * unit for n, unit in zip(found.groups("0"), (86400, 3600, 60, 1))) if found else None
