#!/usr/bin/env bash
# The two ends of an attempt, outside the sandbox: making its folders, and deciding how it went.
# Every backend goes through here, so they all count attempts and judge them alike.
#
#   attempt.sh begin TASK_FILE SHARD JOB RESTART            prints the attempt's number
#   attempt.sh finish TASK_FILE SHARD ATTEMPT STEP STATUS   STEP is the first that ended
# shellcheck disable=SC2034,SC2154  # sb_* variables are shared with the task's file

sb_lib=${BASH_SOURCE[0]%/*/*}
source "$sb_lib/lib/records.sh"

sb_select_attempt() { # NUMBER
  sb_attempt=$1 sb_attempt_dir=$sb_records/$sb_shard/$1
  sb_output_name=$sb_task${sb_is_array:+/$sb_shard}
  sb_output=$sb_job_scratch/$sb_output_name
}

sb_fail_setup() { # REASON
  sb_claim_failure setup "$1" phase=setup exit_code=1 "host=$HOSTNAME"
  return 1
}

# Shards share the copy, and a later attempt finds it as the earlier one left it.
sb_unpack_code() {
  local draft=$sb_job_code.$sb_shard.$$
  [[ -d $sb_job_code ]] && return
  if ! { mkdir -p -- "$draft/${sb_job_code##*/}" && (cd -- "$draft"/* && tar -xof -) <"$sb_code_archive"; }; then
    rm -rf -- "$draft"
    return 1
  fi
  # Into the parent folder, so that the loser of a race fails and nothing gets nested.
  mv -- "$draft"/* "${sb_job_code%/*}/" 2>/dev/null
  rm -rf -- "$draft"
  [[ -d $sb_job_code ]]
}

# A runtime would make a missing mount point itself: as root, or with mode 000.
sb_prepare_mounts() {
  local index source point
  for index in "${!sb_mount_sources[@]}"; do
    source=${sb_mount_sources[index]} point=${sb_mount_points[index]}
    [[ -e $source ]] || sb_fail_setup "mount source $source does not exist on $HOSTNAME" || return
    [[ $point && ! -e $point ]] || continue
    if [[ -d $source ]]; then mkdir -p -- "$point"; else mkdir -p -- "${point%/*}" && : >>"$point"; fi ||
      sb_fail_setup "mount point $point cannot be made" || return
  done
}

sb_begin_attempt() { # JOB RESTART
  local number=1 step folders=()
  while [[ -e $sb_records/$sb_shard/$number ]]; do number=$((number + 1)); done
  sb_select_attempt $number
  for step in "${sb_service_steps[@]}"; do folders+=("$sb_attempt_dir/services/$step"); done
  mkdir -p -- "$sb_attempt_dir" "${folders[@]}" &&
    sb_write_record "$sb_attempt_dir/started" "submission=$sb_submission" "shard=$sb_shard" \
      "attempt=$sb_attempt" "job=$1" "restart=$2" "key=$1.$2" "host=$HOSTNAME" || exit 1
  {
    { mkdir -p -- "$sb_output" "${sb_folders_to_make[@]}" || sb_fail_setup 'its folders cannot be made'; } &&
      { sb_unpack_code || sb_fail_setup 'the project cannot be unpacked'; } &&
      sb_prepare_mounts
  } 2>>"$sb_attempt_dir/launch.log"
}

# Sets sb_next to what follows attempt NUMBER's failure: continue, retry, requeue or nothing.
sb_plan_next() { # NUMBER
  local number retries=$sb_retries continuations=$sb_continuations
  sb_next=
  for ((number = 1; number <= $1; number++)); do
    sb_read_field "$sb_records/$sb_shard/$number/started" submission
    [[ $sb_value == "$sb_submission" ]] || continue
    sb_read_field "$sb_records/$sb_shard/$number/failure" cause
    if [[ $sb_value == cancel ]]; then
      sb_next=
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

sb_claim_step_failure() { # STEP STATUS; for a step whose ranks left no word of their own
  # The janitor of a rank that was killed knows more, and is about to say it.
  if (($2 == 137)); then for _ in {1..10}; do [[ -e $sb_attempt_dir/failure ]] || sleep 0.05; done; fi
  sb_describe_exit "$2"
  if [[ $1 == command ]]; then
    sb_claim_failure launch "the sandbox ended with $sb_description before its command did" \
      phase=launch "exit_code=$(($2 ? $2 : 1))"
  else
    sb_claim_failure service "service ${1%.*} died: $sb_description" \
      phase=service "step=$1" "exit_code=$(($2 ? $2 : 1))"
  fi
}

# A launcher's exit code is not trusted alone: every rank must have said that it succeeded.
sb_verify_ranks() {
  local file
  for _ in {1..300}; do # a shared file system may be slow to show them
    sb_command_has_ended && break
    sleep 0.2
  done
  sb_command_has_ended || return 1
  for file in "$sb_attempt_dir"/rank-*.exit; do
    sb_read_field "$file" exit_code && [[ $sb_value == 0 ]] || return 1
  done
}

sb_run_gates() {
  "${sb_python:-python3}" -I "$sb_lib/attempt/gates.py" "$sb_job_scratch" "$sb_attempt_dir" "$sb_output_name" "${sb_gates[@]}"
}

sb_check_gates() {
  local reason
  sb_select_sweep_point
  sb_load_gates
  ((${#sb_gates[@]})) || return 0
  reason=$(sb_run_gates 2>>"$sb_attempt_dir/launch.log") && return
  sb_claim_failure gate "${reason:-gates could not be checked: they need python3 on the node or in the image}" \
    phase=gate exit_code=1
}

sb_keep_metrics() {
  local metrics=$sb_output/metrics.json target
  if [[ -L $metrics ]] && target=$(readlink "$metrics") && [[ $target == /scratchspace/* ]]; then
    metrics=$sb_job_scratch${target#/scratchspace} # a link that was made in a container
  fi
  [[ -f $metrics ]] || return 0
  # The file stays, as the task's own. The mark tells later tasks that it is not this attempt's.
  if [[ $sb_attempt_dir/started -nt $metrics ]]; then
    : >"$sb_output/.metrics-are-stale"
    return 0
  fi
  rm -f -- "$sb_output/.metrics-are-stale"
  cp -- "$metrics" "$sb_attempt_dir/.metrics" && mv -- "$sb_attempt_dir/.metrics" "$sb_attempt_dir/metrics.json"
}

sb_finish_attempt() { # STEP STATUS; succeeds if the attempt did
  local failure=$sb_attempt_dir/failure
  if [[ ! -e $failure ]]; then
    { [[ $1 == command && $2 == 0 ]] && sb_verify_ranks; } || sb_claim_step_failure "$1" "$2"
  fi
  sb_keep_metrics
  [[ -e $failure ]] || sb_check_gates
  if [[ $2 == 0 && ! -e $failure ]]; then
    sb_write_record "$sb_attempt_dir/result" state=succeeded
    return
  fi
  sb_plan_next "$sb_attempt"
  sb_write_record "$sb_attempt_dir/result" state=failed "next=$sb_next" "exit_code=$2"
  return 1
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
  # shellcheck source=/dev/null
  source "$2" || exit 1
  sb_shard=$3
  case $1 in
    begin)
      sb_begin_attempt "$4" "$5"
      echo "$sb_attempt"
      ;;
    finish)
      sb_select_attempt "$4"
      sb_finish_attempt "$5" "$6"
      ;;
  esac
fi
