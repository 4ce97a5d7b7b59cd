# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The end of an attempt: checking the ranks' records and the gates, and writing `result`.

source "${BASH_SOURCE[0]%/*/*}/lib/sweep.sh"
source "${BASH_SOURCE[0]%/*}/site.sh"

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

# The exit code of srun or Docker is not trusted alone: every rank must have recorded a success.
sb_verify_ranks() {
  local file round=0
  until sb_command_has_ended; do # a shared file system may be slow to show the records
    ((++round < 300)) && sleep 0.2 || return
  done
  for file in "$sb_attempt_dir"/rank-*.exit; do
    sb_read_field "$file" exit_code && [[ $sb_value == 0 ]] || return 1
  done
}

sb_run_gates() {
  "${sb_python:-python3}" -I "$sb_lib/attempt/gates.py" "$sb_job_scratch" "$sb_attempt_dir" "$sb_output_name" "${sb_gates[@]}"
}

sb_check_gates() {
  local reason
  [[ $sb_has_gates ]] || return 0
  sb_select_sweep_point
  sb_load_gates
  reason=$(sb_run_gates 2>>"$sb_attempt_dir/launch.log") && return
  sb_claim_failure gate "${reason:-gates could not be checked: they need python3 on the node or in the image}" \
    phase=gate exit_code=1
  sb_store_result unindexed
}

sb_keep_metrics() {
  local metrics=$sb_output/metrics.json target
  if [[ -L $metrics ]] && target=$(readlink "$metrics") && [[ $target == /scratchspace/* ]]; then
    metrics=$sb_job_scratch${target#/scratchspace} # a link that was made in a container
  fi
  [[ -f $metrics ]] || return 0
  # An earlier attempt wrote this file. It belongs to the user, so keep it, and leave a marker for later tasks.
  if [[ $sb_attempt_dir/started -nt $metrics ]]; then
    : >"$sb_output/.metrics-are-stale"
    return 0
  fi
  [[ ! -e $sb_output/.metrics-are-stale ]] || rm -f -- "$sb_output/.metrics-are-stale"
  cp -- "$metrics" "$sb_attempt_dir/.metrics" && mv -- "$sb_attempt_dir/.metrics" "$sb_attempt_dir/metrics.json" ||
    [[ ! -r $metrics ]] || sb_note_full_disk
}

sb_finish_attempt() { # STEP STATUS, of the first step that ended; succeeds if the attempt did
  sb_next=
  if ! sb_attempt_has_failed; then
    { [[ $1 == command && $2 == 0 ]] && sb_verify_ranks; } || sb_claim_step_failure "$1" "$2"
  fi
  sb_keep_metrics
  sb_attempt_has_failed || sb_check_gates
  if [[ $2 != 0 ]] || sb_attempt_has_failed; then
    sb_find_site_fault
    sb_plan_next
    sb_write_record "$sb_attempt_dir/result" state=failed "next=$sb_next" "exit_code=$2" \
      ${sb_site_fault:+"site_fault=$sb_site_fault" "site_host=$sb_site_host"}
    sb_site_fault=
    return 1
  fi
  sb_store_result
  # Clean up before writing the result, so that a finished run's folder never changes.
  sb_is_last_success && sb_record_code_changes && sb_delete_unchanged_code
  sb_write_record "$sb_attempt_dir/result" state=succeeded
}
