# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared with container.sh
# The enroot commands for container.sh.

sb_preferred_root=

sb_fstab_line() { # SOURCE TARGET ro|rw
  local target=${2//\\/\\134}
  target=${target// /\\040} target=${target//$'\t'/\\011} target=${target//$'\n'/\\012}
  printf '%s %s none x-create=auto,rbind,%s 0 0\n' "$1" "$target" "$3"
}

sb_create_container() {
  local index
  for index in "${!sb_targets[@]}"; do
    sb_fstab_line "$sb_folder/mount-$index" "${sb_targets[index]}" "${sb_modes[index]}"
  done >"$sb_folder/fstab" || return
  [[ $sb_kept ]] || enroot create --force --name "$sb_name" -- "$sb_image"
}

sb_start_container() { # COMMAND...
  # Override the site's and the user's enroot.conf. Namespaces stay shared, because a node's ranks must see each other.
  export ENROOT_LOGIN_SHELL=n ENROOT_MOUNT_HOME=n ENROOT_REMAP_ROOT=n ENROOT_ROOTFS_WRITABLE=y
  export ENROOT_UNSHARE_PID=n ENROOT_UNSHARE_IPC=n ENROOT_UNSHARE_NET=n
  [[ $sb_read_only ]] && ENROOT_ROOTFS_WRITABLE=n
  export NVIDIA_VISIBLE_DEVICES=${sb_devices:-void} sb_fstab=$sb_folder/fstab
  [[ $PMI_FD =~ ^[0-9]+$ && -S /dev/fd/$PMI_FD && ! -t 1 ]] && exec >&"$PMI_FD" # see enter.sh
  exec "${sb_prefix[@]}" enroot start --conf "$sb_lib/containers/enroot_config.sh" -- "${sb_kept:-$sb_name}" "$@"
}

sb_remove_container() {
  enroot remove --force -- "$sb_name" 2>/dev/null
}
