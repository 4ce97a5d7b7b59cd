# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables come from the preparation's script
# A preparation imports an image or installs requirements before the tasks start, in a CPU job or on the login node. It
# ends by writing $sb_outcome.done or $sb_outcome.failure.

source "${BASH_SOURCE[0]%/*/*}/attempt/setup.sh"
source "$sb_lib/slurm/variables.sh"
source "$sb_lib/images/cache.sh"

sb_end_preparation() { # STATUS [FIELD...]
  if (($1)); then
    sb_write_record "$sb_outcome.failure" "reason=$sb_complaint"
  else
    sb_write_record "$sb_outcome.done" "${@:2}" || exit 1
  fi
  exit "$1"
}

sb_begin_preparation() {
  umask "$sb_umask" # the caches of images and requirements are shared
  [[ -e $sb_cancel_marker ]] && exit 1
  exec >>"$sb_outcome.log" 2>&1
  trap 'exit 143' TERM # write no record: Slurm's job state gives the reason
}

# The tasks' scripts use the path sb_reference. If the digest was unknown at submission, that path becomes a symlink.
sb_prepare_image() {
  sb_begin_preparation
  sb_fetch_image && {
    [[ $sb_reference -ef $sb_file ]] || { mkdir -p -- "${sb_reference%/*}" && ln -sfn -- "$sb_file" "$sb_reference"; } ||
      sb_complain "$sb_reference cannot be written"
  }
  sb_status=$? sb_complaint="the image $sb_name could not be imported: $sb_complaint"
  sb_end_preparation $sb_status "digest=$sb_digest"
}

sb_install_for_shard() { # SHARD
  local status=1 input=$sb_secrets/$sb_task.command
  [[ -e $input ]] || input=/dev/null
  sb_shard=$1
  if sb_begin_attempt "${SLURM_JOB_ID:-login}" 0 && cd -- "$sb_attempt_dir"; then
    (export SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 && sb_exec_step) <"$input" >>launch.log 2>&1
    status=$?
  fi
  cat -- "$sb_attempt_dir"/{launch,rank-0}.log 2>/dev/null
  ((status == 0)) && return
  sb_read_field "$sb_attempt_dir/failure" reason || sb_value=$(tail -n 1 -- "$sb_attempt_dir/launch.log")
  sb_complain "its reqs could not be prepared on $HOSTNAME: ${sb_value% on node 0}"
}

# The script defines sb_exec_step: a task with the same sandbox and requirements, and no command.
sb_prepare_requirements() { # SHARD...
  local shard status=0
  sb_begin_preparation
  trap 'rm -rf -- "$sb_secrets/$sb_task.command" "$sb_job_code"{,.files,.lock} "${sb_job_scratch:?}/${sb_task:?}"' EXIT
  for shard in "$@"; do
    sb_install_for_shard "$shard" || { status=1 && break; }
  done
  sb_end_preparation $status
}
