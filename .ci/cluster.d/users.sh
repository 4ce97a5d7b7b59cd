# shellcheck shell=bash
# The two unprivileged users. Their homes are on the shared file system, as on a real cluster.

home_of() { echo "$SHARE/home/$1"; }

create_user() { # NAME SHELL
  local home
  home=$(home_of "$1")
  # '*' allows no password and yet, unlike the default '!', does not lock the account for sshd.
  id "$1" >/dev/null 2>&1 || useradd --user-group --password '*' --shell "$2" --home-dir "$home" "$1"
  [[ $(getent passwd "$1" | cut -d: -f6) == "$home" ]] || usermod --home "$home" "$1"
  install -d -m 755 "$SHARE/home"
  install -d -m 755 -o "$1" -g "$1" "$home"
}

write_home_file() { install -m 644 -o "$1" -g "$1" /dev/stdin "$(home_of "$1")/$2"; }

create_users() {
  create_user "$TEST_USER" /bin/bash
  usermod --append --groups docker "$TEST_USER"
  # /etc/profile resets PATH in a login shell.
  write_home_file "$TEST_USER" .profile <<<"export PATH=$USER_PATH SLURM_CONF=$SLURM_CONF"

  create_user "$TCSH_USER" /usr/bin/tcsh
  # tcsh reads .cshrc for `ssh host command` too, so the banner precedes every command's output.
  write_home_file "$TCSH_USER" .cshrc <<CSHRC
setenv PATH $USER_PATH
setenv SLURM_CONF $SLURM_CONF
echo "*** Welcome to the test cluster. Maintenance is on day 12 of each month. ***"
CSHRC
}
