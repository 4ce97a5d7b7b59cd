# shellcheck shell=bash
# The login node: sshd, with one key for both users.

start_sshd() {
  mkdir -p /run/sshd
  start_daemon sshd "${WITH_ENROOT_CONF[@]}" /usr/sbin/sshd -D -e -f "$CLUSTER/etc/sshd_config"
  wait_until sshd port_is_open "$SSH_PORT"
}

ssh_up() {
  local key
  for key in "$CLUSTER/etc/host_key" "$SSH_KEY"; do
    [[ -s $key.pub ]] && continue
    rm -f "$key"
    ssh-keygen -q -t ed25519 -N '' -C launcher-test -f "$key"
  done
  chown "$TEST_USER" "$SSH_KEY"
  cat >"$CLUSTER/etc/sshd_config" <<CONF
ListenAddress 127.0.0.1:$SSH_PORT
PidFile none
HostKey $CLUSTER/etc/host_key
AllowUsers $TEST_USER $TCSH_USER
AuthenticationMethods publickey
AuthorizedKeysFile $SSH_KEY.pub
# The key's folder may be below a world-writable one.
StrictModes no
MaxStartups 100
SetEnv PATH=$USER_PATH SLURM_CONF=$SLURM_CONF DOCKER_HOST=$DOCKER_HOST
Subsystem sftp internal-sftp
CONF
  start_sshd
}

ssh_down() {
  local listener connection
  # Open connections, such as multiplexed ones, outlive the listener.
  if listener=$(daemon_pid sshd); then
    for connection in $(pgrep --parent "$listener"); do
      pkill --parent "$connection" || true
    done
  fi
  stop_daemon sshd
}
