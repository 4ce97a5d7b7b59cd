# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables come from the submit script
# Submits a pipeline, all or nothing. It runs on the login node, and ends properly by itself
# if the launcher or the connection dies. Each accepted job is a line of $sb_ledger.
#
# The first jobs are held until the last is accepted: a refusal then wastes no work, and no parent
# can end and be forgotten before its child is known, which Slurm would take for a success.

sb_ids=() sb_held=() sb_unprepared=()

sb_refuse() { # TASK MESSAGE
  # The marker stops a job that Slurm accepted without saying so.
  : >"$sb_cancel_marker"
  ((${#sb_ids[@]})) && scancel --quiet "${sb_ids[@]}"
  rm -rf -- "$sb_secrets"
  printf 'refused %s %s\n' "$1" "${2//$'\n'/ }" >>"$sb_ledger"
  exit 1
}

# sbatch can time out although the job was accepted. Sending it again would double it.
sb_find_job() { # NAME
  local id
  for _ in 1 2 3; do
    read -r id < <(squeue --noheader --user="$UID" --states=all --name="$1" --format=%F 2>/dev/null)
    [[ $id ]] && echo "$id" && return
    sleep 1
  done
  return 1
}

sb_submit() { # TASK SHARD_OFFSET JOB_NAME SCRIPT [SBATCH_OPTION...]
  local answer id pattern=$'(^|\n)([0-9]+)(;[^\n]*)?($|\n)'
  [[ -e $sb_cancel_marker ]] && sb_refuse "$1" 'the run was cancelled'
  if answer=$(sbatch --parsable --job-name="$3" "${@:5}" "$4" "$2" 2>&1) && [[ $answer =~ $pattern ]]; then
    id=${BASH_REMATCH[2]}
  elif [[ $answer == *'submission failed'* && $answer != *imed\ out* && $answer != *[Ss]ocket* &&
    $answer != *transmitted* && $answer != *[Cc]onnect* ]] || ! id=$(sb_find_job "$3"); then
    sb_refuse "$1" "$answer"
  fi
  sb_ids+=("$id")
  [[ $5 == --hold ]] && sb_held+=("$id")
  echo "job $1 $2 $id $3" >>"$sb_ledger" || sb_refuse "$1" 'the job folder cannot be written'
}

# scontrol asks for one job after another, so a long list goes in up to four parts at once.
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
  sb_held=("${sb_held[@]}") # sb_drop leaves gaps
  ((${#sb_held[@]} == 0)) || answer=$(sb_release_held_jobs 2>&1) || sb_refuse - "$answer"
  echo submitted >>"$sb_ledger"
}

# Some partitions take no job without a GPU.
sb_option_if_refused() { # SCRIPT OPTION
  sbatch --test-only "$1" >/dev/null 2>&1 || echo "$2"
}

# For the jobs of a task whose preparation on this machine has failed. Slurm drops their dependents.
sb_drop() { # JOB_ID...
  local answer index
  answer=$(scancel --quiet "$@" 2>&1) || sb_refuse - "$answer"
  for index in "${!sb_held[@]}"; do
    [[ " $* " == *" ${sb_held[index]} "* ]] && unset "sb_held[index]"
  done
}
