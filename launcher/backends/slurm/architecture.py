"""Which processors an image has to be for. A login node's may differ from its compute nodes'."""

import re

from launcher.plan.shell import quote
from launcher.transport.base import Transport


def architectures_of(transport: Transport, partitions: set[str | None]) -> dict[str | None, str]:
    """None is the default partition. Where Slurm does not say, the login node's has to do."""
    script = ['answer login "$(uname -m)"', "nodes=$(sinfo --noheader --Node '--format=%P %N' 2>/dev/null)"]
    for index, partition in enumerate(ordered := list(partitions)):
        wanted = (
            '$name == *"*"' if partition is None else f'${{name%"*"}} == {quote(partition.split(",")[0])}'
        )
        # Several, since a node that is powered down has not told its architecture.
        script.append(f"""
some=$(while read -r name node; do [[ {wanted} ]] && echo "$node"; done <<<"$nodes" | head -n 20)
[[ $some ]] && answer {index} "$(scontrol show node "${{some//$'\\n'/,}}" | grep -m 1 Arch=)"
""")
    answers = transport.ask("\n".join(script))
    found = (re.search(r"\bArch=(\w+)", answers.get(str(index), "")) for index in range(len(ordered)))
    return {
        partition: each[1] if each else answers["login"]
        for partition, each in zip(ordered, found, strict=True)
    }
