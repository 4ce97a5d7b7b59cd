# shellcheck shell=bash
# The Slurm controller and its nodes.

# A command prefix. Slurm's daemons listen on the address of the host name.
ON_LOCALHOST=(unshare --uts sh -ec 'hostname localhost; exec "$@"' sh)

slurm_settings() {
  cat <<CONF
$(plugin_settings)
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$SLURMCTLD_PORT
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$MUNGE_SOCKET
SlurmUser=root
StateSaveLocation=$CLUSTER/slurm/state
SlurmdSpoolDir=$CLUSTER/slurm/spool/%n
SlurmctldPidFile=$CLUSTER/run/slurmctld.pid
SlurmdPidFile=$CLUSTER/run/%n.pid
PlugStackConfig=$CLUSTER/etc/plugstack.conf
MailProg=/bin/true

MpiDefault=none
KillWait=5
ReturnToService=2
MaxArraySize=$MAX_ARRAY_SIZE
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=2

# The hardware is pretended. Nodes share one address: srun hangs on distinct loopback addresses.
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=DEFAULT CPUs=32 RealMemory=64000
NodeName=n1 NodeAddr=127.0.0.1 Port=$((SLURMCTLD_PORT + 1)) Gres=gpu:2
NodeName=n2 NodeAddr=127.0.0.1 Port=$((SLURMCTLD_PORT + 2)) Gres=gpu:2
NodeName=n3 NodeAddr=127.0.0.1 Port=$((SLURMCTLD_PORT + 3)) Gres=gpu:2
NodeName=n4 NodeAddr=127.0.0.1 Port=$((SLURMCTLD_PORT + 4))
$(site_settings)
CONF
}

# strict.sh has its own version of the next five.
plugin_settings() { :; }

create_accounts() { :; }

gres_conf() { echo "NodeName=n[1-3] Name=gpu File=$CLUSTER/slurm/gpu[0-1]"; }

start_node() { start_slurmd "$1"; }

site_settings() {
  cat <<CONF
ClusterName=launcher
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectTypeParameters=CR_Core
PartitionName=batch Nodes=n[1-3] Default=YES
PartitionName=cpu Nodes=n4
CONF
}

slurm_conf() {
  slurm_settings
  if [[ $ACCOUNTING != 0 ]]; then accounting_settings; fi
}

# All that the daemons read only when they start.
slurm_fingerprint() { { slurm_conf; gres_conf; cat "$CLUSTER/etc/plugstack.conf"; } | sha256sum; }

# Jobs of an earlier life must not come back, and job ids start again, so accounting goes too.
reset_slurm() {
  local node gpu
  rm -rf --one-file-system "$CLUSTER/slurm" "$NODE_DISKS" "$NODE_TMP"
  mkdir -p "$CLUSTER"/slurm/{state,spool}
  for node in "${NODES[@]}"; do
    mkdir "$CLUSTER/slurm/spool/$node"
    install -d -m 1777 "$NODE_TMP/$node" "$NODE_DISKS/$node"
  done
  # Slurm exports CUDA_VISIBLE_DEVICES only for GPUs that have a device file.
  for gpu in "${!GPU_DEVICES[@]}"; do mknod -m 666 "$CLUSTER/slurm/gpu$gpu" c "${GPU_DEVICES[gpu]% *}" "${GPU_DEVICES[gpu]#* }"; done
  gres_conf >"$CLUSTER/etc/gres.conf"
  { cat /etc/hosts; printf '127.0.0.1 %s\n' "${NODES[@]}"; } >"$CLUSTER/etc/hosts"
  slurm_conf >"$SLURM_CONF"
  slurm_settings >"$SLURM_CONF_NO_ACCOUNTING"
  mungekey --create --keyfile "$CLUSTER/slurm/munge.key"
}

start_munged() {
  start_daemon munged munged --foreground --force --socket "$MUNGE_SOCKET" \
    --key-file "$CLUSTER/slurm/munge.key" --seed-file "$CLUSTER/slurm/munge.seed" --pid-file "$CLUSTER/run/munged.pid"
  wait_until munged munge --no-input --socket "$MUNGE_SOCKET"
}

start_slurmctld() {
  start_daemon slurmctld "${ON_LOCALHOST[@]}" slurmctld -D
  wait_until slurmctld sinfo
}

start_slurmd() { # NAME PREFIX...
  local fuse=("${WITH_FUSE[@]}")
  [[ $1 != n4 ]] || fuse=("${WITHOUT_FUSE[@]}")
  # shellcheck disable=SC2016  # the inner shell expands these
  start_daemon "$1" "${@:2}" "${WITH_ENROOT_CONF[@]}" "${fuse[@]}" unshare --uts --mount sh -ec '
    hostname "$1"
    mount --bind "$2" /etc/hosts
    mount --bind "$3" /tmp
    mount --bind "$4" "$5"
    exec slurmd -D -N "$1" -d "$6"' sh "$1" "$CLUSTER/etc/hosts" "$NODE_TMP/$1" "$NODE_DISKS/$1" "$NODE_DISK" "$SLURMSTEPD"
}

node_is_ready() { # NAME
  port_is_open $((SLURMCTLD_PORT + ${1#n})) &&
    [[ $(sinfo --noheader --nodes "$1" --responding --states idle,mixed,allocated --format %N) == "$1" ]]
}

slurm_up() {
  local node stamp=$CLUSTER/slurm/fingerprint
  if is_stopped slurmctld || [[ ! -f $stamp || $(<"$stamp") != "$(slurm_fingerprint)" ]]; then
    slurm_down
    reset_slurm
  fi
  start_munged
  if [[ $ACCOUNTING != 0 ]]; then accounting_up; fi
  create_accounts
  start_slurmctld
  for node in "${NODES[@]}"; do start_node "$node"; done
  for node in "${NODES[@]}"; do wait_until "$node" node_is_ready "$node"; done
  slurm_fingerprint >"$stamp"
}

queued_jobs() { timeout 10 squeue --noheader --format %F; }

queue_is_empty() { [[ -z $(queued_jobs) ]]; }

slurm_down() {
  local name
  # A job's processes outlive the daemon of their node.
  if is_running slurmctld; then
    queued_jobs | sort -u | xargs --no-run-if-empty timeout 10 scancel || true
    retry_for 20 queue_is_empty || say "some jobs did not end"
  fi
  for name in "${NODES[@]}" slurmctld slurmdbd mariadbd munged; do stop_daemon "$name"; done
}
