# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Decides whether another attempt follows a failed one.

sb_most_restarts=3

# Sets sb_next to what follows this attempt's failure: continue, retry, requeue, restart or nothing.
sb_plan_next() {
  local number retries=$sb_retries continuations=$sb_continuations site_fault
  sb_next='' sb_restarts=0
  [[ -e $sb_attempt_dir/disk-full ]] && return
  for ((number = 1; number <= sb_attempt; number++)); do
    sb_read_field "$sb_records/$sb_shard/$number/started" submission
    [[ $sb_value == "$sb_submission" ]] || continue
    site_fault=$sb_site_fault
    ((number == sb_attempt)) || { sb_read_field "$sb_records/$sb_shard/$number/result" site_fault; site_fault=$sb_value; }
    sb_read_field "$sb_records/$sb_shard/$number/failure" cause
    if [[ $sb_value == cancel ]]; then
      sb_next=
    elif [[ $site_fault ]]; then
      if ((++sb_restarts <= sb_most_restarts)); then sb_next=restart; else sb_next=; fi
    elif [[ ${sb_value:-interrupted} == interrupted && $sb_requeue ]]; then
      sb_next=requeue
    elif [[ $sb_value == time ]] && ((continuations-- > 0)); then
      sb_next='continue'
    elif ((retries-- > 0)); then
      sb_next=retry
    else
      sb_next=
    fi
  done
}
