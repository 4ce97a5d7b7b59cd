# shellcheck shell=bash
# Runs before every command that is sent over ssh.

# The arguments are shell patterns, separated by spaces. See environment.py.
sb_set_up_login() { # VARIABLES_TO_DROP EXCEPTIONS
  local name pattern patterns
  read -ra patterns <<<"$1"
  for name in $(compgen -e); do
    [[ " $2 " == *" $name "* ]] && continue
    for pattern in "${patterns[@]}"; do
      # shellcheck disable=SC2053,SC2163  # it is meant as a pattern, and as the variable's name
      [[ $name == $pattern ]] && export -n "$name"
    done
  done
}

# Many clusters put Slurm on PATH in a login profile, which ssh does not read for a command.
# shellcheck source=/dev/null
hash sbatch 2>/dev/null || {
  source /etc/profile
  source ~/.bash_profile
} >/dev/null 2>&1
