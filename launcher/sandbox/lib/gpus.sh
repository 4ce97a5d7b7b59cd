# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Which of its step's GPUs a process may use.

# Slurm sets NVIDIA's variable, AMD's, or both. With both, only NVIDIA's is narrowed: ROCm applies it on top of its own.
sb_gpu_variable=CUDA_VISIBLE_DEVICES
[[ $CUDA_VISIBLE_DEVICES || ! $ROCR_VISIBLE_DEVICES ]] || sb_gpu_variable=ROCR_VISIBLE_DEVICES

# Slurm's ids count all of the node's GPUs. The driver counts only those that this step can open.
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

sb_narrow_gpus() { # IDS; fails if this step lacks one
  sb_translate_gpus "$1" "$SLURM_STEP_GPUS" "${!sb_gpu_variable}" && export "$sb_gpu_variable=$sb_value"
}

# Slurm shows overlapping steps all of the job's GPUs, so each step selects its own range of them.
sb_select_gpus() {
  local devices IFS=,
  ((${#sb_gpu_offsets[@]})) && [[ ${!sb_gpu_variable} || $sb_wants_gpus ]] || return 0
  read -r -a devices <<<"${!sb_gpu_variable}"
  # Where Slurm does not manage the GPUs, it names none, and the job has all of the node's.
  while [[ ! ${!sb_gpu_variable} ]] && ((${#devices[@]} < sb_gpu_offsets[sb_node] + sb_gpus)); do
    devices+=("${#devices[@]}")
  done
  export "$sb_gpu_variable=${devices[*]:${sb_gpu_offsets[sb_node]}:$sb_gpus}"
}

# With too few GPUs, most programs do not fail: they train with a smaller batch, or on the CPU.
sb_require_gpus() {
  local devices count
  ((sb_gpus)) && [[ ! $sb_binds_gpus && $SLURM_STEP_ID && $SLURM_STEP_GPUS$SLURM_JOB_GPUS ]] || return 0
  IFS=, read -r -a devices <<<"${!sb_gpu_variable:-$SLURM_STEP_GPUS}"
  count=$((${#devices[@]} - ${sb_gpu_offsets[sb_node]:-0}))
  ((count >= sb_gpus)) || sb_fail_rank setup 1 \
    "it asked for $sb_gpus GPUs on $HOSTNAME, and Slurm gave its step $((count < 0 ? 0 : count)); check srun_args, or tell the cluster's administrators"
}
