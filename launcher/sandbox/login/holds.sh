# shellcheck shell=bash
# Holds, from the login node. Slurm's queue is the only list of them: a hold is a job called launcher-hold.NAME.

sb_list_holds() {
  local queue line folder
  hash sbatch 2>/dev/null || { answer error 'there is no sbatch' && exit; }
  queue=$(squeue --noheader --all "--user=$UID" --states=PENDING,CONFIGURING,RUNNING,SUSPENDED \
    '--format=%j|%i|%T|%L|%D|%r|%Z' 2>&1) || { answer error "$queue" && exit; }
  while IFS= read -r line; do
    [[ $line == launcher-hold.* ]] || continue
    folder=${line#*|*|*|*|*|*|}
    answer "hold $line" "$(find "$folder"/{running,inbox} -name '[0-9]*-*-*.*' -type l -printf '%f\n' 2>/dev/null)"
  done <<<"$queue"
}

sb_start_hold() { # BASE NAME BATCH_SCRIPT
  local folder said
  unset CUDA_VISIBLE_DEVICES
  # Test first, because a plain sbatch would queue a job that is too large for its partition, and it would never start.
  said=$(printf %s "$3" | sbatch --test-only 2>&1) || { answer error "$said" && return; }
  { mkdir -p -- "$1" && folder=$(mktemp -d "$1/.hold-$2-XXXXXX") && mkdir -- "$folder"/{inbox,running}; } ||
    { answer error "$1 cannot be written" && return; }
  if said=$(printf %s "$3" | sbatch --parsable "--chdir=$folder" 2>&1); then
    answer job "${said##*$'\n'}"
  else
    rm -rf -- "$folder"
    answer error "$said"
  fi
}

sb_release_hold() { # JOB FOLDER
  local said
  said=$(scancel "$1" 2>&1) || { answer error "$said" && return; }
  [[ $2 == */.hold-* && -O $2 ]] && rm -rf -- "$2"
}

sb_describe_job() { # JOB
  local said
  answer uid "$UID"
  if said=$(scontrol show job "$1" 2>&1); then answer job "$said"; else answer error "$said"; fi
}

sb_await_runner() { # STEM; it has not begun if there is no log
  for _ in {1..300}; do
    [[ -e $1.log && ! -e $1.ended ]] || return 0
    sleep 0.05
  done
  answer error 'its runner is still stopping'
}
