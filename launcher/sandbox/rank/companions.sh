# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The helper processes of a rank: the watcher samples usage and saves stacks, and the understudy serves `launcher exec`.

source "$sb_lib/watch/spool.sh"

sb_become_watcher() {
  sb_select_gpus
  SANDBOX_PROCESS_MARK=${sb_mark}watcher BASH_ENV='' LC_ALL=C exec "$BASH" "$sb_lib/watch/watcher.sh" "$sb_attempt_dir" \
    "$sb_step_dir" "$sb_node_dir" "$sb_rank" "$sb_local_rank" "$sb_worker" "$sb_logger" "$sb_mark" "$sb_gpus" \
    "$sb_node" "$sb_ranks_per_node"
}

# The understudy idles with the command's environment, which `launcher exec` copies from /proc. The command's own
# is unreliable, because programs that set their title (vLLM, Ray) overwrite it. A file would put secrets on disk.
sb_become_understudy() {
  local sb_cat
  sb_cat=$(command -v cat)
  sb_publish_record "$sb_step_dir/rank-$sb_rank.where" "host=$sb_node_name" "slurm_node=$SLURMD_NODENAME" "node=$sb_node" \
    "job_node=$((sb_first_node + sb_node))" "local_rank=$sb_local_rank" "pid=$BASHPID" \
    "mark=${sb_mark}understudy" "bash=$BASH" "lib=$sb_lib" "in_container=$sb_in_container"
  sb_export_sandbox_environment
  cd -- "$sb_code" || exit
  sb_export_command_environment
  umask "$sb_umask"
  SANDBOX_PROCESS_MARK=${sb_mark}understudy exec "$sb_cat"
}

sb_start_companion() { # FUNCTION; it reads a pipe that closes when this process ends
  sb_find_free_fd
  eval "exec $sb_fd> >($1)"
}

# Runs in the janitor. It starts the watcher and the understudy after a second, so that short tasks do not pay for them.
# Succeeds once entry.sh has finished normally.
sb_watch_until_finished() {
  local has_watcher=
  until read -r -t 1; do
    (($? > 128)) || return 1
    [[ $REPLY ]] && return # the read timed out in the middle of the line "finished"
    kill -0 "$sb_worker" || continue # the rank is about to end
    [[ $has_watcher ]] || { sb_start_companion sb_become_watcher && has_watcher=1; }
    [[ -e $sb_node_dir/begun-$sb_local_rank ]] || continue
    sb_start_companion sb_become_understudy
    read -r
    return
  done
}

# Appends the newest summary to the history, because the watcher has not done so yet.
sb_keep_last_sample() {
  local line
  read -r line <"$sb_node_dir/now-$sb_local_rank" || return 0
  sb_send_spools 0
  sb_send_spools 1
  sb_ranks_per_node=1 sb_add_line samples "${line#*|}"
}

sb_read_cpu_ticks() { # of the children that have ended; sets sb_cpu_ticks
  local fields
  read -r -a fields </proc/$$/stat && sb_cpu_ticks=$((fields[15] + fields[16]))
}

# For the whole node, so 0 proves that none hit this rank. Linux before 4.13 has no such counter.
sb_count_oom_kills() { # [SINCE]; sets sb_oom_kills, to nothing if it is unknown
  local counters
  sb_oom_kills=
  [[ $sb_in_container ]] || return 0 # only a container in a hold needs the count
  { read -r -d '' counters </proc/vmstat; } 2>/dev/null
  [[ $counters =~ [[:space:]]oom_kill\ ([0-9]+) ]] && sb_oom_kills=$((BASH_REMATCH[1] - ${1:-0}))
}
