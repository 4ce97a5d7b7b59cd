# shellcheck shell=bash disable=SC2154  # ssh.py sets the two patterns
# Runs before every command that is sent over ssh.

# Many clusters put Slurm on PATH in a login profile, which ssh does not read for a command.
# shellcheck source=/dev/null
hash sbatch 2>/dev/null || {
  source /etc/profile
  source ~/.bash_profile
} >/dev/null 2>&1 </dev/null

# See environment.py.
for sb_name in $(compgen -e); do
  [[ $sb_name == @($sb_dropped) && $sb_name != @($sb_kept) ]] && export -n "${sb_name?}"
done
