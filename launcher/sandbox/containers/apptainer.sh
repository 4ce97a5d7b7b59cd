# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared with container.sh
# The Apptainer commands for container.sh. The image is unpacked to a folder, because Apptainer's writable layer is
# small and private to one rank, and mounting a SIF needs FUSE, which some nodes forbid.

sb_preferred_root=${APPTAINER_TMPDIR:-$SINGULARITY_TMPDIR}
if ! hash apptainer 2>/dev/null && hash singularity 2>/dev/null; then sb_program=singularity; fi

# Sets sb_path to the host path of PATH in the image. Symlinks are resolved inside the image, never on the node.
sb_find_in_image() { # PATH
  local rest=$1/ part link hops=0
  sb_path=
  while [[ $rest ]]; do
    part=${rest%%/*} rest=${rest#*/}
    if [[ $part == .. ]]; then
      sb_path=${sb_path%/*}
    elif [[ -L $sb_folder/root$sb_path/$part ]]; then
      ((hops++ < 40)) && link=$(readlink -- "$sb_folder/root$sb_path/$part") || return
      [[ $link == /* ]] && sb_path=
      rest=$link/$rest
    elif [[ $part && $part != . ]]; then
      sb_path+=/$part
    fi
  done
  sb_path=$sb_folder/root$sb_path
}

# Apptainer does not create mount points in an unpacked image.
sb_make_mount_point() { # SOURCE TARGET
  sb_find_in_image "$2" || return
  [[ $sb_path == "$sb_folder"/root/tmp/* ]] && sb_path=$sb_folder${sb_path#"$sb_folder"/root}
  [[ -e $sb_path ]] && return
  if [[ -d $1 ]]; then mkdir -p -- "$sb_path"; else mkdir -p -- "${sb_path%/*}" && : >"$sb_path"; fi
}

# A .sqsh image stores its ENV in /etc/environment, which Apptainer ignores, so convert it to Apptainer's format.
sb_adopt_enroot_environment() {
  local line value quote="'\"'\"'" variables
  [[ $sb_image == *.sqsh || $sb_image == *.squashfs ]] && sb_find_in_image /etc/environment && [[ -f $sb_path ]] ||
    return 0
  variables=$sb_path
  sb_find_in_image /.singularity.d/env/10-enroot.sh || return
  while IFS= read -r line; do
    [[ $line =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] || continue
    value=${line#*=}
    printf "export %s='%s'\n" "${line%%=*}" "${value//\'/"$quote"}"
  done <"$variables" >"$sb_path"
}

# With --writable, --nv mounts the driver's libraries but not the files through which EGL and Vulkan find them.
sb_copy_driver_files() {
  local folder folders file
  IFS=: read -r -a folders <<<"/etc:${XDG_DATA_DIRS:+$XDG_DATA_DIRS:}/usr/share"
  for folder in "${folders[@]}"; do
    for file in "$folder"/{glvnd/egl_vendor.d,egl/egl_external_platform.d,vulkan/{icd,implicit_layer}.d}/*nvidia*.json; do
      [[ -f $file ]] || continue
      sb_find_in_image "/usr/share${file#"$folder"}" || return
      [[ -e $sb_path ]] || install -D -m 644 -- "$file" "$sb_path" || return
    done
  done
}

# Sites bind the libraries and sockets of their network in apptainer.conf. Left to Apptainer, a bind would find no mount
# point in an unpacked image, and could show the task the user's files.
sb_adopt_site_binds() {
  local file line source target own pattern='^[[:space:]]*bind path[[:space:]]*=[[:space:]]*([^:,"[:space:]]+)(:([^:,"[:space:]]+))?'
  file=$("$sb_program" buildcfg 2>/dev/null | sed -nE 's/^(APPTAINER|SINGULARITY)_CONFDIR=(.*)/\2\/\L\1.conf/p')
  [[ -r $file ]] || return 0
  while IFS= read -r line; do
    [[ $line =~ $pattern ]] || continue
    target=${BASH_REMATCH[3]:-${BASH_REMATCH[1]}}
    [[ $target != /etc/hosts && $target != /etc/localtime ]] || continue
    source=$(realpath -qe -- "${BASH_REMATCH[1]}") || continue
    for own in "$HOME" .; do [[ $(realpath -- "$own")/ == "$source"/* ]] && continue 2; done
    for own in "${sb_targets[@]}"; do [[ $own/ == "${target%/}"/* || $target == "$own"/* ]] && continue 2; done
    sb_make_mount_point "$source" "$target" || return
    echo "type=bind,source=$source,destination=$target,ro" >>"$sb_folder/site-binds"
  done <"$file"
}

sb_create_container() {
  local index file
  if [[ $sb_kept ]]; then
    ln -s -- "$sb_root/$sb_kept/root" "$sb_folder/root" || return
  else
    APPTAINER_TMPDIR=$sb_folder SINGULARITY_TMPDIR=$sb_folder "$sb_program" build --sandbox "$sb_folder/root" "$sb_image" || return
    sb_adopt_enroot_environment || return
  fi
  [[ ! $sb_devices ]] || sb_copy_driver_files || return
  for file in /etc/hosts /etc/resolv.conf /etc/passwd /etc/group ${sb_devices:+/usr/bin/nvidia-smi}; do
    sb_make_mount_point /dev/null "$file" || return
  done
  [[ ! $SLURM_STEP_ID ]] || sb_adopt_site_binds || return
  # A nested mount already has its mount point (see agent/attempt/setup.py). Another one in the image is harmless.
  for index in "${!sb_targets[@]}"; do
    sb_make_mount_point "$sb_folder/mount-$index" "${sb_targets[index]}" || return
  done
}

sb_start_container() { # COMMAND...
  local index mount options=(--cleanenv --no-eval --no-mount 'home,tmp,cwd,hostfs,bind-paths' --pwd /)
  options+=(--mount 'type=bind,source=/etc/hosts,destination=/etc/hosts,ro')
  [[ $sb_read_only ]] || options+=(--writable)
  [[ $sb_devices ]] && options+=(--nv)
  [[ ! -e $sb_folder/site-binds ]] || while IFS= read -r mount; do options+=(--mount "$mount"); done <"$sb_folder/site-binds"
  for index in "${!sb_targets[@]}"; do
    mount="type=bind,source=$sb_folder/mount-$index,\"destination=${sb_targets[index]//\"/\"\"}\""
    [[ ${sb_modes[index]} == ro ]] && mount+=,ro
    options+=(--mount "$mount")
  done
  # env -i, because the caller's APPTAINER_* variables would add mounts, overlays and proxies that the task never named.
  exec "${sb_prefix[@]}" env -i "PATH=$PATH" "HOME=$HOME" ${LD_LIBRARY_PATH:+"LD_LIBRARY_PATH=$LD_LIBRARY_PATH"} \
    "$sb_program" --silent exec "${options[@]}" "$sb_folder/root" "$@"
}

sb_remove_container() { :; } # container.sh deletes the folder, which holds everything
