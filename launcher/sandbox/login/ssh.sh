# shellcheck shell=bash
# Runs before every command that is sent over ssh.

# The arguments are shell patterns, separated by |. See environment.py.
sb_set_up_login() { # VARIABLES_TO_DROP EXCEPTIONS
  local name
  for name in $(compgen -e); do
    [[ $name == @($1) && $name != @($2) ]] && export -n "${name?}"
  done
}

# Many clusters put Slurm on PATH in a login profile, which ssh does not read for a command.
# shellcheck source=/dev/null
hash sbatch 2>/dev/null || {
  source /etc/profile
  source ~/.bash_profile
} >/dev/null 2>&1
