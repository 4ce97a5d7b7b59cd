# shellcheck shell=bash
# Asking Slurm what it offers, and starting a submission.

source "${BASH_SOURCE%/*}/trial.sh"

sb_survey_slurm() { # NEEDS_ARRAY_LIMITS
  hash sbatch 2>/dev/null || { answer no_slurm 1 && exit; }
  [[ $1 ]] && answer array_limits "$(sb_array_limits)"
}

sb_array_limits() {
  scontrol show config 2>/dev/null | grep -oE '(MaxArraySize *= |max_array_tasks=)[0-9]+' | grep -oE '[0-9]+'
}

# The first runtime that is found ends the search. DETECTION is the runtime's own test, never user text.
sb_detect_runtime() { # NAME DETECTION
  eval "$2" 2>/dev/null && answer runtime "$1" && exit
}

# An empty PARTITION is the default one, which sinfo marks with a star.
sb_report_architectures() { # PARTITION...
  local listing wanted partition node nodes architecture
  listing=$(sinfo --noheader --Node '--format=%P %N' 2>/dev/null)
  for wanted; do
    # Up to 20 nodes, because a node that is powered down has not reported its architecture.
    nodes=$(while read -r partition node; do
      [[ ${partition%\*} == "${wanted%%,*}" || (! $wanted && $partition == *\*) ]] && echo "$node"
    done <<<"$listing" | head -n 20)
    architecture=$([[ $nodes ]] && scontrol show node "${nodes//$'\n'/,}" | grep -m 1 -oE '\bArch=\w+')
    architecture=${architecture:-$(uname -m)}
    answer "partition $wanted" "${architecture#Arch=}"
  done
}

sb_try_job() { # TASK BATCH_SCRIPT [SBATCH_OPTION...]
  local said
  said=$(sb_test_job "${@:2}") || answer "$1" "$said"
}

# Tests COUNT jobs as one array. An array is capped at MaxArraySize, so a higher submit limit goes unnoticed.
sb_try_many() { # TASK BATCH_SCRIPT COUNT
  local count=$3 limit
  for limit in $(sb_array_limits); do ((count > limit)) && count=$limit; done
  ((count < 2)) || sb_try_job "$1" "$2" "--array=0-$((count - 1))"
}

sb_try_preparation() { # TASK OPTION_IF_REFUSED SBATCH_OPTION...
  local said
  said=$(sb_test_job '' "${@:3}" --wrap=:) || said=$(sb_test_job '' "${@:3}" ${2:+"$2"} --wrap=:) ||
    answer "$1" "for the job that fetches its image or reqs (prepare_on): $said"
}

# printf is built into bash, so the secrets appear in no command line.
sb_store_secrets() { # FILE RECORD...
  (umask 077 && mkdir -p -- "${1%/*}" && printf '%s\0' "${@:2}" >"$1") || {
    rm -rf -- "${1%/*}"
    answer no_secrets 1
    exit
  }
}

sb_open_ledger() { # LEDGER
  : >>"$1" || exit
}

# The script gets its own process group and ignores a hang-up, so it finishes even if the launcher dies.
sb_run_submit_script() { # SCRIPT LEDGER LOG
  unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES # they describe this machine, not the job's
  trap '' HUP PIPE
  set -m
  bash "$1" >>"$3" 2>&1 &
  wait
  answer ledger "$(cat -- "$2")"
  answer log "$(tail -n 3 -- "$3")"
}

# One line for each kind of node in each partition. A star marks the default partition.
sb_report_node_kinds() {
  answer nodes "$(sinfo --noheader --all --exact --format='%P|%D|%c|%m|%G|%l|%F' 2>/dev/null)"
}

# Asks sacct, because squeue does not show where a requeued job ran before.
sb_report_failed_nodes() { # JOB
  answer nodes "$(sacct ${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"} --noheader --parsable2 --allocations --duplicates \
    --format=NodeList "--jobs=$1" 2>/dev/null | grep -v '^None' | sort -u)"
}

sb_write_line() { # FILE TEXT
  printf '%s\n' "$2" >"$1"
}
