# shellcheck shell=bash
# enroot and pyxis, where somebody has installed them.

has_enroot() { PATH=$SYSTEM_PATH command -v enroot >/dev/null; }

first_existing() {
  local path
  for path; do [[ -f $path ]] && echo "$path" && return; done
  return 1
}

pyxis_is_plugged_in() { grep -qs spank_pyxis "$CLUSTER/etc/plugstack.conf"; }

# A command prefix. enroot reads one fixed file, so the cluster's is mounted over it for that command only.
WITH_ENROOT_CONF=()
if has_enroot && installed_conf=$(first_existing {/usr/local,}/etc/enroot/enroot.conf); then
  # shellcheck disable=SC2016,SC2034  # the inner shell expands these; the other files use the array
  WITH_ENROOT_CONF=(unshare --mount sh -ec 'mount --bind "$1" "$2"; shift 2; exec "$@"' sh
    "$CLUSTER/etc/enroot.conf" "$installed_conf")
fi

configure_enroot() {
  local plugin
  cat >"$CLUSTER/etc/enroot.conf" <<CONF
ENROOT_RUNTIME_PATH $NODE_DISK/enroot-\$(id -u)/runtime
ENROOT_DATA_PATH $NODE_DISK/enroot-\$(id -u)/data
ENROOT_CACHE_PATH $NODE_DISK/enroot-\$(id -u)/cache
ENROOT_SQUASH_OPTIONS -comp lz4 -exit-on-error
ENROOT_ALLOW_HTTP y
CONF
  if has_enroot && plugin=$(first_existing /usr/{local/lib,lib/*-linux-gnu}/slurm/spank_pyxis.so); then
    echo "required $plugin runtime_path=$NODE_DISK/pyxis"
  else
    say "enroot and pyxis are not both installed; Slurm runs without pyxis"
  fi >"$CLUSTER/etc/plugstack.conf"
}
