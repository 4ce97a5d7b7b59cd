# shellcheck shell=bash disable=SC2154,SC2317  # sb_* variables come from the submit script, and so do the calls
# Overrides sbatch for slurm/submit.sh. Instead of submitting jobs, it adds dependencies to the held jobs that nemo-run
# queued. nemo-run itself can neither mix kinds of dependency nor cancel a half-submitted pipeline.

declare -A sb_nemo_ids=() # by job name

sb_list_nemo_jobs() {
  local id name queue
  queue=$(squeue --noheader --all --user="$UID" '--format=%F %j' 2>&1) || { echo "$queue" >>"$sb_nemo_complaint" && return 1; }
  while read -r id name; do
    [[ $name == *"$sb_name_ending" ]] && sb_nemo_ids[$name]=$id
  done <<<"$queue"
  return 0
}

sbatch() { # --parsable --job-name=NAME OPTION... SCRIPT SHARD_OFFSET
  local name=${2#--job-name=} id option is_held=
  # Shards that max_parallel throttles must share a job name, but nemo-run queued each under its own. Find it by that.
  [[ $name =~ ^(.*\.)[0-9]+(\.[^.]*\.[^.]*)$ ]] && name=${BASH_REMATCH[1]}${!#}${BASH_REMATCH[2]}
  if [[ $1 == --test-only || $name == *.prepare+* ]]; then # nemo-run queues no preparation, and no trial of one
    command sbatch "$@"
    return
  fi
  id=${sb_nemo_ids[$name]}
  if [[ ! $id ]]; then
    cat -- "$sb_nemo_complaint" 2>/dev/null || echo 'its job is no longer in the queue'
    return 1
  fi
  [[ $name == "${2#--job-name=}" ]] || scontrol update "JobId=$id" "Name=${2#--job-name=}" || return
  for option in "${@:3}"; do
    case $option in
      --hold) is_held=1 ;;
      --dependency=*) scontrol update "JobId=$id" "Dependency=${option#*=}" || return ;;
    esac
  done
  [[ $is_held ]] || scontrol release "$id" || return
  echo "$id"
}

# Never recover a job by name: it is in the queue even if setting its dependencies failed.
sb_find_job() { return 1; }

trap '(($? && ${#sb_nemo_ids[@]})) && scancel --quiet "${sb_nemo_ids[@]}"' EXIT # withdraws them unless all went well
sb_list_nemo_jobs || { sleep 2 && sb_list_nemo_jobs; }
