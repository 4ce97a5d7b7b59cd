# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared with the batch script
# The body of every batch script: one attempt, its steps, its clock, and what follows a failure.
# The batch script defines sb_start_step, which runs the srun of one step.

source "${BASH_SOURCE[0]%/*/*}/attempt/attempt.sh"
source "$sb_lib/lib/processes.sh"

sb_stop_grace=10
sb_requeue_margin=5 # a job that Slurm times out has failed for its dependents, so it asks in time

# In an array, the plain id of one shard is also the id of the whole.
sb_job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
sb_job=${sb_job:-$SLURM_JOB_ID}

# For containers: srun would hand them the whole environment of the launching shell.
sb_keep_only_runtime_variables() {
  local sb_name
  for sb_name in "${sb_node_variables[@]}"; do
    [[ ${!sb_name+set} ]] && export "sb_node_value_$sb_name=${!sb_name}"
  done
  if [[ ! -e /dev/nvidiactl && ! $sb_on_login_node ]]; then
    export NVIDIA_VISIBLE_DEVICES=void # a CUDA image asks for the driver, which a CPU node lacks
  elif [[ $sb_wants_gpus ]]; then      # any other image does not ask. Slurm hides the GPUs of others
    export NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=${NVIDIA_DRIVER_CAPABILITIES:-compute,utility,video}
  fi
  for sb_name in $(compgen -e); do
    case $sb_name in
      SLURM* | PMI* | CUDA_VISIBLE_DEVICES | ROCR_VISIBLE_DEVICES | HOME | USER | LOGNAME | sb_*) ;;
      PATH | LD_LIBRARY_PATH | TMPDIR | TERM | XDG_* | NVIDIA_* | MELLANOX_* | ENROOT_* | APPTAINER_* | SSL_CERT_* | DOCKER_* | \
        http_proxy | https_proxy | no_proxy | all_proxy | HTTP_PROXY | HTTPS_PROXY | NO_PROXY)
        export "sb_outer_$sb_name=${!sb_name}"
        ;;
      *) export -n "${sb_name?}" ;;
    esac
  done
  for sb_name in $(compgen -A function); do export -nf "${sb_name?}"; done
}

sb_launch_step() { # STEP; in the background
  local log=launch.log input=$sb_secrets/$sb_task.command
  [[ $1 == command ]] || log=services/$1/launch.log input=$sb_secrets/$sb_task.${1%.*}.service
  [[ -e $input ]] || input=/dev/null
  sb_start_step "$1" <"$input" >>"$log" 2>&1 &
  sb_step_names+=("$1") sb_step_pids+=($!)
}

