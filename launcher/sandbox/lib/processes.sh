# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared between these files
# Starting helper processes, and waiting for children.

# Low numbers may be taken: PMI hands each rank an open descriptor.
sb_find_free_fd() { # sets sb_fd
  sb_fd=60
  while [[ -e /dev/fd/$sb_fd ]]; do sb_fd=$((sb_fd + 1)); done
}

# Runs FUNCTION outside this process's tree and group, reading what is written to descriptor sb_fd.
sb_start_orphan() { # FUNCTION; sets sb_fd
  sb_find_free_fd
  eval "exec $sb_fd> >(set -m; exec >/dev/null 2>&1; $1 <&0 &)"
  sb_orphan_parent=$!
}

# Polls, because `wait` sometimes misses a process substitution that ends quickly, and then blocks forever.
sb_await_orphan() {
  while kill -0 "$sb_orphan_parent" 2>/dev/null; do sleep 0.001; done
}

# Ignores SIGPIPE, so that this process survives if the orphan was killed.
sb_tell_orphan() { # DESCRIPTOR LINE
  trap '' PIPE
  { echo "$2" >&"$1"; } 2>/dev/null
  trap - PIPE
}

# KILL, because a child that is still a copy of this shell would run its trap for TERM.
sb_discard() { # PID
  [[ $1 ]] && disown "$1" 2>/dev/null && kill -KILL "$1" 2>/dev/null
  return 0
}

# Sets sb_status to the exit code of a child that has exited. If a trapped signal arrives just as `wait` reaps a child,
# bash loses the exit code, lists the child as running, and would wait forever. That case is reported as 143.
# Checking for it starts a process, so a caller that has had no signal passes `undisturbed`.
sb_collect() { # PID [undisturbed]
  # shellcheck disable=SC2006  # bash 5.2 exits with a syntax error if a trap runs while it expands $(...)
  if [[ ! $2 && $'\n'`jobs -pr`$'\n' == *$'\n'"$1"$'\n'* ]]; then
    sb_status=143
    return
  fi
  wait "$1" 2>/dev/null
  sb_status=$?
  # A status above 128 may only mean that a signal interrupted `wait`. Waiting again gives the child's own status.
  for _ in 1 2 3 4 5; do
    ((sb_status > 128)) || break
    wait "$1" 2>/dev/null
    set -- "$1" $?
    (($2 == 127)) || sb_status=$2
  done
}

# Sets sb_status. Every trap that may come meanwhile has to set sb_interrupted.
sb_wait_through_signals() { # PID
  while kill -0 "$1" 2>/dev/null; do
    sb_interrupted=
    wait "$1" 2>/dev/null
    sb_status=$?
    [[ $sb_interrupted ]] || ((sb_status > 128)) || return 0
  done
  sb_collect "$1"
}
