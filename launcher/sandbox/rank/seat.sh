#!/usr/bin/env bash
# The seat: an idle step that reserves a task's resources on one node, and records the CPUs and GPUs that Slurm gave it.
# shellcheck disable=SC2154

source "${BASH_SOURCE[0]%/*/*}/lib/records.sh"
umask go-w
while read -r key list && [[ $key != Cpus_allowed_list: ]]; do :; done </proc/self/status
sb_publish_record "./seat-$SLURM_NODEID" "node=$SLURMD_NODENAME" "cpus=$list" "cpu_count=$SLURM_CPUS_PER_TASK" \
  "gpus=$SLURM_STEP_GPUS" && exec sleep infinity
