# shellcheck shell=bash disable=SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Slurm binds all overlapping steps to the same first CPUs, and a step that does not overlap may wait forever. So each
# step is given all of the job's CPUs, and each rank pins itself to its share plus any that no step requested.

sb_select_cpus() {
  local key list range cpu cpus=() IFS=$' \t\n'
  ((${#sb_cpu_offsets[@]})) && [[ $SLURM_STEP_ID ]] || return 0
  export SLURM_CPUS_PER_TASK=$sb_cpus
  while read -r key list && [[ $key != Cpus_allowed_list: ]]; do :; done </proc/self/status
  for range in ${list//,/ }; do
    for ((cpu = ${range%-*}; cpu <= ${range#*-}; cpu++)); do cpus+=("$cpu"); done
  done
  # Do not pin if there are more CPUs than the job's (the site does not bind jobs), or fewer (srun_args chose them).
  ((${#cpus[@]} <= SLURM_CPUS_ON_NODE && ${#cpus[@]} >= sb_cpus_taken[sb_node])) && hash taskset 2>/dev/null || return 0
  cpus=("${cpus[@]:sb_cpu_offsets[sb_node]+sb_local_rank*sb_cpus:sb_cpus}" "${cpus[@]:sb_cpus_taken[sb_node]}")
  IFS=,
  taskset -pc "${cpus[*]}" "$BASHPID" >/dev/null
}
