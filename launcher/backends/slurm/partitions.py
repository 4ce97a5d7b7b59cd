"""Explains a job that Slurm refused: what it requested, in which partition, and what that partition has."""

from launcher.agent.login.site import node_kinds
from launcher.backends.slurm.nodes import node_rows
from launcher.backends.slurm.script import allocation_options, command_line_options
from launcher.errors import TargetError
from launcher.model.pipeline import Resolution, Resources
from launcher.transport.base import Transport


def explain_fit(resolution: Resolution, key: str, wants: Resources, transport: Transport) -> str:
    """`key` is the task's path in the pipeline, such as `tasks.train`."""
    options = allocation_options(wants, resolution.cluster.gpu_option)
    options.pop("partition", None)
    request = " ".join(command_line_options(options))
    rows = _node_kinds(transport)
    chosen = wants.partition or next((row[0][:-1] for row in rows if row[0].endswith("*")), "")
    where = f"partition {chosen}" if chosen else "the default partition"
    sentences = [f"It asks for {request} in {where} ({_reason(resolution, key, wants)})"]
    for name in chosen.split(",") if rows else ():
        own = [row for row in rows if row[0].removesuffix("*") == name]
        if own:
            kinds = " and ".join(_describe(*row[1:5]) for row in own[:5]) + " and more" * (len(own) > 5)
            sentences.append(f"Partition {name} has {kinds}; its time limit is {own[0][5]}")
            if away := sum(int(row[6].split("/")[2]) for row in own):  # allocated/idle/other/total
                sentences.append(
                    f"{away} of its nodes {'is' if away == 1 else 'are'} out of service now, "
                    "and Slurm does not count those; see `sinfo`"
                )
        else:
            known = dict.fromkeys(row[0].removesuffix("*") for row in rows)
            sentences.append(f"The cluster's partitions are {', '.join(known)}")
    return ". ".join(sentences)


def _node_kinds(transport: Transport) -> list[list[str]]:
    """Empty if sinfo fails, so that the refusal is still reported, without these details."""
    try:
        listing = transport.ask(node_kinds)
    except TargetError:
        return []
    return node_rows(listing)


def _describe(nodes: str, cpus: str, memory: str, gres: str) -> str:
    gpus = gres if "gpu" in gres else "no GPU"
    return f"{nodes} node{'s' * (nodes != '1')} with {cpus} CPUs, {memory} MiB and {gpus}"


def _reason(resolution: Resolution, key: str, wants: Resources) -> str:
    origin = resolution.origins.get(f"{key}.slurm_config.partition")
    if not wants.partition:
        return "the cluster's default, as the task names none"
    if wants.partition == (resolution.cluster.executor or {}).get("partition") and origin is None:
        return "set by the profile's executor"
    if origin is None:
        return "as stored with the run"
    if wants.partition == resolution.cluster.cpu_partition and origin.layer == "profile":
        return f"the profile's cpu_partition at {origin.place}, as the task asks for no GPU"
    return f"set by {origin.place}"
