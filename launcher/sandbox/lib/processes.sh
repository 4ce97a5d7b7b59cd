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

# Polls, because `wait` sometimes misses a process substitution that ends quickly, and then blocks forever.
sb_await_orphan() {
  while kill -0 "$sb_orphan_parent" 2>/dev/null; do sleep 0.001; done
}

# Starts the janitor: a detached process that cleans up if this process is killed.
sb_start_janitor() { # runs the script's own sb_janitor; sets sb_janitor_fd
  sb_start_orphan sb_janitor
  sb_janitor_fd=$sb_fd
}

# Ignores SIGPIPE, so that this process survives if the orphan was killed.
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

# Sets sb_status to the exit code of a child that has exited. If a trapped signal arrives just as `wait` reaps a child,
# bash loses the exit code, lists the child as running, and would wait forever. That case is reported as 143.
sb_collect() { # PID
  if [[ $'\n'$(jobs -pr)$'\n' == *$'\n'"$1"$'\n'* ]]; then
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

# Prints the /proc/PID/environ files that contain TEXT. In a rank's first two seconds, process ids have not wrapped
# around, so only ids above its own are searched.
sb_grep_environments() { # TEXT [GREP_OPTION]
  local folder files=() lowest=0
  ((SECONDS < 2 && BASHPID > $$)) && lowest=$$
  for folder in /proc/[0-9]*; do ((${folder#/proc/} > lowest)) && files+=("$folder/environ"); done 2>/dev/null
  LC_ALL=C exec grep "-lsF$2" -- "$1" /dev/null "${files[@]}"
}

# Finds the rank's processes by SANDBOX_PROCESS_MARK, including children that left the process group. With `zx` the mark
# must match exactly, which leaves out the watcher and the commands of `launcher exec`.
sb_find_rank_processes() { # [zx]; sets sb_pids
  local file
  sb_pids=()
  while IFS= read -r file; do
    sb_pids+=("${file//[!0-9]/}")
  done < <(sb_grep_environments "SANDBOX_PROCESS_MARK=$sb_mark" "$1")
}

# A slower version that uses only builtins, for when the sandbox's files are gone. The working directory must be /proc.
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

# Finds the processes that handle SIGNAL. A shell with an EXIT trap appears to handle every signal, even VTALRM, so such
# processes are only "doubtful".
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

# The time-limit warning would kill a process with no handler for it, so delay it until some process installs one.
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
