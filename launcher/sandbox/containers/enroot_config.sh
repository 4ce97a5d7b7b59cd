# shellcheck shell=bash disable=SC2154  # agent/containers/enroot.py exports sb_fstab
# For `enroot start --conf`, which calls these functions.

mounts() {
  cat -- "$sb_fstab"
}

# If the image sets no driver capabilities, give it CUDA, as Docker does. enroot's default is only nvidia-smi.
environ() {
  [[ ${NVIDIA_VISIBLE_DEVICES:-void} == void ]] || grep -q '^NVIDIA_DRIVER_CAPABILITIES=' "$ENROOT_ENVIRON" ||
    echo NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
}

# Replaces the image's entrypoint.
rc() {
  exec "$@"
}
