# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Stores an attempt's result for later runs. If any of this fails, the task still succeeds.

source "${BASH_SOURCE[0]%/*/*}/lib/results.sh"

sb_find_own_key() { # sets sb_key
  # 256 is POINTS_PER_FILE in plan/task_file.py.
  # shellcheck source=/dev/null
  source "${sb_lib%/*}/$sb_task.work-$((sb_shard / 256)).sh"
  sb_digest_inputs "${sb_inputs[@]}"
  sb_make_key "$sb_fingerprint" "$sb_needs_digest"
}

# Records the key of the work that starts in an empty output folder. A result that continued from a checkpoint is
# reusable only if the same work wrote that checkpoint.
sb_note_what_work_begins() {
  [[ $(find "$sb_output" ! -type d -print -quit) ]] && return
  sb_find_own_key
  echo "$sb_key" >"$sb_records/$sb_shard/.begun-as"
  return 0
}

sb_find_obstacle() { # sets sb_obstacle to why the result must not be reused
  local begun task twin
  sb_obstacle=
  read -r begun <"$sb_records/$sb_shard/.begun-as"
  if [[ $sb_input_digests == *missing* ]]; then
    sb_obstacle='could not read one of its inputs'
  elif [[ ${begun%-*} != "${sb_key%-*}" ]]; then
    sb_obstacle='continued from files that other code or settings had left'
  elif [[ $begun != "$sb_key" ]]; then
    sb_obstacle='had its inputs changed while it ran'
  fi
  for task in "${sb_upstream[@]}"; do
    [[ $task == */ ]] && twin=$sb_shard || twin=
    if sb_outputs_were_touched "${sb_job_scratch%/*}" "${task%/}" "$twin"; then
      sb_obstacle="read outputs of ${task%/} that were changed after ${task%/} ended"
    fi
  done
}

# Called before `result` is written, so that the next run finds the entry as soon as this run is over. A result that
# failed only a gate is stored but not indexed; a resume that corrects the gate indexes it.
sb_store_result() { # [unindexed]
  (
    record=$sb_attempt_dir/reusable sb_attempt_dir='' # so that a full disk does not fail the attempt
    sb_find_own_key
    sb_find_obstacle
    sb_digest_outputs "$sb_output" || sb_obstacle='left outputs that cannot be read'
    sb_sample_outputs "$sb_output"
    sb_list_outputs "$sb_output" && ((${#sb_listing} < 2000)) || sb_listing=
    touch -r "${record%/*}/started" -- "${record%/*}/began" || exit # keeps the start time, in case the gates are checked again
    sb_write_record "$record" "key=$sb_key" "outputs=$sb_digest" "sample=$sb_sample" "listing=$sb_listing" \
      "obstacle=$sb_obstacle" \
      "inputs=$sb_input_digests" "submission=$sb_submission" "made_by=$sb_run_id.$sb_submission.$sb_shard $sb_version" &&
      [[ ! $1 ]] &&
      sb_add_to_index "$sb_reuse_index" "$sb_key" "$sb_run_id+$sb_task+$sb_shard+$sb_attempt" "$sb_history_name"
  ) 2>/dev/null
  return 0
}
