# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Hands a submission to an allocation. It runs on the login node.

source "${BASH_SOURCE[0]%/*/*}/slurm/submit.sh"

# Tasks get the environment and umask of `launcher run`, not those of `hold start`. The runner deletes the file.
sb_save_environment() { # SUBMISSION
  local mask
  mask=$(umask)
  (umask 077 && mkdir -p -- "$sb_secrets" && sb_umask=$mask env -0 >"$sb_secrets/environment-$1") ||
    sb_refuse - 'the job folder cannot be written'
}

# Creating the link is atomic, and fails if the idle hold has already removed its inbox.
sb_hand_to_hold() { # JOB SCRIPT FOLDER ENTRY
  echo "job - 0 $1 hold" >>"$sb_ledger"
  { [[ -O $3 ]] && ln -s -- "$2" "$3/inbox/$4"; } || sb_refuse - 'the hold has just ended; start another with "launcher hold start"'
}

# A job that `hold start` did not create has no inbox, so start the runner with an srun from this machine.
sb_hand_to_job() { # JOB SCRIPT LOG
  echo "job - 0 $1 job" >>"$sb_ledger"
  (
    while [[ ! -e $sb_cancel_marker && $(squeue --noheader "--jobs=$1" --format=%T) =~ PENDING|CONFIGURING ]]; do sleep 5; done
    # --whole, because the runner's own children must not be confined to one CPU.
    srun "--jobid=$1" --overlap --whole --nodes=1 --ntasks=1 --mem=0 --gres=none --mpi=none --job-name=launcher-runner \
      --export=ALL bash "$2" || SLURM_JOB_ID=$1 bash "$2" died
  ) </dev/null >>"$3" 2>&1 &
}
