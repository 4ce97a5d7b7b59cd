# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The end of an attempt: checking the ranks' records and the gates, and writing `result`.

source "${BASH_SOURCE[0]%/*/*}/lib/sweep.sh"

# Succeeds if some rank never started. A rank opens its log first, and no command begins until all ranks have started,
# so in that case the user's command has not run.
sb_step_lacks_a_rank() ( # STEP FOLDER
  sb_load_step "$1"
  sb_count_files "$2" 'rank-*.log'
  ((sb_count < sb_nodes * sb_ranks_per_node))
)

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
  [[ ! $sb_reuse_index ]] || sb_store_result unindexed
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

# Succeeds for the last shard to succeed. Each success appends one byte to a file. If the file system loses an append,
# the only effect is that the copy is not cleaned up.
sb_is_last_success() {
  local tally=$sb_records/.successes-$sb_submission
  ((sb_submitted_shards > 1)) || return 0
  ((sb_attempt > 1)) && grep -qsx state=succeeded "$sb_records/$sb_shard"/*/result && return 1
  printf . >>"$tally" || return
  read -r tally <"$tally"
  ((${#tally} == sb_submitted_shards))
}

# A cancel can end the ranks before this loop learns of it. For example, Slurm sends KILL to a step that is still
# starting. A sandbox cannot see the cancel marker, so its rank records that as a failure of the command.
sb_cancel_came_first() {
  local marker
  for marker in "$sb_cancel_marker" "$sb_cancel_marker.$sb_task"; do
    [[ -e $marker && ! $sb_attempt_dir/failure -ot $marker ]] && return
  done
  return 1
}

sb_finish_attempt() { # STEP STATUS, of the first step that ended; succeeds if the attempt did
  sb_next=
  if ! sb_attempt_has_failed; then
    { [[ $1 == command && $2 == 0 ]] && sb_verify_ranks; } || sb_claim_step_failure "$1" "$2"
  fi
  sb_keep_metrics
  sb_attempt_has_failed || sb_check_gates
  if sb_cancel_came_first; then
    sb_write_record "$sb_attempt_dir/result" state=cancelled next= "exit_code=$2"
    return 1
  elif [[ $2 != 0 ]] || sb_attempt_has_failed; then
    source "$sb_lib/attempt/site.sh" && sb_find_site_fault
    source "$sb_lib/attempt/next.sh" && sb_plan_next
    sb_write_record "$sb_attempt_dir/result" state=failed "next=$sb_next" "exit_code=$2" \
      ${sb_site_fault:+"site_fault=$sb_site_fault" "site_host=$sb_site_host"}
    sb_site_fault=
    return 1
  fi
  [[ ! $sb_reuse_index ]] || sb_store_result
  # Clean up before writing the result, so that a finished run's folder never changes.
  sb_is_last_success && source "$sb_lib/attempt/code.sh" && sb_tidy_code
  sb_write_record "$sb_attempt_dir/result" state=succeeded
}
