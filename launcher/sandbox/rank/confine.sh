# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Runs inside the sandbox of a task in a shared allocation, so that it sees only its own nodes, CPUs and GPUs.

# Narrows $SLURM_JOB_NODELIST to the task's nodes, because user scripts often pick its first entry as their master.
sb_confine_rank() {
  sb_read_field "$sb_attempt_dir/shared" nodes
  export SLURM_JOB_NODELIST=${sb_value:-$SLURM_STEP_NODELIST}
  export SLURM_NODELIST=$SLURM_JOB_NODELIST
  sb_read_field "$sb_attempt_dir/shared" node_count && export SLURM_JOB_NUM_NODES=$sb_value
  # Not every site hides the GPUs that a step did not get, and those are its neighbours'.
  [[ $sb_wants_gpus || ! $sb_slurm_has_gpus ]] || export CUDA_VISIBLE_DEVICES=
  sb_gpu_ids=$SLURM_STEP_GPUS
  sb_confine_to_seat
  sb_confine_inner_steps
}

# For an srun in the task's own command; see bin/srun.
sb_confine_inner_steps() {
  export SLURM_OVERLAP=1 # or it would wait for what the task's own step holds
  [[ ! $sb_in_container && $sb_lib != *:* ]] || return 0
  export PATH=$sb_lib/rank/bin:$PATH
  [[ $sb_wants_gpus ]] || return 0
  export SANDBOX_GPU_RECORDS=$sb_attempt_dir/.gpus-
  ((sb_local_rank)) || sb_publish_record "$SANDBOX_GPU_RECORDS$SLURMD_NODENAME" "ids=$sb_gpu_ids"
}

# A step that overlaps a seat (see seat.sh) gets all of the allocation's CPUs and GPUs on its node, so narrow it to the
# seat's.
sb_confine_to_seat() {
  local seat=$sb_attempt_dir/seat-$((sb_first_node + sb_node))
  sb_read_field "$seat" cpus || return 0
  taskset -pc "$sb_value" $$ >/dev/null 2>&1
  sb_read_field "$seat" cpu_count && export SLURM_CPUS_ON_NODE=$sb_value
  sb_read_field "$seat" gpus
  sb_gpu_ids=$sb_value
  sb_narrow_gpus "$sb_gpu_ids" || sb_fail_rank setup 1 'Slurm did not give its step the GPUs that were reserved for the task'
}
