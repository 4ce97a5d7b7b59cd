# shellcheck shell=bash
# Holds, from the login node. Slurm's queue is the only list of them: a hold is a job called launcher-hold.NAME.

source "${BASH_SOURCE%/*}/trial.sh"

sb_squeue_own_jobs() { # FORMAT
  squeue --noheader --all "--user=$UID" --states=PENDING,CONFIGURING,RUNNING,SUSPENDED "--format=$1" 2>&1
}

sb_list_holds() {
  local queue line folder
  hash sbatch 2>/dev/null || { answer error 'there is no sbatch' && exit; }
  queue=$(sb_squeue_own_jobs '%j|%i|%T|%L|%D|%r|%Z') || { answer error "$queue" && exit; }
  while IFS= read -r line; do
    [[ $line == launcher-hold.* ]] || continue
    folder=${line#*|*|*|*|*|*|}
    answer "hold $line" "$(find "$folder"/{running,inbox} -name '[0-9]*-*-*.*' -type l -printf '%f\n' 2>/dev/null)"
  done <<<"$queue"
}

sb_start_hold() { # BASE NAME BATCH_SCRIPT
  local folder said
  unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES
  # Test first, because a plain sbatch would queue a job that is too large for its partition, and it would never start.
  said=$(sb_test_job "$3") || { answer error "$said" && return; }
  { mkdir -p -- "$1" && folder=$(mktemp -d "$1/.hold-$2-XXXXXX") && mkdir -- "$folder"/{inbox,running}; } ||
    { answer error "$1 cannot be written" && return; }
  if said=$(printf %s "$3" | sbatch --parsable "--chdir=$folder" 2>&1); then
    answer job "${said##*$'\n'}"
  else
    rm -rf -- "$folder"
    answer error "$said"
  fi
}

# Waits for the containers of tasks that have just succeeded (see hold/removal.sh). Slurm would kill a slow removal.
sb_await_removals() { # FOLDER
  local marker
  while IFS= read -r -d '' marker; do
    while [[ -e $marker ]] && ((SECONDS < 100)); do sleep 0.1; done
  done < <(find "$1" -maxdepth 1 -name '*removing-[0-9]*' -mmin -3 -print0 2>/dev/null)
}

sb_release_hold() { # JOB FOLDER
  local said
  sb_await_removals "$2"
  said=$(scancel "$1" 2>&1) || { answer error "$said" && return; }
  [[ $2 == */.hold-* && -O $2 ]] && rm -rf -- "$2"
}

# Answers an empty job_id if there is no hold of that name.
sb_describe_allocation() { # HOLD_OR_JOB
  local job=$1 said name
  if [[ ! $1 =~ ^[0-9]+$ ]]; then
    said=$(sb_squeue_own_jobs '%i %j') || { answer job_id "$1" && answer error "$said" && return; }
    while read -r job name && [[ $name != "launcher-hold.$1" ]]; do :; done <<<"$said"
  fi
  answer job_id "$job"
  answer uid "$UID"
  [[ $job ]] || return 0
  said=$(scontrol --details show job "$job" 2>&1) || { answer error "$said" && return; }
  answer job "JobId=${said#*JobId=}" # without the warnings that scontrol may print first
}

sb_await_runner() { # STEM; it has not begun if there is no log
  [[ -e $1.ended ]] || sb_await_removals "${1%/*}"
  for _ in {1..300}; do
    [[ -e $1.log && ! -e $1.ended ]] || return 0
    sleep 0.05
  done
  answer error 'its runner is still stopping'
}
