"""Which processors an image has to be for. A login node's may differ from its compute nodes'."""

import re

from launcher.transport.base import Transport


def architectures_of(transport: Transport, partitions: set[str | None]) -> dict[str | None, str]:
    """None is the default partition. Where Slurm does not say, the login node's has to do."""
    answers = transport.call("login/slurm.sh:sb_report_architectures", *partitions)

    def architecture(partition: str | None) -> str:
        found = re.search(r"\bArch=(\w+)", answers.get(f"partition {partition or ''}", ""))
        return found[1] if found else answers["login"]

    return {partition: architecture(partition) for partition in partitions}
