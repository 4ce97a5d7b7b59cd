"""Finds each partition's CPU architecture, which its images must match. The login node's may differ."""

import re

from launcher.transport.base import Transport


def architectures_of(transport: Transport, partitions: set[str | None]) -> dict[str | None, str]:
    """The key None is the default partition. If Slurm reports no architecture, the login node's is used."""
    answers = transport.call("login/slurm.sh:sb_report_architectures", *partitions)

    def architecture(partition: str | None) -> str:
        found = re.search(r"\bArch=(\w+)", answers.get(f"partition {partition or ''}", ""))
        return found[1] if found else answers["login"]

    return {partition: architecture(partition) for partition in partitions}