sb_seconds_left() { # sets sb_left, to nothing if there is no limit
  local pattern='^(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$'
  sb_left=
  [[ $(squeue --noheader --jobs="$sb_job" --format=%L 2>/dev/null) =~ $pattern ]] || return 0
  set -- "${BASH_REMATCH[@]}"
  sb_left=$(((10#0$3 * 24 + 10#0$5) * 3600 + 10#$6 * 60 + 10#$7))
}

# Slurm's clock is coarse and never requeues. Ours runs only where that matters.
sb_set_deadline() {
  sb_deadline=
  if ((sb_time_limit % 60)); then
    sb_deadline=$sb_time_limit
  elif [[ ! $sb_signal ]] && ((sb_retries + sb_continuations == 0)); then
    return
  fi
  sb_seconds_left
  [[ $sb_left ]] || return 0
  sb_left=$((SECONDS + sb_left))
  ((sb_retries + sb_continuations)) && sb_left=$((sb_left - sb_requeue_margin))
  [[ $sb_deadline ]] && ((sb_deadline < sb_left)) || sb_deadline=$sb_left
}

sb_request_requeue() {
  [[ $sb_requeued ]] && return
  # Slurm would also requeue a job that has been cancelled.
  [[ -e $sb_cancel_marker || $(squeue --noheader --jobs="$sb_job" --format=%T) == COMPLETING ]] && return 1
  for _ in 1 2 3; do
    scontrol requeue "$sb_job" && sb_requeued=1 && return
    sleep 2
  done
  return 1
}

sb_stop_steps() {
  sb_kill_at=${sb_kill_at:-$((SECONDS + sb_stop_grace))}
}

# srun answers TERM by killing the ranks outright, so they get WINCH, which each turns into one TERM
# for its command. It is repeated, because a step that is still starting misses it.
sb_press_stop() {
  if ((SECONDS >= sb_kill_at)); then
    kill -TERM "${sb_step_pids[@]}" 2>/dev/null
  elif ((SECONDS >= sb_ask_again_at)); then
    sb_ask_again_at=$((SECONDS + 3))
    scancel --quiet --signal="$(kill -l WINCH)" "$sb_job"
  fi
}

sb_mind_clock() {
  [[ $sb_deadline ]] || return 0
  [[ $sb_signal && ! $sb_warned ]] && ((SECONDS >= sb_deadline - sb_signal_lead)) || ((SECONDS >= sb_deadline)) ||
    return 0
  sb_command_has_ended && return # in time; only its container is left to go
  sb_set_deadline # an administrator may have given the job more time
  [[ $sb_deadline ]] || return 0
  if [[ $sb_signal && ! $sb_warned ]]; then
    ((SECONDS >= sb_deadline - sb_signal_lead)) || return 0
    sb_warned=1
    ((sb_continuations)) && sb_claim_failure time 'time limit' phase=command
    : >warned # for the ranks that are still starting
    scancel --quiet --signal=URG "$sb_job"
  elif ((SECONDS >= sb_deadline)); then
    sb_deadline=
    sb_claim_failure time 'time limit' phase=command
    sb_plan_next "$sb_attempt"
    { [[ $sb_next ]] && sb_request_requeue; } || sb_stop_steps
  fi
}

# Sets sb_ended_step and sb_ended_status from the first step to end. The command is listed first.
sb_find_ended_step() {
  local index
  for index in "${!sb_step_pids[@]}"; do
    kill -0 "${sb_step_pids[index]}" 2>/dev/null && continue
    # The command's srun takes a moment to follow its ranks.
    ((index)) && sb_command_has_ended && return 1
    sb_collect "${sb_step_pids[index]}"
    sb_ended_status=$sb_status sb_ended_step=${sb_step_names[index]}
    return 0
  done
  return 1
}

# The ranks have all ended, and a large container takes longer to remove than their grace lasts.
sb_is_clearing_up() {
  local step
  ((SECONDS < sb_kill_at + 120)) && sb_command_has_ended || return 1
  for step in "${sb_service_steps[@]}"; do [[ -e services/$step/rank-0.exit ]] || return 1; done
}

sb_supervise_steps() {
  while [[ $sb_ended_step ]] || sb_find_ended_step; sb_any_alive "${sb_step_pids[@]}"; do
    if [[ $sb_ended_step ]]; then
      [[ $sb_ended_step == command ]] || sb_claim_step_failure "$sb_ended_step" "$sb_ended_status"
      [[ $sb_terminated ]] || sb_stop_steps
    else
      sb_mind_clock
    fi
    [[ $sb_kill_at ]] && ! sb_is_clearing_up && sb_press_stop
    sb_await_event
  done
  [[ $sb_ended_step ]] || sb_find_ended_step
  sb_discard "$sb_tick"
}

sb_on_term() {
  sb_terminated=1
  if [[ -e $sb_cancel_marker ]]; then
    sb_claim_failure cancel cancelled phase=command
  else # cancelled by hand, preempted or out of time: only the scheduler knows which
    sb_claim_failure interrupted 'stopped by Slurm' phase=command
  fi
}

# Slurm signals the steps before the batch script, so their end may be the first news.
sb_await_own_term() {
  [[ $sb_ended_status == 0 || -e failure ]] && return
  grep -qs -e '^stopped=1' -e '\*\*\* STEP .* CANCELLED' rank-*.exit launch.log || return 0
  for _ in {1..20}; do
    [[ $sb_terminated ]] || sleep 0.1
  done
  # At the start of a preemption's grace time, it signals the steps alone.
  grep -qs '^stopped=1' rank-*.exit && sb_claim_failure interrupted 'stopped by Slurm' phase=command
}

sb_check_secrets() {
  local name
  for name in "${sb_secret_names[@]}"; do
    [[ -e $sb_secrets/$sb_task.$name ]] ||
      sb_fail_setup 'its secrets are gone, since it had ended once; use "launcher resume"' || return
  done
}

# The last shard to end removes them.
sb_release_secrets() {
  ((${#sb_secret_names[@]})) && : >"$sb_secrets/$sb_task.ended-$sb_shard" || return 0
  sb_count_files "$sb_secrets" "$sb_task.ended-*"
  if ((sb_count >= sb_submitted_shards)); then rm -f -- "$sb_secrets/$sb_task".*; fi
}

sb_run_job() { # SHARD
  local step
  sb_shard=$1 sb_step_names=() sb_step_pids=()
  [[ -e $sb_cancel_marker ]] && exit 1
  if sb_begin_attempt "$SLURM_JOB_ID" "${SLURM_RESTART_COUNT:-0}" && sb_check_secrets && cd -- "$sb_attempt_dir"; then
    trap sb_on_term TERM
    sb_set_deadline
    for step in command "${sb_service_steps[@]}"; do sb_launch_step "$step"; done
    sb_supervise_steps
    sb_await_own_term
  fi
  if sb_finish_attempt "${sb_ended_step:-command}" "${sb_ended_status:-1}"; then
    sb_status=0
  else
    sb_read_field "$sb_attempt_dir/failure" exit_code
    [[ $sb_value =~ ^[1-9][0-9]{0,2}$ ]] && sb_status=$sb_value || sb_status=1
    # What Slurm stopped is Slurm's to requeue. Asking for it would undo a cancellation.
    [[ $sb_next && ! $sb_terminated ]] && sb_request_requeue
  fi
  # Where Slurm stopped a job that it may start again, the next command on the run clears up.
  [[ $sb_requeued ]] || { [[ $sb_terminated && ! -e $sb_cancel_marker ]] && ((sb_requeue + sb_retries + sb_continuations)); } ||
    sb_release_secrets
  exit "$sb_status"
}
