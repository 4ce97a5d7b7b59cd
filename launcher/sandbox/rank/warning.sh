# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Passing the time-limit warning to the processes of a rank that handle it.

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

# From here on, an exit means "checkpoint saved" and not "done". The record comes first, or the exit would be the cause.
sb_hand_warning() { # SIGNAL PID...
  local reason
  sb_read_field "$sb_attempt_dir/warned" reason
  reason=${sb_value:-time limit}
  sb_read_field "$sb_attempt_dir/warned" phase
  sb_claim_failure time "$reason" "phase=${sb_value:-command}"
  sb_frozen=()
  [[ ! -d /proc/self ]] || sb_tell_shells_above "${@:2}"
  kill -s "$1" -- "${@:2}"
  ((${#sb_frozen[@]})) || return 0
  sb_await_listeners
  kill -s PIPE "${sb_frozen[@]}" # a shell does not report that signal
  kill -s CONT "${sb_frozen[@]}"
}

# A bash with no trap for PWR, such as a piped loop, is frozen instead, and ends once the programs have. Not if
# a listener is above it, which may wait for it, or by exiting have the kernel hang up on the whole group.
sb_tell_shells_above() { # LISTENER...; sets sb_frozen
  local pid line number shells=() programs=() is_nested='' below
  number=$(kill -l PWR)
  for pid; do
    below=
    while [[ $pid != "$sb_worker" ]] && read -r line <"/proc/$pid/stat"; do
      read -r _ pid _ <<<"${line##*) }"
      ((pid > 1 && pid != $$)) || break
      [[ " $* " != *" $pid "* || ! $below ]] || is_nested=1
      [[ /proc/$pid/exe -ef /proc/$$/exe ]] || continue
      if sb_catches_signal "$pid" "$number"; then
        shells[pid]=$pid
      elif [[ " $* " != *" $pid "* ]]; then
        sb_frozen[pid]=$pid below=1
      fi
    done
  done
  for pid; do [[ ${shells[pid]} ]] || programs+=("$pid"); done
  [[ ! $is_nested ]] || sb_frozen=()
  printf '%s\n' "${programs[@]}" >"$sb_node_dir/listeners-$sb_local_rank" || return
  ((${#sb_frozen[@]} == 0)) || kill -s STOP "${sb_frozen[@]}"
  ((${#shells[@]} == 0)) || kill -s PWR "${shells[@]}"
  for pid in "${shells[@]}"; do # bash can lose a trap if a second signal comes while it is leaving `wait`
    for _ in {1..20}; do
      [[ " $* " != *" $pid "* || -e $sb_node_dir/ending-$pid ]] && break
      sleep 0.05
    done
  done
} 2>/dev/null

# A script may end first, as when its `wait` is cut short, and what it leaves running is then killed.
sb_await_listeners() {
  local pid line
  while read -r pid; do
    while [[ ! $sb_stopped ]] && read -r line <"/proc/$pid/stat" && [[ $pid && ${line##*) } != Z* ]]; do sleep 0.1; done
  done <"$sb_node_dir/listeners-$sb_local_rank"
}

# A script's next command would build on half-done work. So its shell gets PWR just before the warning is handed over,
# and exits once the programs that were warned have. Bash runs a trap only after the command in the foreground.
sb_end_script_at_warning() {
  # shellcheck disable=SC2016  # expanded by the script's shell
  local action='code=$?; : >%q$$; while read -r pid; do while kill -0 "$pid"; do sleep 0.1; done; done 2>/dev/null <%q; exit $code'
  [[ -d /proc/self ]] || return 0
  # shellcheck disable=SC2059
  printf -v action "$action" "$sb_node_dir/ending-" "$sb_node_dir/listeners-$sb_local_rank"
  printf -v action 'trap %q PWR' "$action"
  sb_run_as_bash_starts "$action"
}

# The time-limit warning would kill a process with no handler for it, so delay it until some process installs one.
sb_warn_rank_processes() { # SIGNAL; in the background, where it ends with the worker
  if [[ ! -d /proc/self ]]; then
    sb_hand_warning "$1" "-$sb_worker"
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
  sb_hand_warning "$1" "${sb_listeners[@]}"
}
