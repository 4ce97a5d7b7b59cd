# shellcheck shell=bash
# Submits a pipeline, all or nothing. It runs on the login node, and ends properly by itself
# if the launcher or the connection dies. Each accepted job is a line of $sb_ledger.
#
# The first jobs are held until the last is accepted. That way a refusal wastes no work, and no parent can end and be
# purged before its child is submitted, which Slurm would treat as a satisfied dependency.

declare -g sb_ledger sb_cancel_marker sb_secrets # set by the submit script
sb_ids=() sb_options=() sb_held=() sb_under_way=()

sb_refuse() { # TASK MESSAGE
  # The cancel marker also stops a job that Slurm accepted although sbatch reported an error.
  : >"$sb_cancel_marker"
  while ((${#sb_under_way[@]})); do sb_take_answer; done
  ((${#sb_ids[@]})) && scancel --quiet "${sb_ids[@]}"
  rm -rf -- "$sb_secrets"
  printf 'refused %s %s\n' "$1" "${2//$'\n'/ }" >>"$sb_ledger"
  exit 1
}

# Finds a job by name. sbatch can time out although Slurm accepted the job, and submitting again would run it twice.
sb_find_job() { # NAME
  local id
  for _ in 1 2 3; do
    while read -r id; do # shards that take turns under max_parallel share a name
      [[ " ${sb_ids[*]} " != *" $id "* ]] && echo "$id" && return
    done < <(squeue --noheader --user="$UID" --states=all --name="$1" --format=%F 2>/dev/null | grep -v ^CLUSTER)
    sleep 1
  done
  return 1
}

sb_call_sbatch() { # as sb_submit; prints `accepted ID`, or the complaint
  local answer id pattern=$'(^|\n)([0-9]+)(;[^\n]*)?($|\n)'
  if answer=$(sbatch --parsable --job-name="$3" "${@:5}" "$4" "$2" 2>&1) && [[ $answer =~ $pattern ]]; then
    id=${BASH_REMATCH[2]}
  elif [[ $answer == *'submission failed'* && $answer != *imed\ out* && $answer != *[Ss]ocket* &&
    $answer != *transmitted* && $answer != *[Cc]onnect* ]] || ! id=$(sb_find_job "$3"); then
    printf %s "$answer"
    return
  fi
  printf 'accepted %s' "$id"
}

# Waits for the oldest running sbatch call. On failure, sb_culprit is the task and sb_complaint the error.
sb_take_answer() {
  local descriptor offset name is_held
  # shellcheck disable=SC2086  # none of the words has a space or a wildcard
  set -- ${sb_under_way[0]}
  descriptor=$1 sb_culprit=$2 offset=$3 name=$4 is_held=$5 sb_under_way=("${sb_under_way[@]:1}")
  IFS= read -r -d '' -u "$descriptor" sb_complaint
  exec {descriptor}<&-
  [[ $sb_complaint =~ ^accepted\ ([0-9]+)$ ]] || return 1
  sb_ids+=("${BASH_REMATCH[1]}") sb_complaint='the job folder cannot be written'
  [[ $is_held ]] && sb_held[BASH_REMATCH[1]]=${BASH_REMATCH[1]}
  echo "job $sb_culprit $offset ${BASH_REMATCH[1]} $name" >>"$sb_ledger"
}

sb_settle() { # CALLS_TO_LEAVE_UNDER_WAY
  while ((${#sb_under_way[@]} > $1)); do
    sb_take_answer || sb_refuse "$sb_culprit" "$sb_complaint"
  done
}

# Returns before its job is accepted, so that the next call can overlap it.
sb_submit_ahead() { # as sb_submit
  local descriptor is_held=
  [[ -e $sb_cancel_marker ]] && sb_refuse "$1" 'the run was cancelled'
  [[ $5 == --hold ]] && is_held=1
  exec {descriptor}< <(sb_call_sbatch "$@") || sb_refuse "$1" 'sbatch could not be started'
  sb_under_way+=("$descriptor $1 $2 $3 $is_held")
  sb_settle 1
}

sb_submit() { # TASK SHARD_OFFSET JOB_NAME SCRIPT [SBATCH_OPTION...]
  sb_submit_ahead "$@"
  sb_settle 0
}

# scontrol makes one request for each job, so a long list is split over up to four parallel calls.
sb_release_held_jobs() {
  local IFS=, size=$((${#sb_held[@]} / 4 + 1)) start part pid pids=() status=0
  ((size < 16)) && size=16
  for ((start = 0; start < ${#sb_held[@]}; start += size)); do
    part=${sb_held[*]:start:size}
    scontrol release "$part" || { sleep 2 && scontrol release "$part"; } &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || status=1; done
  return $status
}

sb_release() {
  local answer
  [[ -e $sb_cancel_marker ]] && sb_refuse - 'the run was cancelled'
  sb_held=("${sb_held[@]}") # so far each id was its own index
  ((${#sb_held[@]} == 0)) || answer=$(sb_release_held_jobs 2>&1) ||
    sb_refuse - "scontrol could not release all the held jobs, and any that had started are cancelled: $answer"
  echo submitted >>"$sb_ledger"
}

# Sets sb_options to the first of the choices that Slurm would accept, or else to the last.
sb_choose_options() { # SCRIPT CHOICE...; a choice has one option on each line
  local script=$1
  while shift; do
    mapfile -t sb_options < <(printf %s "$1")
    (($# == 1)) || sbatch --test-only "${sb_options[@]}" "$script" >/dev/null 2>&1 && return
  done
}

# Cancels the jobs of a task whose preparation failed on the login node. Slurm then cancels their dependents.
sb_drop() { # JOB_ID...
  local answer id
  answer=$(scancel --quiet "$@" 2>&1) || sb_refuse - "$answer"
  for id; do unset "sb_held[id]"; done
}
