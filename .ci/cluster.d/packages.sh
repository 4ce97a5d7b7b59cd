# shellcheck shell=bash
# Debian packages.

# shellcheck disable=SC2034  # used by .ci/cluster
CLUSTER_PACKAGES=(
  docker.io docker-registry squashfs-tools squashfuse
  podman catatonit uidmap
  slurmctld slurmd slurmdbd slurm-client slurm-wlm-mysql-plugin munge mariadb-server
  libpmix-dev # Slurm opens libpmix.so, a name that only this package has
  openssh-server openssh-client rsync tcsh
  patchelf procps python3 python3-pip python3-venv
)

install_packages() {
  local installed
  installed=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed || true)
  ((installed == $#)) && return
  echo "installing $*" >&2
  (
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    # A killed run may have left packages half configured.
    [[ -z $(ls -A /var/lib/dpkg/updates) ]] || dpkg --configure --pending
    apt-get update -qq
    apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 \
      -o Dpkg::Options::=--force-unsafe-io "$@"
  ) </dev/null >/dev/null
}
