# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The start of an attempt, outside the sandbox: its number, its folders and its mount points.

sb_lib=${BASH_SOURCE[0]%/*/*}
source "$sb_lib/lib/records.sh"
sb_keep_others_from_writing
[[ ! $sb_reuse_index ]] || source "$sb_lib/attempt/reuse.sh"

sb_fail_setup() { # REASON
  sb_claim_failure setup "$1" phase=setup exit_code=1 "host=$HOSTNAME"
  return 1
}

# Creates missing mount points, because a runtime would create them owned by root or with mode 000.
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

sb_make_shared_folders() { # such as the cache, which other runs write to as well
  local folder
  for folder in "${sb_folders_to_make[@]}"; do
    [[ -d $folder ]] || (umask "$sb_umask" && mkdir -p -- "$folder") || return
  done
}

# Moves the old outputs to replaced/, so that a shard that `resume --rerun` runs again does not find its old checkpoint.
sb_set_old_outputs_aside() {
  local last=$sb_records/$sb_shard/$((sb_attempt - 1)) aside
  ((sb_attempt > 1)) && [[ -d $sb_output ]] || return 0
  sb_read_field "$last/started" submission
  [[ $sb_value != "$sb_submission" ]] || return 0
  sb_read_field "$last/result" state
  [[ $sb_starts_afresh || $sb_value == succeeded || -e $last/reused ]] || return 0
  aside=${sb_job_scratch%/*}/replaced/$sb_submission/$sb_output_name
  mkdir -p -- "${aside%/*}" && mv -T -- "$sb_output" "$aside"
}

sb_ensure_code() {
  [[ -e $sb_job_code.files ]] || { source "$sb_lib/attempt/code.sh" && sb_unpack_code; }
}

sb_begin_attempt() { # JOB RESTART
  local step folders=()
  sb_attempt=1
  while [[ -e $sb_records/$sb_shard/$sb_attempt ]]; do sb_attempt=$((sb_attempt + 1)); done
  sb_attempt_dir=$sb_records/$sb_shard/$sb_attempt
  sb_output_name=$sb_task${sb_is_array:+/$sb_shard}
  sb_output=$sb_job_scratch/$sb_output_name
  for step in "${sb_service_steps[@]}"; do folders+=("$sb_attempt_dir/services/$step"); done
  sb_set_old_outputs_aside
  set -- "$1" "$2" $?
  LC_ALL=C mkdir -p -- "$sb_attempt_dir" "${folders[@]}" "$sb_output" && sb_make_shared_folders
  set -- "$1" "$2" $(($? + $3))
  sb_write_record "$sb_attempt_dir/started" "submission=$sb_submission" "shard=$sb_shard" \
    "attempt=$sb_attempt" "job=$1" "restart=$2" "key=$1.$2" "host=$HOSTNAME" "gpus=$sb_job_gpus" || exit 1
  for step in "${sb_optional_steps[@]}"; do : >"$sb_attempt_dir/services/$step/optional"; done
  (($3 == 0)) || sb_fail_setup 'its output or cache folder cannot be created' || return
  { sb_ensure_code || sb_fail_setup 'the project cannot be unpacked'; } 2>>"$sb_attempt_dir/launch.log" &&
    sb_prepare_mounts || return
  [[ ! $sb_reuse_index ]] || sb_note_what_work_begins
}
