# shellcheck shell=bash disable=SC2154  # enroot.sh exports sb_fstab
# For `enroot start --conf`, which calls these functions.

mounts() {
  cat -- "$sb_fstab"
}

# As under Docker, an image that says nothing about the driver gets CUDA, not nvidia-smi alone.
environ() {
  [[ $NVIDIA_VISIBLE_DEVICES == void ]] || grep -q '^NVIDIA_DRIVER_CAPABILITIES=' "$ENROOT_ENVIRON" ||
    echo NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
}

# In place of the image's entry point.
rc() {
  exec "$@"
}
