# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Runs inside the sandbox of a task in a shared allocation, so that it sees only its own nodes, CPUs and GPUs.

# Converts Slurm's GPU ids to CUDA's. Slurm numbers all of the node's GPUs, and CUDA only those that this step can open.
sb_translate_gpus() { # WANTED_IDS THIS_STEPS_IDS THIS_STEPS_DEVICES; sets sb_value
  local id index ids devices found=() IFS=,
  read -r -a ids <<<"$2"
  read -r -a devices <<<"$3"
  for id in $1; do
    for index in "${!ids[@]}"; do [[ ${ids[index]} == "$id" ]] && found+=("${devices[index]}") && continue 2; done
    return 1
  done
  sb_value=${found[*]}
}

# Narrows $SLURM_JOB_NODELIST to the task's nodes, because user scripts often pick its first entry as their master.
sb_confine_rank() {
  sb_read_field "$sb_attempt_dir/shared" nodes
  export SLURM_JOB_NODELIST=${sb_value:-$SLURM_STEP_NODELIST}
  export SLURM_NODELIST=$SLURM_JOB_NODELIST
  sb_read_field "$sb_attempt_dir/shared" node_count && export SLURM_JOB_NUM_NODES=$sb_value
  sb_confine_to_seat
}

# A step that overlaps a seat (see seating.sh) gets all of the allocation's CPUs and GPUs on its node, so narrow it to the
# seat's.
sb_confine_to_seat() {
  local seat=$sb_attempt_dir/seat-$((sb_first_node + sb_node))
  sb_read_field "$seat" cpus || return 0
  taskset -pc "$sb_value" $$ >/dev/null 2>&1
  sb_read_field "$seat" cpu_count && export SLURM_CPUS_ON_NODE=$sb_value
  sb_read_field "$seat" gpus
  sb_translate_gpus "$sb_value" "$SLURM_STEP_GPUS" "$CUDA_VISIBLE_DEVICES" ||
    sb_fail_rank setup 1 'Slurm did not give its step the GPUs that were reserved for the task'
  export CUDA_VISIBLE_DEVICES=$sb_value
}
