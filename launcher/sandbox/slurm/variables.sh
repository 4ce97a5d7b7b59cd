# shellcheck shell=bash disable=SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The environment of an srun that starts a container.

# For containers: srun would hand them the whole environment of the launching shell.
sb_keep_only_runtime_variables() {
  local sb_name
  for sb_name in "${sb_node_variables[@]}"; do
    [[ ${!sb_name+set} ]] && export "sb_node_value_$sb_name=${!sb_name}"
  done
  if [[ ! -e /dev/nvidiactl && ! $sb_on_login_node ]]; then
    export NVIDIA_VISIBLE_DEVICES=void # a CUDA image asks for the driver, which a CPU node lacks
  elif [[ $sb_wants_gpus ]]; then      # any other image does not ask. Slurm hides the GPUs of others
    export NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=${NVIDIA_DRIVER_CAPABILITIES:-compute,utility,video}
  fi
  for sb_name in $(compgen -e); do
    case $sb_name in
      SLURM* | PMI* | CUDA_VISIBLE_DEVICES | ROCR_VISIBLE_DEVICES | HOME | USER | LOGNAME | sb_*) ;;
      PATH | LD_LIBRARY_PATH | TMPDIR | TERM | XDG_* | NVIDIA_* | MELLANOX_* | ENROOT_* | APPTAINER_* | SSL_CERT_* | DOCKER_* | \
        http_proxy | https_proxy | no_proxy | all_proxy | HTTP_PROXY | HTTPS_PROXY | NO_PROXY)
        export "sb_outer_$sb_name=${!sb_name}"
        ;;
      *) export -n "${sb_name?}" ;;
    esac
  done
  for sb_name in $(compgen -A function); do export -nf "${sb_name?}"; done
}
