# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Finds the earlier results that a submission can build on, and puts them in its job folder.
# api/submit/reuse.py calls these functions in one round trip, with parents before their children.

source "${BASH_SOURCE%/*}/../lib/records.sh"
source "${BASH_SOURCE%/*}/share.sh"

sb_begin_reuse() { # INDEX JOB_FOLDER SUBMISSION DRY_RUN PYTHON GATES_PROGRAM
  sb_reuse_index=$1 sb_new=$2 sb_runs=${2%/*} sb_run_id=${2##*/} sb_submission=$3 sb_dry_run=$4
  sb_python=$5 sb_gates_program=$6 sb_attempt_dir='' sb_known_inputs=unknown
  export LC_ALL=C # programs start sooner
  # By task: which results it has, whether any shard of it runs, and whether it has hard links.
  declare -gA sb_results=() sb_will_run=() sb_linked=()
  # By TASK/SHARD: its result, and whether a gate fails on it now.
  declare -gA sb_shard_results=() sb_is_stopped=()
}

sb_give_up() {
  answer error "$1"
  exit
}

# For a task that is not looked up. If its outputs in JOB_FOLDER were edited by hand, their digest is added to its
# results, so that its dependents run again.
sb_note_results() { # TASK RESULTS WILL_RUN [JOB_FOLDER]
  sb_results[$1]=$2 sb_will_run[$1]=$3
  [[ $4 ]] || return
  sb_outputs_were_touched "$4" "$1" && sb_digest_outputs "$4/scratch/$1" && sb_results[$1]+=" edited:$sb_digest"
  answer "results $1" "${sb_results[$1]}"
}

sb_inherit_task() { # OLD_JOB_FOLDER TASK RESULTS; after sb_inherit_the_rest
  local source=$1/scratch/$2 target=$sb_new/scratch/$2
  [[ -d $source ]] || { answer "gone $2" 1 && return; }
  sb_note_results "$2" "$3" '' "$1"
  [[ $sb_dry_run ]] && return
  { sb_share "$source/" "$target" "$(find "$source/" "${sb_large[@]}" -print -quit)" &&
    sb_repoint_links "$target" "$1" "$2" "$2" && mkdir -p -- "$sb_new/records/tasks/$2" &&
    : >"$sb_new/records/tasks/$2/inherited"; } || sb_give_up "$source cannot be copied; is the disk full?"
  [[ ! $sb_is_linked ]] || sb_linked[$2]=1
}

