#!/usr/bin/env bash
# Manages a node's container for enroot and Apptainer, which have no daemon. It runs outside the container, once for
# each rank under Slurm. The first rank unpacks the image and the last removes it.
#
#   container.sh run TOOL RUN_ID IMAGE WORKDIR [OPTION...] -- COMMAND...
#   container.sh keep TOOL NAME IMAGE FOLDER   unpacks an image for read-only containers to share, until TERM
#   container.sh prune TOOL                    removes this user's containers that nobody is in
#
# OPTION is --read-only, --no-network, --entrypoint, --gpus DEVICES, --env NAME=VALUE (for the hooks)
# or --mount SOURCE TARGET ro|rw.
# If $sb_kept_image is the NAME of a kept image, `run` unpacks nothing.
# TOOL.sh defines sb_create_container, sb_start_container and sb_remove_container.
# shellcheck disable=SC2034,SC2154,SC2317  # sb_* variables are shared with TOOL.sh

sb_lib=${BASH_SOURCE[0]%/*/*}
source "$sb_lib/lib/processes.sh"
sb_node_mount=/.sandbox/node sb_prefix=()

sb_give_up() { # MESSAGE
  echo "launcher: $1" >&2
  exit 1
}

# Picks a temporary folder with a simple path, because the tools' mount options cannot express every character.
sb_choose_root() {
  for sb_root in "$sb_preferred_root" "$TMPDIR" /tmp; do
    [[ -d $sb_root && -w $sb_root && $sb_root =~ ^/[[:alnum:]/._-]*$ ]] && return
  done
  sb_give_up "$HOSTNAME has no writable temporary folder; set TMPDIR to one"
}

sb_delete_tree() { # PATH; an image may hold folders that their owner cannot write to
  rm -rf -- "$1" 2>/dev/null || {
    find "$1" -type d ! -perm -u+rwx -exec chmod u+rwx {} \;
    rm -rf -- "$1"
  }
}

sb_select_container() { # NAME
  sb_name=$1 sb_folder=$sb_root/$1
}

# Every rank holds a shared lock, so whoever gets it exclusively knows that they are all gone.
sb_join_container() {
  until exec {sb_users}>>"$sb_folder.lock" && flock --shared "$sb_users" &&
    [[ /dev/fd/$sb_users -ef $sb_folder.lock ]]; do
    ((++sb_tries < 10)) || sb_give_up "$sb_folder.lock cannot be locked; set TMPDIR to a folder on the node's local disk"
  done
  (umask 077 && mkdir -p -- "$sb_folder")
  [[ -O $sb_folder && ! -L $sb_folder ]] || sb_give_up "$sb_folder cannot be made"
}

sb_remove_if_unused() ( # SECONDS_TO_WAIT
  trap '' TERM HUP INT
  # Open it read-write, because NFS grants an exclusive lock only on a writable descriptor.
  [[ -O $sb_folder.lock ]] && exec 9<>"$sb_folder.lock" && flock --wait "$1" 9 || exit 0
  [[ /dev/fd/9 -ef $sb_folder.lock ]] || exit 0
  sb_remove_container
  (($? > 128)) && exit # it was killed, so keep the lock file, by which a later prune finds the container
  sb_delete_tree "$sb_folder" && rm -f -- "$sb_folder.lock"
)

sb_prune() (
  for sb_lock in "$sb_root/sandbox-$sb_tool-$HOSTNAME-"*.lock; do
    sb_lock=${sb_lock##*/}
    sb_select_container "${sb_lock%.lock}"
    sb_remove_if_unused 0
  done
)

sb_janitor() {
  read -r _ || sb_remove_if_unused 2
}

sb_leave_container() {
  exec {sb_users}>&-
  sb_remove_if_unused 0
  sb_tell_orphan "$sb_janitor_fd" finished
}

# Creates a loopback-only network namespace for the node's ranks. A background process keeps it alive for them to join.
sb_make_network() {
  local ready
  read -r ready < <(
    exec {sb_users}>&- {sb_janitor_fd}>&- {sb_setup}>&- </dev/null
    unshare --map-current-user --keep-caps --net bash "$sb_lib/containers/hold_network.sh" "$sb_folder" &
  )
  [[ $ready ]] && echo "$ready" >"$sb_folder/network"
}

sb_set_up_container() {
  exec {sb_setup}>>"$sb_folder/setup" && flock "$sb_setup" || exit 1
  if [[ ! -e $sb_folder/ready ]]; then
    mkdir -- "$sb_folder/node" 2>/dev/null || exit 1 # another rank has tried, and has said why it failed
    mkdir -m 1777 -- "$sb_folder/tmp" || exit 1
    sb_prune
    [[ -e $sb_image || $sb_tool == pyxis ]] || sb_give_up "the image $sb_image does not exist on $HOSTNAME"
    sb_link_sources || exit 1
    sb_create_container >"$sb_folder/log" 2>&1 </dev/null || {
      tail -n 20 "$sb_folder/log" >&2
      sb_give_up "$sb_tool could not unpack the image $sb_image on $HOSTNAME"
    }
    [[ ! $sb_no_network ]] || sb_make_network ||
      sb_give_up "$HOSTNAME cannot cut off the network: that needs user namespaces and util-linux 2.35"
    : >"$sb_folder/ready"
  fi
  exec {sb_setup}>&-
}

