# shellcheck shell=bash disable=SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The environment of an srun.

# For the steps of a job with services, which divide its CPUs among themselves (see cpus.sh).
sb_forget_cpus_per_task() { unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK; }

# For containers: srun would hand them the whole environment of the launching shell.
sb_keep_only_runtime_variables() {
  local sb_name
  for sb_name in "${sb_node_variables[@]}"; do
    [[ ${!sb_name+set} ]] && export "sb_node_value_$sb_name=${!sb_name}"
  done
  # A CUDA image asks for the driver, which a CPU node lacks, and any other image does not ask.
  # `launcher shell` runs this on the login node, where only the request says what the node will have.
  if [[ $sb_wants_gpus && ($sb_on_login_node || -e /dev/nvidiactl) ]]; then
    export NVIDIA_VISIBLE_DEVICES=all # Slurm hides the GPUs of other jobs
  elif [[ $sb_on_login_node || ! -e /dev/nvidiactl ]]; then
    export NVIDIA_VISIBLE_DEVICES=void
  fi
  for sb_name in $(compgen -e); do
    case $sb_name in
      SLURM_JWT) export -n SLURM_JWT ;; # it would let the task act as the user on the cluster
      SLURM* | PMI* | CUDA_VISIBLE_DEVICES | ROCR_VISIBLE_DEVICES | HOME | USER | LOGNAME | sb_*) ;;
      PATH | LD_LIBRARY_PATH | TMPDIR | TERM | XDG_* | NVIDIA_* | MELLANOX_* | ENROOT_* | APPTAINER_* | SINGULARITY_* | SSL_CERT_* | DOCKER_* | \
        http_proxy | https_proxy | no_proxy | all_proxy | HTTP_PROXY | HTTPS_PROXY | NO_PROXY)
        export "sb_outer_$sb_name=${!sb_name}"
        ;;
      *) export -n "${sb_name?}" ;;
    esac
  done
  for sb_name in $(compgen -A function); do export -nf "${sb_name?}"; done
}

# For pyxis. enroot's hook prefers the job's value to the image's, and with neither it mounts no CUDA.
sb_default_driver_capabilities() { # IMAGE
  local sb_folder
  [[ $sb_wants_gpus && ! $NVIDIA_DRIVER_CAPABILITIES ]] || return 0
  sb_folder=$(mktemp -d) && unsquashfs -no-xattrs -d "$sb_folder/root" "$1" etc/environment </dev/null &>/dev/null
  grep -qs '^NVIDIA_DRIVER_CAPABILITIES=.' "$sb_folder/root/etc/environment" ||
    export NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
  rm -rf -- "$sb_folder"
}
