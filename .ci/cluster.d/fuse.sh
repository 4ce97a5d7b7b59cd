# shellcheck shell=bash disable=SC2034  # the other files use WITH_FUSE
# On real nodes everyone may open /dev/fuse, which mounting an image needs. Here it may be root's alone.

# Command prefixes. They put a device of the cluster's over /dev/fuse, for that command only.
# shellcheck disable=SC2016  # the inner shell expands these
OVER_FUSE=(unshare --mount sh -ec '[ ! -e "$0" ] || [ ! -e /dev/fuse ] || mount --bind "$0" /dev/fuse; exec "$@"')
WITH_FUSE=("${OVER_FUSE[@]}" "$MEMORY/fuse")
WITHOUT_FUSE=("${OVER_FUSE[@]}" "$MEMORY/closed-fuse")

# With LAUNCHER_CLUSTER_FUSE=0 nobody may open it, so every image is unpacked. That holds at once, on all nodes.
configure_fuse() {
  local name
  for name in fuse closed-fuse; do [[ -e $MEMORY/$name ]] || mknod -m 600 "$MEMORY/$name" c 10 229; done
  if [[ ${LAUNCHER_CLUSTER_FUSE:-1} == 0 ]]; then chmod 600 "$MEMORY/fuse"; else chmod 666 "$MEMORY/fuse"; fi
}

has_fuse() { [[ -e /dev/fuse && $(stat -c %a "$MEMORY/fuse" 2>/dev/null) == 666 ]]; }
