#!/usr/bin/env bash
# Where a job that nemo-run submitted to Slurm becomes the task's own batch script.
#
#   nemo/job.sh BATCH_SCRIPT SHARD_OFFSET

# nemo-run makes every job requeueable, on sbatch's command line.
if grep -qx -e '#SBATCH --no-requeue' -- "$1"; then
  sb_job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
  scontrol update "JobId=${sb_job:-$SLURM_JOB_ID}" Requeue=0
fi
unset TORCHX_MAX_RETRIES SLURM_UNBUFFEREDIO NEMORUN_HOME
exec bash "$@"
