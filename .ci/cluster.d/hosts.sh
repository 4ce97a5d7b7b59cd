# shellcheck shell=bash disable=SC2034  # the other files use these
# The site of separate hosts: login, n1 and n2 are emulated machines in a network namespace of their own. They have what
# one machine cannot give: real NFS, cgroup v2, Yama, and an address each.

HOSTS=(login n1 n2)
HOSTS_DIR=$CLUSTER/hosts
HOSTS_NETWORK=launcher-hosts
HOSTS_SUBNET=10.78.0
# An hour's cache turns a missed refresh into a failure, so no test needs a clock.
NFS_OPTIONS=${LAUNCHER_CLUSTER_NFS_OPTIONS:-actimeo=3600}
GUEST_PACKAGES=(
  linux-image-cloud-amd64 systemd-sysv dbus udev kmod iproute2 procps nfs-kernel-server openssh-server rsync
  munge slurmctld slurmd slurm-client python3-venv python3-pip python-is-python3 libcap2-bin git
  squashfs-tools squashfuse gawk jq libbsd0 # for enroot
)

address_of() { # HOST
  case $1 in login) echo $HOSTS_SUBNET.10 ;; n?) echo "$HOSTS_SUBNET.1${1#n}" ;; *) die "there is no host $1" ;; esac
}

HOSTS_SSH=(ip netns exec "$HOSTS_NETWORK" ssh -q -F /dev/null -i "$HOSTS_DIR/key" -o StrictHostKeyChecking=no
  -o UserKnownHostsFile=/dev/null -o ConnectTimeout=30 -o BatchMode=yes -l root)

on_host() { "${HOSTS_SSH[@]}" "$(address_of "$1")" "${@:2}"; } # HOST SHELL_COMMAND

hosts_slurm_conf() {
  cat <<CONF
ClusterName=hosts
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
MailProg=/bin/true
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
BatchStartTimeout=120
KillWait=20
ReturnToService=2
GresTypes=gpu
# As on many sites, Slurm's name for a node is not its host name, and only Slurm knows its address.
NodeName=n1 NodeHostname=n1.unlisted NodeAddr=$(address_of n1) CPUs=16 RealMemory=1200 Gres=gpu:2
NodeName=n2 NodeHostname=n2.unlisted NodeAddr=$(address_of n2) CPUs=16 RealMemory=1200 Gres=gpu:2
PartitionName=batch Nodes=n[1-2] Default=YES
PartitionName=cpu Nodes=n2
CONF
}

configure_guest() { # ROOT
  local name keys=$1/home/$TEST_USER/.ssh
  chroot "$1" useradd --uid "$(id -u "$TEST_USER")" --create-home --shell /bin/bash "$TEST_USER"
  install -D -m 600 "$HOSTS_DIR/key.pub" "$1/root/.ssh/authorized_keys"
  install -d -m 700 "$keys" && ssh-keygen -q -t ed25519 -N '' -f "$keys/id_ed25519"
  cp "$keys"/{id_ed25519.pub,authorized_keys} && chown -R "$(id -u "$TEST_USER")" "$keys"
  printf '%s\n' '127.0.0.1 localhost' "$(address_of login) login" >"$1/etc/hosts"
  sed -i 's/^hosts:.*/hosts: files/' "$1/etc/nsswitch.conf"
  : >"$1/etc/hostname" # the kernel gets the name, but enroot mounts this file
  install -d -m 1777 "$1/shared"
  echo "/shared $HOSTS_SUBNET.0/24(rw,async,root_squash,no_subtree_check,fsid=0)" >"$1/etc/exports"
  printf '[nfsd]\ngrace-time=10\nlease-time=60\n' >"$1/etc/nfs.conf"
  # With leases, the server would tell each client of every change to a file that it has read.
  printf '%s\n' kernel.yama.ptrace_scope=1 fs.leases-enable=0 >"$1/etc/sysctl.d/site.conf"
  echo CgroupPlugin=cgroup/v2 >"$1/etc/slurm/cgroup.conf"
  echo 'Name=gpu File=/dev/gpu[0-1]' >"$1/etc/slurm/gres.conf"
  printf 'c /dev/gpu%s 666 - - - 1:3\n' 0 1 >"$1/etc/tmpfiles.d/gpus.conf" # null devices
  hosts_slurm_conf >"$1/etc/slurm/slurm.conf"
  for name in "${HOSTS[@]}"; do
    printf '[Match]\nHost=%s\nType=ether\n[Network]\nAddress=%s/24\n' "$name*" "$(address_of "$name")" \
      >"$1/etc/systemd/network/$name.network"
  done
  chroot "$1" systemctl disable slurmd slurmctld nfs-server apt-daily.timer apt-daily-upgrade.timer e2scrub_reap
  chroot "$1" systemctl enable systemd-networkd
  chroot "$1" systemctl mask systemd-networkd-wait-online
  # Tests see /shared as the server's own disk. With this, they start the launcher on a client's view of it.
  cp "$1/usr/bin/nsenter" "$1/usr/local/bin/enter-view"
}

