#!/usr/bin/env bash
# Runs the task's own batch script in a job that nemo-run submitted to Slurm.
#
#   nemo/job.sh BATCH_SCRIPT SHARD_OFFSET

unset TORCHX_MAX_RETRIES SLURM_UNBUFFEREDIO NEMORUN_HOME
exec bash "$@"
