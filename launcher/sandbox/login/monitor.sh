# shellcheck shell=bash
# Watching and stopping a run's Slurm jobs, on the login node.
# A run's jobs are found by the ending of their names, which also finds a job whose id was never recorded.

# The arguments are lists with commas, and may be empty.
sb_query_queue() { # JOBS_TO_HASTEN JOBS_TO_CANCEL FORGOTTEN_JOBS
  local job queue
  local fields='JobArrayID:0|,State:0|,exit_code:0|,RestartCnt:0|,Name:0|,Reason:0'
  export SLURM_BITSTR_LEN=0 # do not shorten lists of array indices
  # Slurm delays a requeued job by two minutes. Only a command from outside the job can shorten that.
  for job in ${1//,/ }; do
    [[ $(squeue --noheader "--jobs=$job" --format=%r) =~ failed.requeued.held|JobHoldMaxRequeue ]] && scontrol release "$job"
    scontrol update "JobId=$job" StartTime=now+2
  done
  # shellcheck disable=SC2086  # one word for each job
  [[ ! $2 ]] || scancel --quiet ${2//,/ }
  # By user, not by id: squeue fails for an id that it has forgotten.
  if queue=$(squeue --noheader --all "--user=$UID" --states=all "--Format=$fields" 2>&1); then
    answer queue "$queue"
  else
    answer error "$queue"
  fi
  [[ $3 ]] || return 0
  answer history "$(sacct ${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"} --noheader --parsable2 --allocations --format=JobID,State,ExitCode,JobName "--jobs=$3" 2>/dev/null)"
}

sb_cancel() { # NAME_ENDING all|JOB_IDS MARKER...
  local marker queue id name said ids=()
  for marker in "${@:3}"; do : >>"$marker"; done
  [[ $2 ]] || return 0
  if ! queue=$(squeue --noheader --all "--user=$UID" '--format=%F %j' 2>&1); then
    answer error "$queue"
    return
  fi
  while read -r id name; do
    [[ $name == *"$1" && ($2 == all || ,$2, == *",$id,"*) ]] && ids+=("$id")
  done <<<"$queue"
  ((${#ids[@]})) || return 0
  said=$(scancel --quiet "${ids[@]}" 2>&1) || answer error "$said"
}

sb_remove_task_secrets() { # PATH_PREFIX...
  local prefix
  for prefix; do rm -f -- "$prefix"*; done
}

# A job that has written its result is about to end, so it gets a moment to end by itself.
sb_clear_queue() { # NAME_ENDING
  local round
  for round in {1..60}; do
    squeue --noheader --all "--user=$UID" --format=%j | grep -qF -- "$1" || return 0
    ((round == 3)) && sb_cancel "$1" all
    sleep 0.25
  done
}