build_guest_disk() {
  local root=$HOSTS_DIR/root
  bootstrap_base_system
  [[ -f $HOSTS_DIR/key ]] || ssh-keygen -q -t ed25519 -N '' -f "$HOSTS_DIR/key"
  rm -rf --one-file-system "$root" && mkdir "$root"
  tar --extract --file "$BASE_SYSTEM" --directory "$root"
  cp "$CA_BUNDLE" "$root$CA_BUNDLE"
  printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$root/usr/sbin/policy-rc.d"
  mkdir -p "$root/etc/initramfs-tools/conf.d" && echo COMPRESSLEVEL=1 >"$root/etc/initramfs-tools/conf.d/quick"
  # shellcheck disable=SC2016  # the inner shell expands these
  DEBIAN_FRONTEND=noninteractive unshare --mount sh -ec '
    mount --rbind /dev "$0/dev"; mount -t proc proc "$0/proc"
    chroot "$0" apt-get update -qq
    chroot "$0" apt-get install -qq --no-install-recommends "$@"' "$root" "${GUEST_PACKAGES[@]}"
  configure_guest "$root"
  cp "$root"/boot/vmlinuz-* "$HOSTS_DIR/kernel"
  cp "$root"/boot/initrd.img-* "$HOSTS_DIR/initrd"
  mke2fs -q -F -t ext4 -d "$root" "$HOSTS_DIR/disk.partial" 6G
  mv "$HOSTS_DIR/disk.partial" "$HOSTS_DIR/disk"
  rm -rf --one-file-system "$root"
}

boot_host() { # HOST; what it writes to its disk is lost when it stops
  local name=$1 address
  address=$(address_of "$1")
  [[ $1 == login ]] || name+=.unlisted
  ip -netns $HOSTS_NETWORK tuntap add "to-$1" mode tap
  ip -netns $HOSTS_NETWORK link set "to-$1" master switch up
  # With random addresses, QEMU would translate a program's code anew at each start, which takes four times as long.
  # Its default CPU is too old for NumPy.
  start_daemon "host-$1" ip netns exec $HOSTS_NETWORK qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 1 -m 1536 \
    -nographic -nodefaults -serial stdio -kernel "$HOSTS_DIR/kernel" -initrd "$HOSTS_DIR/initrd" \
    -append "root=/dev/vda rw quiet console=ttyS0 mitigations=off norandmaps systemd.default_timeout_start_sec=600 systemd.hostname=$name" \
    -drive "file=$HOSTS_DIR/disk,format=raw,if=virtio,snapshot=on" -device virtio-rng-pci \
    -nic "tap,ifname=to-$1,script=no,downscript=no,model=virtio-net-pci,mac=52:54:00:00:78:${address##*.}"
}

await_host() { # HOST SHELL_COMMAND
  retry_for 600 stopped_or "host-$1" on_host "$@" || die_with_log "host-$1" "does not answer"
  is_running "host-$1" || die_with_log "host-$1" exited
}

