# shellcheck shell=bash
# What clients and tests are told about the cluster.

cluster_variables() {
  cat <<VARIABLES
SLURM_CONF=$SLURM_CONF
DOCKER_HOST=$DOCKER_HOST
ENROOT_ALLOW_HTTP=y
APPTAINER_TMPDIR=$NODE_DISK
LAUNCHER_TEST_SHARE=$SHARE
LAUNCHER_TEST_NODE_TMP=$NODE_TMP
LAUNCHER_TEST_BASE_IMAGE=$BASE_IMAGE
LAUNCHER_TEST_IMAGE=$CPU_IMAGE
LAUNCHER_TEST_SQSH=$IMAGE_FILES/cpu.sqsh
LAUNCHER_TEST_VENV_IMAGE=$VENV_IMAGE
LAUNCHER_TEST_VENV_SQSH=$IMAGE_FILES/venv.sqsh
LAUNCHER_TEST_PODMAN=1
LAUNCHER_TEST_REGISTRY=$REGISTRY
LAUNCHER_TEST_SSH_PORT=$SSH_PORT
LAUNCHER_TEST_SSH_KEY=$SSH_KEY
LAUNCHER_TEST_SSH_TCSH_USER=$TCSH_USER
LAUNCHER_TEST_SLURM_CONF_NO_ACCOUNTING=$SLURM_CONF_NO_ACCOUNTING
VARIABLES
  lookalike_variables
  if has_apptainer; then
    echo "LAUNCHER_TEST_SIF=$IMAGE_FILES/cpu.sif"
    echo "LAUNCHER_TEST_VENV_SIF=$IMAGE_FILES/venv.sif"
  fi
  if has_fuse; then echo LAUNCHER_TEST_FUSE=1; fi
  if pyxis_is_plugged_in; then echo LAUNCHER_TEST_PYXIS=1; fi
  if CLUSTER=$STRICT is_running slurmctld; then
    echo "LAUNCHER_TEST_STRICT=$STRICT"
    echo "LAUNCHER_TEST_STRICT_NODE_TMP=$STRICT_NODE_TMP"
    if CLUSTER=$STRICT pyxis_is_plugged_in; then echo LAUNCHER_TEST_STRICT_PYXIS=1; fi
  fi
}

print_exports() {
  local name value
  cluster_variables | while IFS='=' read -r name value; do printf 'export %s=%q\n' "$name" "$value"; done
  printf "export PATH=%q:\"\$PATH\"\n" "$CLUSTER/bin"
}

exec_as_test_user() { # CMD...
  local name dropped=() variables
  id "$TEST_USER" >/dev/null 2>&1 || die "there is no user $TEST_USER; run .ci/cluster up"
  # The rest passes through (pip's settings, PYTEST_ARGS), but not what leads into root's own files.
  for name in $(compgen -e); do
    if [[ $name =~ ^(PYENV_|XDG_|SUDO_|VIRTUAL_ENV$|TMPDIR$) || ${!name} =~ (^|:)/root(/|:|$) ]]; then
      dropped+=(--unset "$name")
    fi
  done
  mapfile -t variables < <(cluster_variables)
  exec "${WITH_ENROOT_CONF[@]}" "${WITH_FUSE[@]}" setpriv --reuid "$TEST_USER" --regid "$TEST_USER" --init-groups \
    env "${dropped[@]}" "${variables[@]}" PATH="$USER_PATH" SHELL=/bin/bash \
    HOME="$(home_of "$TEST_USER")" USER="$TEST_USER" LOGNAME="$TEST_USER" "$@"
}
