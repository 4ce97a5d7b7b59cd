#!/usr/bin/env bash
# Where a job that nemo-run submitted to Slurm becomes the task's own batch script.
#
#   nemo/job.sh BATCH_SCRIPT SHARD_OFFSET

unset TORCHX_MAX_RETRIES SLURM_UNBUFFEREDIO NEMORUN_HOME
exec bash "$@"
