"""Which variables of the launching shell a job inherits."""

import os

from launcher.model.secrets import ESSENTIAL

# These are dropped, so that launching from inside a job or task does not affect the new run. ssh_login.sh
# uses them as shell patterns.
NOT_INHERITED = (
    *("SLURM*", "SBATCH_*", "SRUN_*", "SALLOC_*", "SQUEUE_*", "SACCT_*", "SCANCEL_*", "PMI_*", "PMIX_RANK"),
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
    *("SANDBOX_*", "sb_*", "SHELLOPTS", "BASHOPTS", "CDPATH"),
    "TMOUT",  # the idle limit of a login shell, after which bash's `read` gives up in our scripts too
)
_PREFIXES = tuple(pattern[:-1] for pattern in NOT_INHERITED if pattern.endswith("*"))
CLIENT_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


def job_environment(hidden: frozenset[str]) -> dict[str, str]:
    def is_kept(name: str) -> bool:
        if name in ESSENTIAL or name in CLIENT_SETTINGS:
            return True
        return name not in hidden and name not in NOT_INHERITED and not name.startswith(_PREFIXES)

    return {name: value for name, value in os.environ.items() if is_kept(name)}
