# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Finding and killing all processes of a rank, which carry its mark in their environment.

# Prints the /proc/PID/environ files that contain TEXT. In a rank's first two seconds, process ids have not wrapped
# around, so the few ids after its own can stand in for a listing of /proc. They include the ids of threads, which would
# repeat a signal, so this is only for KILL.
sb_grep_environments() { # TEXT [GREP_OPTION]
  local files
  if [[ ! $2 ]] && ((SECONDS < 2 && BASHPID > $$ && BASHPID - $$ < 1000)); then
    eval "files=(/proc/{$$..$BASHPID}/environ)"
  else
    files=(/proc/[0-9]*/environ)
  fi 2>/dev/null
  # grep's own command line always matches, so that last line shows that the search got to its end.
  LC_ALL=C exec grep "-lsF$2" -- "$1" "${files[@]}" /proc/self/cmdline
}

# Finds the rank's processes by SANDBOX_PROCESS_MARK, including children that left the process group. With `zx` the mark
# must match exactly, which leaves out the watcher and the commands of `launcher exec`.
# Fails if the search was cut short, which happens when Slurm signals every process of the step.
sb_find_rank_processes() { # [zx]; sets sb_pids
  local file
  sb_pids=()
  while IFS= read -r file; do
    [[ $file == /proc/self/cmdline ]] && return 0
    sb_pids+=("${file//[!0-9]/}")
  done < <(sb_grep_environments "SANDBOX_PROCESS_MARK=$sb_mark" "$1")
  return 1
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
  return 0
}

# Searches until two searches in a row find nothing, because a process has no environment while it is inside exec.
sb_kill_rank_processes() { # [FINDER]
  local empty_searches=0
  [[ $sb_worker ]] && kill -KILL -- "-$sb_worker"
  for _ in 1 2 3 4 5 6 7 8; do # again, for what was forked meanwhile
    if "${1:-sb_find_rank_processes}" && ((${#sb_pids[@]} == 0)); then
      ((++empty_searches < 2)) || break
    else
      empty_searches=0
      kill -KILL "${sb_pids[@]}"
    fi
  done
  return 0
}
