# shellcheck shell=bash
# Asks Slurm whether it would run a job.

# For some seconds after its controller restarts, Slurm knows no node's state and says that no job fits. So wait for that.
sb_test_job() { # BATCH_SCRIPT [SBATCH_OPTION...]; prints what sbatch says
  local said
  said=$(printf %s "$1" | sbatch --test-only "${@:2}" 2>&1) && return
  [[ $said == *'node configuration is not available'* ]] || { printf %s "$said" && return 1; }
  while ((SECONDS < 30)) && [[ $(sinfo --noheader --all --Node --responding --states=unknown --format=%N 2>/dev/null) ]]; do
    sleep 1
  done
  printf %s "$1" | sbatch --test-only "${@:2}" 2>&1
}
