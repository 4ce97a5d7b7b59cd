# shellcheck shell=bash disable=SC2034  # the other files use these
# Names, places and ports.

CLUSTER=$(realpath -m "${LAUNCHER_CLUSTER_DIR:-/var/tmp/launcher-cluster}")
ACCOUNTING=${LAUNCHER_CLUSTER_ACCOUNTING:-1}
MAX_ARRAY_SIZE=${LAUNCHER_CLUSTER_MAX_ARRAY_SIZE:-101}

TEST_USER=launcher-test
TCSH_USER=launcher-tcsh
NODES=(n1 n2 n3 n4)
DAEMONS=(dockerd registry sshd munged mariadbd slurmdbd slurmctld "${NODES[@]}")

SHARE=$CLUSTER/share
MEMORY=$CLUSTER/memory # a tmpfs: on some disks, deleting one unpacked image takes seconds
NODE_TMP=$MEMORY/node-tmp
NODE_DISKS=$MEMORY/node-disks
NODE_DISK=$MEMORY/local # one path, with a different folder behind it on each node
MUNGE_SOCKET=$CLUSTER/run/munge.sock
SSH_KEY=$CLUSTER/etc/user_key
SLURM_CONF_NO_ACCOUNTING=$CLUSTER/etc/slurm-no-accounting.conf
SLURMSTEPD=/usr/sbin/slurmstepd
GPU_DEVICES=("1 3" "1 3") # major and minor number: null devices
STRICT=$CLUSTER/strict
STRICT_NODE_TMP=$MEMORY/strict-node-tmp

BASE_IMAGE=launcher-test/base:bookworm
CPU_IMAGE=launcher-test/cpu:latest
VENV_IMAGE=launcher-test/venv:latest
IMAGE_FILES=$SHARE/images

# Below the range from which the kernel hands out client ports.
SLURMCTLD_PORT=27100 # node nN listens on this plus N
SLURMDBD_PORT=27110
MARIADB_PORT=27111
SSH_PORT=27122
REGISTRY=127.0.0.1:27150

SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
USER_PATH=$CLUSTER/bin:/usr/local/bin:/usr/bin:/bin

export SLURM_CONF=$CLUSTER/etc/slurm.conf
export DOCKER_HOST=unix://$CLUSTER/run/docker.sock
