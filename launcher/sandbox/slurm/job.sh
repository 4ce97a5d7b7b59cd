# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The attempt loop's driver for a Slurm job of its own. Another attempt is a requeue of the job.

source "${BASH_SOURCE[0]%/*}/srun.sh"

sb_requeue_margin=5 # once Slurm has timed a job out, its dependents are cancelled, so we requeue earlier

sb_await_steps() {
  sb_collect_ended_steps || { sb_await_event && sb_collect_ended_steps; }
  sb_now=$SECONDS
  ((${#sb_step_pids[@]})) || ! sb_discard "$sb_tick"
}

# "stop" is sent as WINCH. Slurm might deliver TERM to every process of a rank, and the command must get only one.
sb_order_ranks() {
  local signal=URG listing id ids=("$sb_job")
  case $1 in stop) signal=WINCH ;; kill) signal=HUP ;; esac
  # While part of an array is pending, scancel takes a signal to an element as refused, and retries for 95 s.
  if [[ $SLURM_ARRAY_JOB_ID ]]; then
    listing=$(squeue --noheader --steps "--jobs=$sb_job" --format=%i) || return
    ids=()
    while read -r id; do [[ $id == "$sb_job".[0-9]* ]] && ids+=("$id"); done <<<"$listing"
  fi
  ((${#ids[@]} == 0)) || scancel --quiet --signal="$(kill -l $signal)" "${ids[@]}"
}

sb_ask_when_job_ends() { # sets sb_job_ends, to nothing if there is no limit
  local left pattern=$'(^|\n)(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$'
  left=$(squeue --noheader --jobs="$sb_job" --format=%L 2>/dev/null) || return
  [[ $left == *UNLIMITED ]] && sb_job_ends= && return
  [[ $left =~ $pattern ]] || return
  set -- "${BASH_REMATCH[@]:2}"
  sb_job_ends=$((SECONDS + ((10#0$2 * 24 + 10#0$4) * 3600 + 10#$5 * 60 + 10#$6)))
}

# Slurm's limit has whole minutes, and Slurm never requeues a job that reaches it. So we keep our own deadline, but only
# if the task has a warning signal, further attempts, or a limit that is not whole minutes.
sb_update_deadline() {
  local margin=$((sb_retries + sb_continuations ? sb_requeue_margin : 0)) status=0
  [[ $sb_signal ]] || ((margin || sb_time_limit % 60)) || return 0
  sb_ask_when_job_ends || status=1 # on failure, keep the last answer, or at first the task's own limit
  sb_deadline=${sb_job_ends:+$((sb_job_ends - margin))}
  if ((sb_time_limit % 60)) && [[ ! $sb_deadline || $sb_deadline -gt $sb_time_limit ]]; then
    sb_deadline=$sb_time_limit
  fi
  return $status
}

sb_book_next_attempt() {
  local said
  [[ $sb_requeued ]] && return
  # Check first, because scontrol would requeue even a job that was cancelled.
  sb_is_cancelled || [[ $(squeue --noheader --jobs="$sb_job" --format=%T) == COMPLETING ]] && return 1
  for _ in 1 2 3; do
    said=$(scontrol requeue "$sb_job" 2>&1) && sb_requeued=1 sb_scheduler_is_stopping=1 && return
    sleep 2
  done
  [[ -e $sb_attempt_dir/not-requeued ]] || sb_write_record "$sb_attempt_dir/not-requeued" "reason=$said"
  return 1
}

sb_user_allows_requeue() { ((sb_requeue + sb_retries + sb_continuations)); }

# Requeues the job with the faulty node excluded. Fails if no other node could run it, or if Slurm refuses.
sb_leave_faulty_node() {
  local nodes
  nodes=$(squeue --noheader --jobs="$sb_job" --format=%x) || return
  nodes=${nodes:+$nodes,}$sb_site_host
  sbatch --test-only "--exclude=$nodes" "$0" >/dev/null 2>&1 || return
  sb_user_allows_requeue || scontrol update "JobId=$sb_job" Requeue=1 || return
  sb_book_next_attempt || { sb_forbid_requeue && return 1; }
  # Slurm accepts ExcNodeList only once the job is pending again, and by then it is sending TERM to this script.
  trap '' TERM
  scontrol update "JobId=$sb_job" "ExcNodeList=$nodes"
  return 0
}

# Turns requeueing off unless the task allows it. Every job is submitted with --requeue, because otherwise Slurm cancels
# a job whose launch fails.
sb_forbid_requeue() {
  sb_user_allows_requeue || scontrol update "JobId=$sb_job" Requeue=0
  return 0
}

# A fallback for sites that refuse Requeue=0. Succeeds if this is a restart of a command that may already have run.
sb_is_unwanted_rerun() {
  local folder
  ((SLURM_RESTART_COUNT)) && ! sb_user_allows_requeue || return 1
  for folder in "$sb_records/$sb_shard"/*; do
    sb_read_field "$folder/started" submission && [[ $sb_value == "$sb_submission" ]] &&
      ! sb_read_field "$folder/result" site_fault && return
  done
  return 1
}

# The first restart is in this allocation, which costs no wait in the queue.
sb_restarts_here() {
  [[ $sb_next == restart && ! $sb_terminated ]] && ! sb_is_cancelled || return 1
  ((sb_restarts > 1)) && sb_leave_faulty_node && return 1
  sb_sweep_nodes
  sleep "$sb_restarts"
  [[ ! $sb_terminated ]]
}

sb_on_term() {
  sb_terminated=1 sb_scheduler_is_stopping=1
  if sb_is_cancelled; then
    sb_claim_failure cancel cancelled phase=command
  else # cancelled by hand, preempted or out of time: only the scheduler knows which
    sb_claim_failure interrupted 'stopped by Slurm' phase=command
  fi
}

# Slurm signals the steps before the batch script. If the steps were stopped, wait briefly to see whether Slurm did it.
sb_explain_end() {
  [[ $sb_ended_status == 0 ]] || sb_attempt_has_failed && return
  # srun also stops the other ranks when one of them fails to start.
  grep -qsE 'Exited with exit code ([0-9]{1,2}|12[0-7])$|Task launch for .* failed' launch.log &&
    sb_step_lacks_a_rank command "$sb_attempt_dir" && return
  grep -qs -e '^stopped=1' -e '\*\*\* STEP .* CANCELLED' rank-*.exit launch.log || return 0
  for _ in {1..20}; do
    [[ $sb_terminated ]] || sleep 0.1
  done
  # At the start of a preemption's grace time, Slurm signals only the steps.
  grep -qs '^stopped=1' rank-*.exit && sb_claim_failure interrupted 'stopped by Slurm' phase=command
}

# Slurm can kill a step before its container is removed. The leftover fills the node's disk, and
# under pyxis it has the very name that the requeued job needs.
sb_sweep_nodes() {
  ((${#sb_runtimes_to_sweep[@]})) || return 0
  srun --quiet --overlap --immediate=5 --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --export=ALL \
    bash "$sb_lib/containers/sweep.sh" "${sb_runtimes_to_sweep[@]}" 2>/dev/null
}

sb_list_nodes() { # sets sb_task_nodes
  sb_task_nodes=("$SLURM_JOB_NODELIST")
  ((SLURM_JOB_NUM_NODES > 1)) || return 0
  mapfile -t sb_task_nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
  ((${#sb_task_nodes[@]} == SLURM_JOB_NUM_NODES)) || sb_fail_setup "scontrol cannot list the job's nodes"
}

# Before 26.05.3, an overlapping step that asks for a number of GPUs can lose those on a socket where the job has no
# core. A request by socket counts as no number, and gets them all. But it inflates the step's GPUs in the accounts, so
# it is made only after a trial step has lost some.
sb_reach_every_gpu() { # sets sb_gpu_options
  local count
  [[ $sb_wants_gpus && $SLURM_JOB_GPUS == *,* && ! $sb_binds_gpus ]] || return 0
  for count in $(srun --quiet --overlap --immediate=30 "--ntasks=$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --mem=0 \
    --mpi=none --export=ALL printenv SLURM_GPUS_ON_NODE </dev/null 2>/dev/null); do
    [[ $count =~ ^[0-9]+$ && $count -lt $((sb_job_gpus / SLURM_JOB_NUM_NODES)) ]] || continue
    export SLURM_GPUS_PER_SOCKET=1 # as an option, it would draw a warning
    sb_gpu_options=(${sb_other_gres:+"--gres=$sb_other_gres"})
    [[ $SLURM_GPUS_PER_NODE ]] && sb_gpu_options+=("--export=ALL,SLURM_GPUS_PER_NODE=$SLURM_GPUS_PER_NODE")
    unset SLURM_GPUS_PER_NODE SLURM_CPUS_PER_GPU
    return
  done
}

sb_prepare_steps() {
  sb_require_secrets && cd -- "$sb_attempt_dir" || return
  ((SLURM_RESTART_COUNT)) && sb_sweep_nodes
  ((${#sb_service_steps[@]} == 0)) || sb_list_nodes || return
  sb_reach_every_gpu
  trap sb_on_term TERM
}

sb_job_may_start_again() {
  [[ $sb_requeued ]] ||
    { [[ $sb_terminated ]] && ! sb_is_cancelled && sb_user_allows_requeue; }
}

sb_run_job() { # SHARD
  local status=0
  sb_shard=$1 sb_step_names=() sb_step_pids=() sb_job_ends=
  ((sb_time_limit)) && sb_job_ends=$((sb_time_limit + (60 - sb_time_limit % 60) % 60))
  sb_is_cancelled && exit 1
  sb_forbid_requeue
  sb_is_unwanted_rerun && exit 1
  until sb_run_attempt "$SLURM_JOB_ID" "${SLURM_RESTART_COUNT:-0}"; do
    sb_restarts_here && continue
    sb_read_field "$sb_attempt_dir/failure" exit_code
    [[ $sb_value =~ ^[1-9][0-9]{0,2}$ ]] && status=$sb_value || status=1
    # Do not requeue a job that Slurm stopped: that is Slurm's decision, and our request could undo a cancellation.
    [[ $sb_next && ! $sb_terminated ]] && sb_book_next_attempt
    break
  done
  sb_job_may_start_again || sb_release_secrets # otherwise a later command on the run deletes them
  [[ ! $sb_scheduler_is_stopping ]] && ((status || ${#sb_service_steps[@]})) && sb_sweep_nodes
  exit "$status"
}
