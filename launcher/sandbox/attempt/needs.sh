# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Reads from their records how a shard's dependencies ended. From that it decides `when`, and writes the file that
# $SANDBOX_NEEDS names. state/tasks.py has the same rules in Python, for `status`. tests/graphs/test_random_graphs.py
# checks both against one model.
#
# `sb_load_need TASK`, in the task's file, sets these for the task itself and for those before it:
#   sb_need_when, sb_need_may_fail
#   sb_need_parents    the tasks that it needs; NAME/ is one of `needs_each`
#   sb_need_shards     its shards in this submission, with a space around each. The others have succeeded
#
# An outcome is a state, or `unneeded` (skipped, though nothing failed), or `excused` (allow_to_fail).

sb_note_outcome() { sb_need_outcome=$1 sb_need_reason=$2; }

sb_judge_turn() { # TASK SHARD; fails, and sets the outcome, if the shard's dependencies rule it out
  local parent when parents fault='' unneeded=''
  sb_load_need "$1"
  when=$sb_need_when parents=("${sb_need_parents[@]}")
  [[ $when == always ]] && return
  for parent in "${parents[@]}"; do
    sb_judge_need "$parent" "$2"
    case $when.$sb_need_outcome in
      *.succeeded | success.excused) ;;
      *.unneeded) unneeded=${unneeded:-"needs ${parent%/}, which was skipped"} ;;
      *.failed) fault=${fault:-"needs ${parent%/}, which failed"} ;;
      *) fault=${fault:-"needs ${parent%/}, which was $sb_need_outcome"} ;;
    esac
  done
  if [[ $when == failure ]]; then
    [[ $fault ]] && return
    sb_note_outcome unneeded 'nothing that it needs failed'
  elif [[ $fault ]]; then
    sb_note_outcome skipped "$fault"
  else
    [[ $unneeded ]] || return 0
    sb_note_outcome unneeded "$unneeded"
  fi
  return 1
}

sb_judge_shard() { # TASK SHARD MAY_FAIL; notes the outcome
  local folder last=0 failed=failed
  [[ $3 ]] && failed=excused
  for folder in "${sb_records%/*}/$1/$2"/*; do # list it, because NFS caches "no such file"
    [[ ${folder##*/} =~ ^[0-9]+$ ]] && ((${folder##*/} > last)) && last=${folder##*/}
  done
  folder=${sb_records%/*}/$1/$2/$last
  sb_read_field "$folder/started" submission
  if [[ $sb_value != "$sb_submission" ]]; then
    sb_judge_turn "$1" "$2" || return 0
    [[ -e $sb_cancel_marker.$1 ]] && sb_note_outcome cancelled cancelled && return
    sb_note_outcome $failed 'its job ended before the task could start'
  elif sb_read_field "$folder/result" state && [[ $sb_value == succeeded ]]; then
    sb_note_outcome succeeded ''
  elif [[ $sb_value == cancelled ]] || { sb_read_field "$folder/failure" cause && [[ $sb_value == cancel ]]; }; then
    sb_note_outcome cancelled cancelled
  else
    sb_read_field "$folder/failure" reason
    sb_note_outcome $failed "${sb_value:-its job ended with no result}"
  fi
}

sb_name_shard() { # TASK SHARD; prints, for example, `shard 1 (lr=0.3)`
  local sb_shard=$2 sb_sweep=() sb_sweep_names file index point=
  for file in "${sb_lib%/*}/$1".points-*.sh; do
    # shellcheck source=/dev/null
    [[ -e $file ]] && ((${#sb_sweep[@]} == 0)) && source "$file"
  done
  for index in "${!sb_sweep[@]}"; do point+="${point:+ }${sb_sweep_names[index]}=${sb_sweep[index]}"; done
  echo "shard $2${point:+ ($point)}"
}

sb_judge_need() { # TASK_OR_TWIN SHARD; notes the outcome of its worst shard
  local task=${1%/} key=$1 shards may_fail shard count=0 worst=0 first reason outcome rank
  local ranking=(succeeded excused unneeded skipped cancelled failed)
  [[ $1 != */ ]] || key+=$2
  if [[ ! ${sb_need_outcomes[$key]} ]]; then
    sb_load_need "$task"
    shards=$sb_need_shards may_fail=$sb_need_may_fail
    if [[ $1 == */ ]]; then [[ $shards == *" $2 "* ]] && shards=$2 || shards=; fi
    for shard in $shards; do
      sb_judge_shard "$task" "$shard" "$may_fail"
      [[ $sb_need_outcome == succeeded ]] && continue
      count=$((count + 1))
      sb_need_faults+="$task/$shard $sb_need_outcome"$'\n'
      for rank in "${!ranking[@]}"; do
        [[ ${ranking[rank]} == "$sb_need_outcome" ]] && ((rank > worst)) &&
          worst=$rank first=$shard reason=$sb_need_reason
      done
    done
    outcome=${ranking[worst]}
    if [[ $1 != */ && $shards != ' 0 ' && ($outcome == failed || $outcome == excused) ]]; then
      reason="$count of its shards did not succeed; $(sb_name_shard "$task" "$first"): $reason"
    fi
    sb_need_outcomes[$key]="$outcome $reason"
  fi
  sb_note_outcome "${sb_need_outcomes[$key]%% *}" "${sb_need_outcomes[$key]#* }"
}

# Fails if this shard is to be skipped. Otherwise sets sb_needs_json.
sb_is_wanted() {
  local parent state reason entries='' sb_need_outcome sb_need_reason
  local -A sb_need_outcomes=()
  sb_need_faults= # a line for each shard that did not succeed, for the exports
  [[ ! $sb_may_be_unwanted ]] || sb_judge_turn "$sb_task" "$sb_shard" || return
  sb_load_need "$sb_task"
  for parent in "${sb_need_parents[@]}"; do
    sb_judge_need "$parent" "$sb_shard"
    state=${sb_need_outcome/unneeded/skipped} reason=${sb_need_reason//[[:cntrl:]]/ }
    reason=${reason//\\/\\\\}
    reason=${reason:+\"${reason//\"/\\\"}\"}
    entries+="${entries:+, }\"${parent%/}\": {\"state\": \"${state/excused/failed}\", \"reason\": ${reason:-null}"
    if [[ $sb_need_outcome == unneeded ]]; then entries+=', "unneeded": true}'; else entries+='}'; fi
  done
  sb_needs_json="{$entries}"
}

sb_write_needs() {
  echo "$sb_needs_json" >"$sb_attempt_dir/needs.json" || sb_note_full_disk
  [[ ! $sb_need_faults ]] || printf %s "$sb_need_faults" >"$sb_attempt_dir/needs.shards" || sb_note_full_disk
}
