# shellcheck shell=bash disable=SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The environment of an srun that starts a container.

# Unexports most variables, because srun would otherwise pass the launching shell's whole environment to the container.
sb_keep_only_runtime_variables() {
  local sb_name
  for sb_name in "${sb_node_variables[@]}"; do
    [[ ${!sb_name+set} ]] && export "sb_node_value_$sb_name=${!sb_name}"
  done
  # Override the image's NVIDIA_VISIBLE_DEVICES: a CUDA image requests GPUs even on a CPU node, and other images request
  # none. `launcher shell` runs this on the login node, so it goes by what the task requested.
  if [[ $sb_wants_gpus && ($sb_on_login_node || -e /dev/nvidiactl) ]]; then
    export NVIDIA_VISIBLE_DEVICES=all # Slurm hides the GPUs of other jobs
  elif [[ $sb_on_login_node || ! -e /dev/nvidiactl ]]; then
    export NVIDIA_VISIBLE_DEVICES=void
  fi
  for sb_name in $(compgen -e); do
    case $sb_name in
      SLURM_JWT) export -n SLURM_JWT ;; # it would let the task act as the user on the cluster
      SLURM* | PMI* | SLINGSHOT_* | CUDA_VISIBLE_DEVICES | ROCR_VISIBLE_DEVICES | HOME | USER | LOGNAME | sb_*) ;;
      PATH | LD_LIBRARY_PATH | TMPDIR | TERM | XDG_* | NVIDIA_* | MELLANOX_* | ENROOT_* | APPTAINER_* | SINGULARITY_* | SSL_CERT_* | DOCKER_* | \
        http_proxy | https_proxy | no_proxy | all_proxy | HTTP_PROXY | HTTPS_PROXY | NO_PROXY)
        export "sb_outer_$sb_name=${!sb_name}"
        ;;
      *) export -n "${sb_name?}" ;;
    esac
  done
  for sb_name in $(compgen -A function); do export -nf "${sb_name?}"; done
}

# For pyxis. Sets default driver capabilities if neither the job nor the image does, because enroot's hook then mounts
# no CUDA. The image is checked first, because the job's value would override it.
sb_default_driver_capabilities() { # IMAGE
  local sb_folder
  [[ $sb_wants_gpus && ! $NVIDIA_DRIVER_CAPABILITIES ]] || return 0
  sb_folder=$(mktemp -d) && unsquashfs -no-xattrs -d "$sb_folder/root" "$1" etc/environment </dev/null &>/dev/null
  grep -qs '^NVIDIA_DRIVER_CAPABILITIES=.' "$sb_folder/root/etc/environment" ||
    export NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
  rm -rf -- "$sb_folder"
}
