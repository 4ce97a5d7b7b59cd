#!/usr/bin/env bash
# Keeps one image unpacked on every node of the allocation. It runs in the image's folder (see images.sh).
#
#   serve_image.sh NODES TOOL IMAGE NAME
# shellcheck disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables

sb_lib=${BASH_SOURCE[0]%/*/*}
source "$sb_lib/lib/records.sh"
source "$sb_lib/hold/images.sh"
source "$sb_lib/slurm/variables.sh"

# The second srun tests that pyxis knows `no_exec`. Without it, tasks would join each other's running container.
sb_unpack_with_pyxis() { # IMAGE NAME
  local options=(--container-readonly --no-container-mount-home --no-container-entrypoint --container-workdir=/)
  export NVIDIA_VISIBLE_DEVICES=void ENROOT_LOGIN_SHELL=n
  sb_srun_on_every_node "$sb_image_steps" "${options[@]}" "--container-image=$1" "--container-name=$2" bash -c true &&
    sb_srun_on_every_node "$sb_image_steps" "${options[@]}" "--container-name=$2:no_exec" bash -c true
}

sb_allocation_nodes=$1
trap ': >ended' EXIT
sb_keep_only_runtime_variables
sb_srun_on_every_node "$sb_image_steps" --kill-on-bad-exit=1 bash "$sb_lib/containers/container.sh" keep "$2" "$4" "$3" "$PWD" &
sb_keeper=$!
while sb_count_files . 'node-*' && ((sb_count < $1)); do
  kill -0 "$sb_keeper" 2>/dev/null || exit
  sleep 0.05
done
[[ $2 != pyxis ]] || sb_unpack_with_pyxis "$3" "$4" || exit
: >ready
wait "$sb_keeper"