# Mounts go through symlinks with simple names, so that a source path may contain any character.
sb_link_sources() {
  local index source
  for index in "${!sb_sources[@]}"; do
    source=${sb_sources[index]}
    [[ $source == /* ]] || source=$PWD/$source
    ln -s -- "$source" "$sb_folder/mount-$index" || return
  done
}

sb_add_mount() { # SOURCE TARGET ro|rw
  sb_sources+=("$1") sb_targets+=("$2") sb_modes+=("$3")
}

# enroot and Apptainer alter the values of variables, so pass them in a file that enter.sh reads.
sb_write_variables() { # FILE
  local name
  for name in $(compgen -e); do
    case $name in
      SLURM_JWT) continue ;;
      SLURM* | PMI* | SLINGSHOT_*) [[ $SLURM_PROCID ]] || continue ;;
      CUDA_DEVICE_ORDER) [[ $sb_devices ]] || continue ;;
      CUDA_VISIBLE_DEVICES | ROCR_VISIBLE_DEVICES | HOME | USER | LOGNAME | sb_node_value_* | sb_wants_entrypoint) ;;
      TERM) [[ -t 0 ]] || continue ;;
      *) continue ;;
    esac
    printf '%s=%s\0' "$name" "${!name}"
  done >"$1"
}

sb_read_options() { # sets sb_command
  sb_add_mount "$sb_folder/node" $sb_node_mount rw
  sb_add_mount "$sb_folder/tmp" /tmp rw
  [[ -d $PMIX_SERVER_TMPDIR ]] && sb_add_mount "$PMIX_SERVER_TMPDIR" "$PMIX_SERVER_TMPDIR" rw
  # "all" is safe, because Slurm hides the GPUs of other jobs.
  [[ $SLURM_JOB_ID && -e /dev/nvidiactl ]] && sb_devices=all
  while [[ $1 != -- ]]; do
    case $1 in
      --read-only) sb_read_only=1 ;;
      --entrypoint) export sb_wants_entrypoint=1 ;;
      --no-network) sb_no_network=1 ;;
      --gpus) sb_devices=$2 && shift ;;
      --env) export "${2?}" && shift ;;
      --mount) sb_add_mount "$2" "$3" "$4" && shift 3 ;;
      *) sb_give_up "container.sh has no option $1" ;;
    esac
    shift
  done
  sb_command=("${@:2}")
}

sb_open_container() {
  sb_start_janitor
  sb_await_orphan
  sb_join_container
  trap sb_leave_container EXIT
  trap 'exit 143' TERM HUP INT
  sb_set_up_container
}

sb_keep() { # NAME IMAGE FOLDER; creates FOLDER/node-N when this node is ready
  sb_image=$2 sb_kept=
  sb_select_container "sandbox-$sb_tool-$HOSTNAME-$1"
  sb_open_container
  trap 'trap "" TERM HUP INT; exit 0' TERM HUP INT # exit 0, or srun would kill the nodes that are still cleaning up
  : >"$3/node-$SLURM_NODEID" || exit
  mkfifo -- "$sb_folder/pause" && exec <>"$sb_folder/pause" || exit
  while :; do read -r -t 1; done # a sleep that starts no process
}

sb_run() { # RUN_ID IMAGE WORKDIR OPTION... -- COMMAND...
  local step=$$
  sb_image=$2
  hash "$sb_program" 2>/dev/null || sb_give_up "there is no $sb_tool on $HOSTNAME; choose another --runtime"
  [[ $SLURM_STEP_ID ]] && step=$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}.$SLURM_STEP_ID.$SLURM_NODEID
  sb_select_container "sandbox-$sb_tool-$HOSTNAME-$1-$step"
  sb_read_options "${@:4}"
  sb_kept=sandbox-$sb_tool-$HOSTNAME-$sb_kept_image
  [[ $sb_read_only && $sb_kept_image && -O $sb_root/$sb_kept/ready ]] || sb_kept=
  sb_open_container
  sb_write_variables "$sb_folder/node/variables-$$"
  [[ $sb_no_network ]] && sb_prefix=(nsenter "--target=$(<"$sb_folder/network")" --user --net --preserve-credentials)
  if [[ $SLURM_STEP_ID && ! -t 0 ]]; then
    sb_relay_signals_to_rank "$3"
  else
    trap : TERM HUP INT # the ranks handle these signals
    (sb_enter_container "$3")
  fi
}

sb_enter_container() { # WORKDIR
  exec {sb_users}>&- {sb_janitor_fd}>&-
  sb_start_container bash /.sandbox/library/sandbox/containers/enter.sh "$sb_node_mount/variables-$$" "$1" "${sb_command[@]}"
}

# With cgroups, Slurm signals only this process, so forward signals to entry.sh. A duplicate signal is harmless there.
sb_relay_signals_to_rank() { # WORKDIR
  local sb_name_of_signal sb_child sb_early_signals=()
  for sb_name_of_signal in TERM HUP INT WINCH URG; do
    # shellcheck disable=SC2064  # the signal's name is meant to be put in now
    trap "sb_relay_signal $sb_name_of_signal" $sb_name_of_signal
  done
  set -m # or the task would start with INT and QUIT ignored
  sb_enter_container "$1" <&0 &
  set +m
  sb_child=$!
  for sb_name_of_signal in "${sb_early_signals[@]}"; do sb_relay_signal "$sb_name_of_signal"; done
  sb_wait_through_signals "$sb_child"
  return "$sb_status"
}

sb_relay_signal() { # SIGNAL
  local rank
  sb_interrupted=1
  [[ $sb_child ]] || { sb_early_signals+=("$1") && return; }
  { read -r rank <"$sb_folder/node/variables-$$.pid"; } 2>/dev/null
  [[ $rank =~ ^[1-9][0-9]+$ ]] || rank=$sb_child
  kill -s "$1" "$rank" 2>/dev/null
}

sb_tool=$2 sb_program=$2
# shellcheck source=/dev/null
source "$sb_lib/containers/$sb_tool.sh" || exit
sb_choose_root
case $1 in
  run) sb_run "${@:3}" ;;
  keep) sb_keep "${@:3}" ;;
  prune) sb_prune ;;
esac
