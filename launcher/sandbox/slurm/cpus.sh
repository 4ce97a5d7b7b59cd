# shellcheck shell=bash disable=SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# A rank's own CPUs, in a job with services. It runs inside the sandbox.
# Slurm gives all overlapping steps the same first CPUs, and makes a step that does not overlap wait, perhaps for
# ever. So each step gets all of the job's CPUs, and each rank keeps its own and those that no step asked for.

sb_select_cpus() {
  local key list range cpu cpus=() IFS=$' \t\n'
  ((${#sb_cpu_offsets[@]})) && [[ $SLURM_STEP_ID ]] || return 0
  export SLURM_CPUS_PER_TASK=$sb_cpus
  while read -r key list && [[ $key != Cpus_allowed_list: ]]; do :; done </proc/self/status
  for range in ${list//,/ }; do
    for ((cpu = ${range%-*}; cpu <= ${range#*-}; cpu++)); do cpus+=("$cpu"); done
  done
  # With more, the site binds nothing and other jobs use them too. With fewer, srun_args has chosen.
  ((${#cpus[@]} <= SLURM_CPUS_ON_NODE && ${#cpus[@]} >= sb_cpus_taken[sb_node])) && hash taskset 2>/dev/null || return 0
  cpus=("${cpus[@]:sb_cpu_offsets[sb_node]+sb_local_rank*sb_cpus:sb_cpus}" "${cpus[@]:sb_cpus_taken[sb_node]}")
  IFS=,
  taskset -pc "${cpus[*]}" "$BASHPID" >/dev/null
}