# Copies the scratch files that belong to no succeeded task. They are never hard-linked, because either run may still
# write to them.
sb_inherit_the_rest() { # OLD_JOB_FOLDER NAME_TO_LEAVE...
  local path name said
  local -A left=()
  [[ -d $1/scratch ]] || { answer gone 1 && exit; }
  [[ $sb_dry_run ]] && return
  mkdir -p -- "$sb_new/scratch" || sb_give_up "$sb_new cannot be made"
  for name in "${@:2}"; do left[$name]=1; done
  while IFS= read -r -d '' path; do
    name=${path##*/}
    [[ ${left[$name]} ]] && continue
    said=$({ sb_copy "$path" "$sb_new/scratch/$name" && sb_repoint_links "$sb_new/scratch/$name" "$1" "$name" "$name"; } 2>&1) ||
      sb_give_up "$path cannot be copied: ${said%%$'\n'*}"
  done < <(find "$1/scratch/" -mindepth 1 -maxdepth 1 -print0)
}

# An upstream task has a / after its name if each shard needs only its twin there.
sb_begin_task() { # TASK IS_ARRAY MAY_FAIL IS_FORCED HISTORY_NAME UPSTREAM_TASK...
  local need text='' results result
  sb_task=$1 sb_is_array=$2 sb_may_fail=$3 sb_is_forced=$4 sb_history_name=$5 sb_needs_digest=none sb_twins=()
  for need in "${@:6}"; do
    if [[ $need == */ ]]; then
      IFS=, read -r -a results <<<"${sb_results[${need%/}]}"
      for result in "${results[@]}"; do
        if [[ $result == *=* ]]; then sb_shard_results[$need${result%%=*}]=${result#*=}; else text+=$result; fi
      done
      sb_twins+=("$need")
      continue
    fi
    text+="$need ${sb_results[$need]}"$'\n'
    [[ ! ${sb_will_run[$need]} ]] || sb_is_forced=1
  done
  [[ ! $text ]] || sb_needs_digest=$(exec sha256sum <<<"$text")
  sb_needs_digest=${sb_needs_digest:0:32} sb_shared_needs=${sb_needs_digest:0:32}
  answer "needs $sb_task" "$sb_needs_digest"
}

sb_digest_twins() { # sets the shard's own sb_needs_digest; fails if a twin has no result to build on yet
  local twin result text=$sb_shared_needs status=0
  ((${#sb_twins[@]})) || return 0
  for twin in "${sb_twins[@]}"; do
    result=${sb_shard_results[$twin$sb_shard]}
    text+=" $twin $result"
    [[ $result != "$sb_run_id.$sb_submission".* && ! ${sb_is_stopped[$twin$sb_shard]} ]] || status=1
  done
  sb_needs_digest=$(exec sha256sum <<<"$text")
  sb_needs_digest=${sb_needs_digest:0:32}
  answer "needs $sb_task $sb_shard" "$sb_needs_digest"
  return $status
}

# A shard that has succeeded already has `=RESULT` for its fingerprint.
sb_look_up_shards() { # INPUT_COUNT GATE_WORD_COUNT [SHARD FINGERPRINT INPUT... GATE_WORD...]...
  local inputs=$1 words=$2 at has_miss='' last
  shift 2
  { read -r last <"$sb_reuse_index/last/$sb_history_name"; } 2>/dev/null # read it first, because a hit replaces it
  while (($#)); do
    sb_shard=$1 sb_fingerprint=$2 sb_made_by=$sb_run_id.$sb_submission.$1 sb_inputs=() sb_gates=()
    shift 2
    for ((at = 0; at < inputs; at++)); do sb_inputs+=("$1") && shift; done
    for ((at = 0; at < words; at++)); do sb_gates+=("$1") && shift; done
    if [[ $sb_fingerprint == =* ]]; then
      sb_made_by=${sb_fingerprint#=}
    elif ! sb_digest_twins || [[ $sb_is_forced ]] || ! sb_look_up; then
      has_miss=1 sb_will_run[$sb_task]=1
    fi
    sb_results[$sb_task]+="$sb_shard=${sb_made_by%% *},"
  done
  [[ ! $has_miss ]] || sb_report_last_result "$last"
}

sb_look_up() {
  local newest entries at sb_miss=''
  if [[ ${sb_inputs[*]} != "$sb_known_inputs" ]]; then
    sb_known_inputs=${sb_inputs[*]}
    sb_digest_inputs "${sb_inputs[@]}"
  fi
  answer "inputs $sb_task $sb_shard" "$sb_input_digests"
  sb_make_key "$sb_fingerprint" "$sb_needs_digest"
  read -r newest <"$sb_reuse_index/$sb_key/newest"
  [[ $newest ]] && sb_try_entry "$newest" && return
  entries=("$sb_reuse_index/$sb_key"/*+*)
  for ((at = ${#entries[@]} - 1; at >= 0; at--)); do
    [[ ${entries[at]##*/} != "$newest" ]] && sb_try_entry "${entries[at]##*/}" && return
  done
  answer "miss $sb_task $sb_shard" "$sb_miss"
  return 1
} 2>/dev/null

sb_read_entry() { # ENTRY; sets the sb_old_* variables
  [[ $1 =~ ^([0-9][0-9a-f-]*)\+([^/]+)\+([0-9]+)\+([0-9]+)$ ]] || return
  sb_old_run=${BASH_REMATCH[1]} sb_old_task=${BASH_REMATCH[2]} sb_old_shard=${BASH_REMATCH[3]}
  sb_old_attempt=$sb_runs/$sb_old_run/records/tasks/$sb_old_task/$sb_old_shard/${BASH_REMATCH[4]}
}

sb_pass_over() { # WHY; keeps the reason of the newest result that still exists
  [[ $sb_miss && ($sb_miss != *' removed' || $1 == removed) ]] || sb_miss="$sb_old_run $1"
  return 1
}

sb_try_entry() { # ENTRY
  local old name flags line lines
  local -A sb_stored=() # the fields of its `reusable` record
  sb_read_entry "$1" || return
  old=$sb_runs/$sb_old_run name=$sb_task${sb_is_array:+/$sb_old_shard}
  [[ -d $old/scratch/$name ]] || sb_pass_over removed || return
  mapfile -t lines <"$sb_old_attempt/reusable" && [[ ${lines[0]} == "key=$sb_key" && ${lines[-1]} == end ]] &&
    sb_read_field "$sb_old_attempt/result" state && [[ $sb_value == succeeded ]] || return
  for line in "${lines[@]}"; do [[ $line =~ ^([a-z_]+)=(.*) ]] && sb_stored[${BASH_REMATCH[1]}]=${BASH_REMATCH[2]}; done
  [[ ! ${sb_stored[obstacle]} ]] || sb_pass_over "obstacle ${sb_stored[obstacle]}" || return
  ((${#sb_gates[@]} == 0)) || hash "$sb_python" || sb_pass_over python || return
  flags=$(find "$old/scratch/$name/" "${sb_large[@]}" -printf L -o -type l -lname '/*' -printf S \
    -o -type f -cnewer "$sb_old_attempt/reusable" -printf C)
  if [[ $flags == *C* ]]; then # a new ctime may be a mere chmod, or an edit that kept the size and the mtime
    sb_sample_outputs "$old/scratch/$name"
    [[ $sb_sample == "${sb_stored[sample]}" ]] || sb_pass_over changed || return
  fi
  if [[ $sb_dry_run || $flags == *L* ]]; then
    sb_are_intact "$old/scratch/$name" || sb_pass_over changed || return
  fi
  sb_outcome=reused
  [[ $sb_dry_run ]] || sb_take_result "$old" "$name" "$flags" || return
  sb_made_by=${sb_stored[made_by]}
  answer "$sb_outcome $sb_task $sb_shard" "$sb_made_by"
}

sb_are_intact() { # OUTPUTS
  [[ ${sb_stored[listing]} ]] && sb_list_outputs "$1" && [[ $sb_listing == "${sb_stored[listing]}" ]] && return
  sb_digest_outputs "$1" && [[ $sb_digest == "${sb_stored[outputs]}" ]]
}

sb_choose_attempt() { # FIRST_NUMBER; for the shard's new attempt, sets sb_number, sb_folder and sb_output_name
  local shard=$sb_new/records/tasks/$sb_task/$sb_shard
  for ((sb_number = $1; ; sb_number++)); do [[ -e $shard/$sb_number ]] || break; done
  sb_folder=$shard/$sb_number sb_output_name=$sb_task${sb_is_array:+/$sb_shard}
}

# Copies first and then verifies the copy, so that a concurrent change to the earlier run cannot corrupt the result.
sb_take_result() { # OLD_JOB_FOLDER OLD_NAME FLAGS
  sb_choose_attempt 1
  local output=$sb_new/scratch/$sb_output_name why=unshared aside='' copier=
  [[ $1/scratch/$2 != "$output" ]] || return
  if [[ -e $output ]]; then # what an attempt before this resume left
    aside=$sb_new/replaced/$sb_submission/$sb_output_name
    mkdir -p -- "${aside%/*}" && mv -T -- "$output" "$aside" || return
  fi
  if mkdir -p -- "$sb_folder" "${output%/*}" && { sb_copy_records reused & copier=$!; } &&
    sb_share "$1/scratch/$2/" "$output" "${3//[SC]/}" &&
    { sb_are_intact "$output" || { why=changed && false; }; } &&
    { [[ $3 != *S* ]] || sb_repoint_result "$output" "$1" "$2" "$sb_output_name"; } &&
    wait "$copier" && sb_record_reuse; then
    [[ ! $sb_is_linked ]] || sb_linked[$sb_task]=1
    return 0
  fi
  [[ ! $copier ]] || wait "$copier"
  sb_delete_tree "$output" "$sb_folder"
  [[ ! $aside ]] || mv -T -- "$aside" "$output"
  sb_pass_over "$why"
}

sb_repoint_result() { # runs sb_repoint_links, and then recomputes the outputs' digests
  sb_repoint_links "$@" && sb_digest_outputs "$1" && sb_sample_outputs "$1" &&
    sb_stored[outputs]=$sb_digest sb_stored[sample]=$sb_sample sb_stored[listing]=''
}

# Gives the new attempt the logs and metrics of the old one, but not the records of how the old one ended.
sb_copy_records() { # ANOTHER_NAME_TO_LEAVE_OUT
  local file files=()
  for file in "$sb_old_attempt"/*; do
    case ${file##*/} in started | result | reusable | gates.json | "$1") ;; *) files+=("$file") ;; esac
  done
  cp -dRl -t "$sb_folder" -- "${files[@]}" || cp -dR --remove-destination -t "$sb_folder" -- "${files[@]}"
}

# Starts the new attempt, and with BEGAN judges its gates on the outputs that are not older than that file.
# A failed gate is recorded and sets sb_outcome. The function itself fails only if the gates cannot be checked.
sb_start_and_judge() { # [BEGAN]
  local reason
  sb_read_field "$sb_old_attempt/started" host
  sb_write_record "$sb_folder/started" "submission=$sb_submission" "shard=$sb_shard" "attempt=$sb_number" "host=$sb_value" ||
    return
  [[ $1 ]] || return 0
  touch -r "$1" -- "$sb_folder/started" || return
  reason=$("$sb_python" -I -c "$sb_gates_program" "$sb_new/scratch" "$sb_folder" "$sb_output_name" "${sb_gates[@]}") && return
  [[ $reason ]] && sb_write_record "$sb_folder/failure" cause=gate "reason=$reason" phase=gate exit_code=1 &&
    sb_write_record "$sb_folder/result" state=failed next= exit_code=0 || return
  sb_outcome=failed
  [[ $sb_may_fail ]] || sb_will_run[$sb_task]=1 sb_is_stopped[$sb_task/$sb_shard]=1 # its dependents must not be reused
  return 0
}

# A reused result becomes an attempt like any other, with the logs and metrics of the one that did the work.
sb_record_reuse() {
  sb_write_record "$sb_folder/reused" "made_by=${sb_stored[made_by]}" &&
    sb_start_and_judge "${sb_gates[0]+$sb_folder/began}" || return
  [[ $sb_outcome != failed ]] || return 0
  sb_write_record "$sb_folder/reusable" "key=$sb_key" "outputs=${sb_stored[outputs]}" "sample=${sb_stored[sample]}" \
    "listing=${sb_stored[listing]}" obstacle= "inputs=$sb_input_digests" "submission=$sb_submission" \
    "made_by=${sb_stored[made_by]}" && sb_write_record "$sb_folder/result" state=succeeded || return
  sb_add_to_index "$sb_reuse_index" "$sb_key" "$sb_run_id+$sb_task+$sb_shard+$sb_number" "$sb_history_name"
  return 0
}

# For a resume that changed only gates. The outcome is a new attempt, with the logs and metrics of the old.
sb_judge_again() { # SHARD ATTEMPT GATE_WORD...
  sb_shard=$1 sb_old_attempt=$sb_new/records/tasks/$sb_task/$1/$2 sb_gates=("${@:3}") sb_outcome=judged
  hash "$sb_python" 2>/dev/null ||
    sb_give_up "the login node has no python3 to check the gates of $sb_task; pass --no-reuse to run the task again"
  sb_choose_attempt "$2"
  { mkdir -- "$sb_folder" && sb_copy_records failure && sb_start_and_judge "$sb_old_attempt/started" &&
    { [[ $sb_outcome == failed ]] || sb_write_record "$sb_folder/result" state=succeeded; }; } ||
    { sb_delete_tree "$sb_folder"; sb_give_up "the gates of $sb_task could not be checked on its stored outputs; pass --no-reuse to run the task again"; }
  answer "$sb_outcome $sb_task $1" 1
  # The result of a task with `reuse` now counts as this submission's, and later runs may take it.
  sb_read_field "$sb_old_attempt/reusable" key &&
    sed "s/^made_by=[^ ]*/made_by=$sb_run_id.$sb_submission.$1/" "$sb_old_attempt/reusable" >"$sb_folder/reusable" &&
    touch -r "$sb_old_attempt/reusable" -- "$sb_folder/reusable" && [[ $sb_outcome != failed ]] &&
    sb_add_to_index "$sb_reuse_index" "$sb_value" "$sb_run_id+$sb_task+$1+$sb_number" "$sb_history_name"
}

# Reports the task's previous settings and inputs, so that the launcher can say what changed.
sb_report_last_result() { # ENTRY
  sb_read_entry "$1" || return
  answer "last run $sb_task" "$sb_old_run"
  sb_read_field "$sb_old_attempt/reusable" inputs && answer "last inputs $sb_task" "$sb_old_shard $sb_value"
  sb_read_field "$sb_old_attempt/reusable" submission &&
    answer "last work $sb_task" "$(<"$sb_runs/$sb_old_run/submissions/$sb_value/$sb_task.work.json")"
} 2>/dev/null

sb_end_reuse() { # TASK_ON_THE_HOST...
  local task linked
  for task; do
    [[ $EUID == 0 && ${sb_will_run[$task]} ]] || continue
    for linked in "${!sb_linked[@]}"; do
      sb_copy_linked_files "$sb_new/scratch/$linked" || sb_give_up "the outputs of $linked cannot be copied"
      touch -c -- "$sb_new/records/tasks/$linked"/{inherited,*/*/result} # or that would look like an edit
    done
    break
  done
  answer linked "${!sb_linked[*]}"
}