hosts_up() {
  local name mount="mount -t nfs4 -o $NFS_OPTIONS login:/ /shared"
  umask 022
  [[ $(uname -m) == x86_64 ]] || die "the separate hosts need an x86-64 machine"
  id "$TEST_USER" >/dev/null 2>&1 || die "the separate hosts need the test cluster's user; run .ci/cluster up"
  install_packages qemu-system-x86 iproute2 e2fsprogs
  mkdir -p "$HOSTS_DIR"
  hosts_down
  if ! cmp --silent "${BASH_SOURCE[0]}" "$HOSTS_DIR/built-by"; then
    in_background hosts-disk build_guest_disk
    join_step hosts-disk
    cp "${BASH_SOURCE[0]}" "$HOSTS_DIR/built-by"
  fi
  ip netns add $HOSTS_NETWORK
  ip -netns $HOSTS_NETWORK link add switch up type bridge
  ip -netns $HOSTS_NETWORK address add $HOSTS_SUBNET.1/24 dev switch
  for name in "${HOSTS[@]}"; do boot_host "$name"; done
  for name in "${HOSTS[@]}"; do await_host "$name" systemctl is-active munge; done
  on_host login "systemctl start nfs-server && slurmctld && setcap cap_sys_admin,cap_sys_chroot=ep /usr/local/bin/enter-view &&
    mkdir /run/views && mount --bind --make-private /run/views /run/views && touch /run/views/nfs &&
    unshare --mount=/run/views/nfs $mount"
  for name in n1 n2; do # an open file is not written back for an hour either
    on_host "$name" "$mount && sysctl -q vm.dirty_expire_centisecs=360000 &&
      echo SLURMD_OPTIONS=-N$name >/etc/default/slurmd && systemctl start slurmd"
  done
  if has_enroot; then share_enroot; fi
  await_host login 'sinfo --noheader --states=idle --format=%D | grep -x 2'
  say "the separate hosts are up after $SECONDS s"
}

# A copy of this machine's, with the test images.
share_enroot() {
  local name prefix conf
  prefix=$(PATH=$SYSTEM_PATH command -v enroot) && prefix=${prefix%/bin/enroot}
  conf=$(first_existing {/usr/local,}/etc/enroot/enroot.conf)
  for name in "${HOSTS[@]}"; do
    rsync --archive --relative --rsh="${HOSTS_SSH[*]}" "$prefix"/{bin/enroot*,lib/enroot,share/enroot} "${conf%/*}" \
      "$(address_of "$name"):/"
    # shellcheck disable=SC2016  # enroot expands this
    printf 'ENROOT_%s_PATH /tmp/enroot-$(id -u)/%s\n' RUNTIME runtime DATA data CACHE cache | on_host "$name" "cat >$conf"
  done
  rsync --rsh="${HOSTS_SSH[*]}" "$IMAGE_FILES"/{cpu,venv}.sqsh "$(address_of login):/shared"
}

hosts_down() {
  local name
  for name in "${HOSTS[@]}"; do stop_daemon "host-$name"; done
  [[ ! -e /run/netns/$HOSTS_NETWORK ]] || ip netns delete $HOSTS_NETWORK
}

# Runs pytest on login, on a copy of this checkout.
hosts_test() { # PYTEST_ARGUMENT...
  local checkout copy=$HOSTS_DIR/checkout
  checkout=$(dirname "$CI_DIR")
  is_running host-login || die "the separate hosts are not up; run .ci/cluster hosts up"
  rsync --archive --delete --chmod=a+rX --filter='protect /.venv' --filter='protect __pycache__' --exclude=/.git \
    --filter=':- .gitignore' "$checkout/" "$copy"
  make --silent --directory "$copy" .venv/.installed-test PYTHON=/usr/bin/python3 VENV=.venv
  # Compiling takes far longer there. pytest compiles the tests and its plug-ins as it collects.
  "$copy/.venv/bin/python" -m compileall -q "$copy/launcher"
  (cd "$copy" && PYTHONDONTWRITEBYTECODE='' .venv/bin/pytest -p no:cacheprovider --collect-only "$@") >/dev/null || :
  rsync --archive --relative --delete --rsh="${HOSTS_SSH[*]}" "$copy" "$(address_of login):/"
  on_host login "cd $copy && exec runuser -u $TEST_USER -- env LAUNCHER_TEST_SHARE=/shared LAUNCHER_TEST_HOSTS=/run/views/nfs \
    LAUNCHER_TEST_REQUIRE=hosts LAUNCHER_TEST_SQSH=/shared/cpu.sqsh LAUNCHER_TEST_VENV_SQSH=/shared/venv.sqsh \
    LAUNCHER_TEST_FUSE=1 \
    .venv/bin/pytest -p no:cacheprovider -p no:hypothesispytest --targets hosts $(printf '%q ' "$@")"
}
