# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The `stall` key: ending an attempt that makes no progress. The attempt loop calls sb_mind_progress.
# Whatever cannot be measured counts as progress, so that a broken tool never ends a healthy task.

sb_reset_progress() {
  sb_watched=0 sb_quiet=0 sb_has_progressed='' sb_looked_at=0 sb_last_now='' sb_log_sizes=()
}

sb_count_matches() { # FILE FROM TO; prints a number, or nothing if grep cannot do it
  tail -c "+$(($2 + 1))" -- "$1" | head -c $(($3 - $2)) | tr '\r' '\n' | grep -acP -- "$sb_stall_log"
}

# Searches from a little before the new bytes, because they may complete a line.
sb_log_has_new_match() { # FILE OLD_SIZE NEW_SIZE
  local from=$(($2 > 4096 ? $2 - 4096 : 0)) all
  all=$(sb_count_matches "$1" $from "$3")
  [[ ! $all ]] || ((all > $(sb_count_matches "$1" $from "$2")))
}

sb_logs_progressed() {
  local size file rank status=1
  while read -r size file; do
    rank=${file//[!0-9]/}
    [[ ! $rank ]] || ((size == sb_log_sizes[rank])) && continue
    if [[ ! $sb_stall_log ]] || { ((status)) && sb_log_has_new_match "$sb_attempt_dir/$file" "${sb_log_sizes[rank]:-0}" "$size"; }; then
      status=0
    fi
    sb_log_sizes[rank]=$size
  done < <(cd -- "$sb_attempt_dir" && wc -c rank-*.log)
  return $status
}

sb_file_progressed() (
  IFS=
  shopt -s nullglob globstar
  cd -- "$sb_output" && : >"$sb_attempt_dir/.looking" || exit 0
  since=$sb_attempt_dir/.looked
  [[ -e $since ]] || since=$sb_attempt_dir/started
  # shellcheck disable=SC2206  # it is a glob
  matches=(./$sb_stall_file)
  ((${#matches[@]})) && found=$(find -H "${matches[@]}" -cnewer "$since" -print -quit)
  mv -- "$sb_attempt_dir/.looking" "$sb_attempt_dir/.looked" || exit 0
  [[ $found ]]
) 2>/dev/null

sb_gpu_progressed() {
  local rank line word time load is_known
  for ((rank = 0; rank < sb_command_ranks; rank++)); do
    read -r time line <"$sb_attempt_dir/.rank-$rank.now" && [[ $time =~ ^[0-9]+$ ]] || return 0
    ((rank)) || printf -v sb_value '%(%s)T' -1
    ((sb_value - time < 120)) || return 0 # its watcher has died
    is_known=
    for word in ${line%|*}; do
      [[ $word =~ ^[0-9]+:([0-9]+): ]] && is_known=1 load=$((10#${BASH_REMATCH[1]})) && ((load > sb_stall_gpu)) && return
    done
    [[ $is_known ]] || return 0
  done
  return 1
} 2>/dev/null

sb_any_progress() {
  local status=1
  if [[ $sb_stall_log || ! $sb_stall_file$sb_stall_gpu ]] && sb_logs_progressed; then status=0; fi
  if [[ $sb_stall_file ]] && sb_file_progressed; then status=0; fi
  if [[ $sb_stall_gpu ]] && sb_gpu_progressed; then status=0; fi
  return $status
}

sb_save_stacks_of_ranks() {
  mkdir -- "$sb_attempt_dir/stacks-stall" && echo stall >"$sb_attempt_dir/.request" || return
  for _ in {1..75}; do
    sb_count_files "$sb_attempt_dir" 'rank-*.exit' && set -- "$sb_count"
    sb_count_files "$sb_attempt_dir/stacks-stall" '*'
    (($1 + sb_count < sb_command_ranks)) && [[ ! $sb_scheduler_is_stopping ]] && ! sb_is_cancelled || return 0
    sleep 0.2
  done
}

sb_has_stalled() {
  [[ $sb_has_progressed ]] || { ((sb_quiet >= sb_stall_first)) && return; return 1; }
  # Any program prints something as it starts, so plain output does not end the warm-up.
  ((sb_quiet >= sb_stall_after)) && { [[ $sb_stall_log$sb_stall_file$sb_stall_gpu ]] || ((sb_watched >= sb_stall_first)); }
}

sb_mind_progress() {
  local passed
  # The clock starts with the command, after the install and the wait for services.
  [[ $sb_last_now ]] || { sb_count_files "$sb_attempt_dir" 'rank-0.wher[e]' && ((sb_count)); } || return 0
  passed=$((sb_now - ${sb_last_now:-$sb_now})) sb_last_now=$sb_now
  ((passed < 3)) || passed=1 # the job was suspended, or the machine slept
  sb_watched=$((sb_watched + passed)) sb_quiet=$((sb_quiet + passed))
  ((sb_watched > sb_looked_at + (sb_stall_after < 300 ? sb_stall_after / 10 : 30))) || return 0
  sb_looked_at=$sb_watched
  if sb_any_progress; then
    sb_quiet=0 sb_has_progressed=1
  elif sb_has_stalled && ! sb_command_has_ended; then
    sb_save_stacks_of_ranks
    sb_command_has_ended || sb_claim_failure stall "stalled: no progress for $sb_quiet s" phase=command
  fi
}
