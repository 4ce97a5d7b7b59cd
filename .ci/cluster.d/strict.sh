# shellcheck shell=bash disable=SC2034,SC2153  # variables are shared with the other files
# The strict site: a second Slurm, which enforces what the first only counts.
# Sourcing this points the functions of slurm.sh and accounting.sh at it. Users, share and images are the first site's.

CLUSTER=$STRICT
ACCOUNTING=1
NODES=(n1 n2 n3 n4 n5 n6 n7 n8)
DAEMONS=(munged mariadbd slurmdbd slurmctld "${NODES[@]}")
NODE_TMP=$STRICT_NODE_TMP
NODE_DISKS=$MEMORY/strict-node-disks
MUNGE_SOCKET=$STRICT/run/munge.sock
DATABASE=$STRICT/slurm/database
DATABASE_SOCKET=$STRICT/run/mariadb.sock
SLURM_CONF=$STRICT/etc/slurm.conf
SLURM_CONF_NO_ACCOUNTING=$STRICT/etc/slurm-no-accounting.conf
SLURMCTLD_PORT=27130
SLURMDBD_PORT=27140
MARIADB_PORT=27141
# NVIDIA's major number: opening one gives EPERM where the cgroup denies it, and ENXIO where not.
GPU_DEVICES=("195 0" "195 1" "195 2" "195 3")
SLURMSTEPD=$STRICT/bin/slurmstepd
PATH=$STRICT/bin:$PATH

plugin_settings() { echo "PluginDir=$(strict_libraries)/slurm-wlm"; }

site_settings() {
  cat <<CONF
ClusterName=strict
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup,task/affinity
JobAcctGatherType=jobacct_gather/cgroup
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
AccountingStorageEnforce=associations,limits,qos
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
Prolog=$STRICT/etc/prolog

# n5 has the machine's real CPUs. On the others, several pretend CPUs are bound to each real one.
NodeName=n5 NodeAddr=127.0.0.1 Port=$((SLURMCTLD_PORT + 5)) CPUs=$(nproc) Gres=gpu:2
NodeName=n6 NodeAddr=127.0.0.1 Port=$((SLURMCTLD_PORT + 6))
NodeName=n7 NodeAddr=127.0.0.1 Port=$((SLURMCTLD_PORT + 7)) CPUs=8 Sockets=2 CoresPerSocket=4 Gres=gpu:4
NodeName=n8 NodeAddr=127.0.0.1 Port=$((SLURMCTLD_PORT + 8)) Gres=gpu:4
PartitionName=sockets Nodes=n7 PreemptMode=OFF
PartitionName=amd Nodes=n8 PreemptMode=OFF
PartitionName=broken Nodes=n6 PreemptMode=OFF
PartitionName=batch Nodes=n[1-3] Default=YES PreemptMode=OFF
PartitionName=cpu Nodes=n4 PreemptMode=OFF
PartitionName=preemptible Nodes=n5 PriorityTier=1
PartitionName=urgent Nodes=n5 PriorityTier=2 PreemptMode=OFF
CONF
}

gres_conf() {
  cat <<CONF
NodeName=n[1-3,5] Name=gpu File=$CLUSTER/slurm/gpu[0-1]
NodeName=n7 Name=gpu File=$CLUSTER/slurm/gpu[0-1] Cores=0-3
NodeName=n7 Name=gpu File=$CLUSTER/slurm/gpu[2-3] Cores=4-7
NodeName=n8 Name=gpu File=$CLUSTER/slurm/gpu[0-3] Flags=amd_gpu_env
CONF
}

write_strict_files() {
  local plugin=$STRICT/spank_pyxis.so
  cat >"$STRICT/etc/cgroup.conf" <<CONF
CgroupPlugin=cgroup/v1
ConstrainCores=yes
ConstrainDevices=yes
ConstrainRAMSpace=yes
ConstrainSwapSpace=yes
CONF
  # No job starts on n6. Slurm then drains it, so it asks to be resumed for the next one.
  install -m 755 /dev/stdin "$STRICT/etc/prolog" <<SCRIPT
#!/bin/sh
[ "\$SLURMD_NODENAME" = n6 ] || exit 0
setsid --fork sh -c 'for _ in 1 2 3; do sleep 1; $STRICT/bin/scontrol update NodeName=n6 State=RESUME; done' >/dev/null 2>&1
sleep 0.2
exit 1
SCRIPT
  if has_enroot && [[ -f $plugin ]]; then
    echo "required $plugin runtime_path=$NODE_DISK/pyxis"
  else
    say "there is no enroot, or no $plugin; the strict site runs without pyxis"
  fi >"$STRICT/etc/plugstack.conf"
}

# In its own cgroup namespace, a node takes its folder of the subtree for the root.
start_node() { # NAME
  create_cgroup "$CGROUP_NAME"
  create_cgroup "$CGROUP_NAME/$1"
  # shellcheck disable=SC2016  # the inner shells expand these
  start_slurmd "$1" sh -ec '
    for controller in $2; do echo $$ >"/sys/fs/cgroup/$controller/$1/cgroup.procs"; done
    shift
    exec unshare --cgroup --mount sh -ec "$0" sh "$@"' '
    umount --recursive /sys/fs/cgroup
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    for controller in $1; do mount --mkdir -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller"; done
    shift
    exec "$@"' "$CGROUP_NAME/$1" "${CGROUP_CONTROLLERS[*]}"
}

create_accounts() {
  [[ -z $(sacctmgr --noheader list user "$TEST_USER") ]] || return 0
  sacctmgr --immediate --quiet >/dev/null <<COMMANDS
add cluster strict
add qos few MaxSubmitJobsPerUser=4
add account research
add account small
add user $TEST_USER Account=research DefaultAccount=research QOS=normal,few DefaultQOS=normal
add user $TEST_USER Account=small MaxSubmitJobs=3
COMMANDS
}

strict_up() {
  umask 022
  has_cgroup_v1 || die "the strict site needs cgroup v1, with the controllers ${CGROUP_CONTROLLERS[*]}"
  [[ -d $NODE_DISK ]] || die "the strict site needs the test cluster's users and folders; run .ci/cluster up"
  install -d -m 755 "$STRICT"/{,bin,etc,log,run}
  unpack_strict_slurm
  write_strict_files
  slurm_up
  say "the strict site is up in $STRICT after $SECONDS s"
}

strict_leftovers() {
  own_cgroups
  grep -F -e "$STRICT/" -e "$CGROUP_NAME" /proc/self/mountinfo
  grep -l "/$CGROUP_NAME" /proc/[0-9]*/cgroup
  grep -lzFx "SLURM_CONF=$SLURM_CONF" /proc/[0-9]*/environ | while read -r file; do [[ ! -e $file ]] || echo "$file"; done
} 2>/dev/null

strict_down() {
  local left
  [[ -d $STRICT/run ]] || return 0
  slurm_down
  retry_for 20 remove_cgroups || true
  rm -rf --one-file-system "$NODE_TMP" "$NODE_DISKS"
  export -n SLURM_CONF # or the search would find itself
  left=$(strict_leftovers) || true
  [[ -z $left ]] || die "the strict site left these behind:"$'\n'"$left"
}
