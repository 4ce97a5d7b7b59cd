# shellcheck shell=bash
# Waiting for room in a shared allocation, where srun does not. Slurm 24.11 refuses a step, instead of making it wait, if
# too few of a node's CPUs are free and its memory or GPUs are in use too.

sb_futile_tries=0

sb_was_refused_room() { # LOG
  [[ $(tail -n 1 -- "$1") =~ Unable\ to\ create\ step.*(Memory\ required|generic\ resource) ]]
}

sb_has_room() { # SRUN_OPTION...
  srun --immediate --job-name=launcher-probe --mpi=none --chdir=/ "$@" true </dev/null &>/dev/null
}

# The launcher's own steps, such as launcher-runner, reserve nothing.
sb_may_have_neighbours() {
  local steps
  steps=$(squeue --noheader --steps "--jobs=$SLURM_JOB_ID" '--format=%i %j' 2>&1) || { [[ $steps != *'Invalid job id'* ]]; return; }
  grep -vE '^[^ ]+ launcher-(runner$|probe$|image(\.|$))' <<<"$steps" | grep -qE '^[^ ]+\.[0-9]+ '
}

# Succeeds once there is room. Fails if PAUSE does, or after several tries while no other step could be the cause.
sb_await_room() { # PAUSE SRUN_OPTION...
  while ((++sb_futile_tries <= 4)); do
    sb_has_room "${@:2}" && return
    sb_may_have_neighbours && sb_futile_tries=0
    "$1" 2 || return
  done
  return 1
}

# If waiting cannot help, the shell's own srun reports why.
sb_await_room_for_shell() { # ALLOCATION SRUN_OPTION...
  sb_has_room "${@:2}" && return
  trap 'exit 130' INT
  echo "launcher: waiting for room in $1" >&2
  sb_await_room sleep "${@:2}"
}
