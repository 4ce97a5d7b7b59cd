# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared between these files
# Finding, signalling and waiting for processes.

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

# Not `wait`: bash now and then loses a process substitution that ends quickly, and waits for ever.
sb_await_orphan() {
  while kill -0 "$sb_orphan_parent" 2>/dev/null; do sleep 0.001; done
}

# If this process is killed, an orphan that outlives it does the clearing up.
sb_start_janitor() { # runs the script's own sb_janitor; sets sb_janitor_fd
  sb_start_orphan sb_janitor
  sb_janitor_fd=$sb_fd
}

# It may have been killed, which must not end this process too.
sb_tell_orphan() { # DESCRIPTOR LINE
  trap '' PIPE
  { echo "$2" >&"$1"; } 2>/dev/null
  trap - PIPE
}

# Returns when a child ends, a signal arrives, or a moment has passed.
sb_await_event() {
  if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 403)); then
    sleep 0.1
    return 0
  fi
  kill -0 "$sb_tick" 2>/dev/null || {
    sleep 0.5 >/dev/null 2>&1 &
    sb_tick=$!
  }
  wait -n 2>/dev/null
  return 0
}

# KILL, because a child that is still a copy of this shell would run its trap for TERM.
sb_discard() { # PID
  [[ $1 ]] && disown "$1" 2>/dev/null && kill -KILL "$1" 2>/dev/null
  return 0
}

# Sets sb_status, for a child that is gone. If a trapped signal comes just as `wait` reaps a child,
# bash loses it: it still lists it as running, and would wait for it for ever. That is never a success.
sb_collect() { # PID
  if [[ $'\n'$(jobs -pr)$'\n' == *$'\n'"$1"$'\n'* ]]; then
    sb_status=143
    return
  fi
  wait "$1" 2>/dev/null
  sb_status=$?
  # Above 128, it may be a signal to this shell that cut `wait` short. The child's own comes again.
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

# In a rank's first two seconds, process ids have not wrapped around, so only higher ones can be its own.
sb_grep_environments() { # TEXT [GREP_OPTION]
  local folder files=() lowest=0
  ((SECONDS < 2 && BASHPID > $$)) && lowest=$$
  for folder in /proc/[0-9]*; do ((${folder#/proc/} > lowest)) && files+=("$folder/environ"); done 2>/dev/null
  LC_ALL=C exec grep "-lsF$2" -- "$1" /dev/null "${files[@]}"
}

# The mark in their environment finds even the children that left the process group.
# The rank's watcher and the commands of `launcher exec` have longer marks, which `zx` leaves out.
sb_find_rank_processes() { # [zx]; sets sb_pids
  local file
  sb_pids=()
  while IFS= read -r file; do
    sb_pids+=("${file//[!0-9]/}")
  done < <(sb_grep_environments "SANDBOX_PROCESS_MARK=$sb_mark" "$1")
}

# The same, more slowly, with /proc as the working directory and no file of the sandbox's.
sb_find_rank_processes_unaided() { # sets sb_pids
  local file variable
  sb_pids=()
  for file in [0-9]*/environ; do
    [[ -r $file ]] || continue
    while IFS= read -r -d '' variable; do
      [[ $variable == "SANDBOX_PROCESS_MARK=$sb_mark"* ]] && sb_pids+=("${file%/*}")
    done <"$file"
  done
}

sb_kill_rank_processes() { # [FINDER]
  [[ $sb_worker ]] && kill -KILL -- "-$sb_worker"
  for _ in 1 2 3 4 5; do # again, for what was forked meanwhile
    "${1:-sb_find_rank_processes}"
    ((${#sb_pids[@]})) || break
    kill -KILL "${sb_pids[@]}"
  done
  return 0
}

sb_catches_signal() { # PID NUMBER
  local key mask
  while read -r key mask; do
    [[ $key == SigCgt: ]] && return $((!(0x$mask >> ($2 - 1) & 1)))
  done 2>/dev/null <"/proc/$1/status"
  return 1
}

# A shell with an EXIT trap seems to catch every signal.
sb_find_listeners() { # SIGNAL; sets sb_listeners and sb_doubtful
  local pid number unhandled_by_choice
  sb_listeners=() sb_doubtful=()
  number=$(kill -l "$1") unhandled_by_choice=$(kill -l VTALRM)
  sb_find_rank_processes zx
  for pid in "${sb_pids[@]}"; do
    sb_catches_signal "$pid" "$number" || continue
    if sb_catches_signal "$pid" "$unhandled_by_choice"; then sb_doubtful+=("$pid"); else sb_listeners+=("$pid"); fi
  done
}

# The warning kills a process that has no handler for it, so it is kept until one has.
sb_warn_rank_processes() { # SIGNAL; in the background, where it ends with the worker
  if [[ ! -d /proc/self ]]; then
    kill -s "$1" -- "-$sb_worker"
    return
  fi
  sb_find_listeners "$1"
  ((${#sb_listeners[@]})) || sb_listeners=("${sb_doubtful[@]}")
  ((${#sb_listeners[@]})) || echo "launcher: warning: the time limit is near, but no process of this rank handles SIG$1 yet" >&2
  exec >/dev/null 2>&1
  until ((${#sb_listeners[@]})); do
    sleep 0.5 && kill -0 "$sb_worker" || return
    sb_find_listeners "$1"
  done
  kill -s "$1" "${sb_listeners[@]}"
}
