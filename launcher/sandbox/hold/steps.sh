# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The attempt loop's driver in an allocation that tasks share. Unlike slurm/job.sh, it keeps its own clock, signals only
# its own steps, and runs the next attempt itself.

source "${BASH_SOURCE[0]%/*/*}/slurm/srun.sh"
source "$sb_lib/hold/removal.sh"
((${#sb_service_steps[@]} == 0)) || source "$sb_lib/hold/seating.sh"

sb_step_name=$sb_task.$$.$RANDOM.$sb_run_id

sb_update_deadline() { :; } # sb_mind_allocation sets it
sb_book_next_attempt() { :; }

sb_order_ranks() {
  local signal=URG listing id name ids=()
  case $1 in stop) signal=WINCH ;; kill) signal=HUP ;; esac
  listing=$(squeue --noheader --steps "--jobs=$sb_job" '--format=%i %j') || return
  while read -r id name; do [[ $name == "$sb_step_name" ]] && ids+=("$id"); done <<<"$listing"
  if ((${#ids[@]})); then
    scancel --quiet --signal="$(kill -l $signal)" "${ids[@]}"
  elif [[ $1 != warn && ! $sb_is_placed ]]; then # it still waits for room
    sb_abandon_steps
  fi
}

sb_on_term() {
  sb_terminated=$((SECONDS + 1)) sb_scheduler_is_stopping=1
  [[ -e $sb_attempt_dir/result ]] && return
  sb_is_cancelled && sb_claim_failure cancel cancelled phase=command
  sb_claim_failure interrupted 'its allocation ended' phase=allocation
}

sb_mind_neighbours() { # stops if the user cancelled, or if the runner died (which closes standard input)
  if sb_is_cancelled; then
    sb_must_stop=1
    sb_claim_failure cancel cancelled phase=command
  elif read -r -t 0; then
    sb_must_stop=1 sb_is_last_attempt=1
    sb_claim_failure lost "the run's runner died (the process that starts its tasks in the allocation); continue with \`launcher resume\`" phase=allocation
  fi
  # If the TERM did not come from Slurm, nobody is stopping the steps, so do that here after the grace time.
  [[ $sb_terminated ]] && ((SECONDS > sb_terminated + sb_stop_grace)) && sb_scheduler_is_stopping='' sb_must_stop=1
}

sb_note_waiting() {
  ((SECONDS < sb_asked_at + 2)) || [[ -e waiting ]] || : >waiting
}

sb_keep_waiting() { # SECONDS; fails if the attempt has to stop
  sb_mind_neighbours
  [[ ! $sb_must_stop && ! $sb_terminated ]] || return 1
  sb_note_waiting
  sleep "$1"
}

# After an srun that started no rank. Succeeds if Slurm refused it only because of its neighbours, and there is room now.
sb_outwait_neighbours() { # LOG
  local reason="it needs $sb_shortage"
  [[ $sb_futile_tries ]] || source "$sb_lib/hold/busy.sh"
  sb_was_refused_room "$1" || return
  if [[ ! $sb_shortage ]]; then # an allocation that was still queued at submission may turn out too small
    reason=$(tail -n 1 -- "$1") reason=${reason##*: }
    echo 'launcher: note: other steps may be using what this task needs, so it waits for room' >>"$1"
    sb_await_room sb_keep_waiting "${sb_room[@]}" && return
  fi
  sb_explain_end
  sb_claim_failure launch "Slurm found no room for it in the allocation: $reason" phase=launch exit_code=1
  return 1
}

# Slurm has started the step. The task's time limit counts from now.
sb_note_placed() {
  local now
  sb_is_placed=1
  [[ -e waiting ]] && sb_write_record placed
  ((sb_time_limit)) && sb_deadline=$((SECONDS + sb_time_limit + 1))
  printf -v now '%(%s)T' -1
  [[ $sb_allocation_ends ]] && ((sb_time_limit && now + sb_time_limit > sb_allocation_ends)) &&
    echo "launcher: warning: the allocation ends in $((sb_allocation_ends - now)) s, before this task's time limit" >>launch.log
  return 0
}

sb_mind_allocation() {
  local now
  if [[ ! $sb_is_placed ]]; then
    sb_count_files . 'rank-*.log'
    if ((sb_count)); then sb_note_placed; else sb_note_waiting; fi
  elif [[ $sb_signal && $sb_allocation_ends && ! $sb_warned ]]; then
    printf -v now '%(%s)T' -1
    ((now < sb_allocation_ends - sb_signal_lead)) || { sb_is_last_attempt=1 && sb_warn_of_time_limit allocation; }
  fi
}

# Nothing wakes the loop when a rank ends, so it looks often during a short attempt, and most often just after a rank starts.
# An array has too many loops for that, because each pause starts a process.
sb_choose_pause() { # sets sb_pause
  local age=$((SECONDS - sb_asked_at))
  sb_pause=
  if [[ $sb_is_array ]]; then
    ((age > 1)) || sb_pause=1
  elif [[ $sb_may_end_before_removal ]]; then
    if ((age < 3)); then sb_pause=0.02; elif ((age < 10)); then sb_pause=0.1; fi
    [[ $sb_is_placed ]] && ((++sb_quick_looks <= 10)) && sb_pause=0.005
  fi
}

sb_await_steps() {
  sb_choose_pause
  sb_collect_ended_steps || { sb_await_event "$sb_pause" && sb_collect_ended_steps; }
  sb_now=$SECONDS
  sb_mind_allocation
  if [[ $sb_ended_step && ! $sb_is_placed ]] && ! sb_attempt_has_failed && sb_outwait_neighbours launch.log; then
    sb_ended_step=
    sb_start_step command
  fi
  ((${#sb_step_pids[@]})) || ! sb_discard "$sb_tick" || return
  sb_only_removal_is_left && sb_note_end command 0 && return 1
  sb_mind_neighbours
  return 0
}

sb_prepare_steps() {
  sb_is_placed='' sb_deadline='' sb_futile_tries='' sb_asked_at=$SECONDS
  sb_require_secrets && cd -- "$sb_attempt_dir" || return
  trap sb_on_term TERM
  ((${#sb_read_only_images[@]} == 0)) || { source "$sb_lib/hold/images.sh" && sb_keep_images; } || return
  sb_nodelist=
  ((${#sb_service_steps[@]} == 0)) || { sb_take_seat && sb_choose_nodes 0 ${#sb_task_nodes[@]}; } || return
  sb_write_record shared "nodes=$sb_nodelist" "node_count=${sb_room[1]#--nodes=}"
}

# Slurm signals the steps before this script, so check whether they ended because the allocation did.
sb_explain_end() {
  [[ $sb_ended_status == 0 ]] || sb_attempt_has_failed && return
  # Past its time limit, a job refuses new steps, but Slurm shows it as running for up to a minute.
  if grep -qs 'Unable to create step.*already completing\|STEP .* DUE TO TIME LIMIT' launch.log seat.log ||
    [[ $(squeue --noheader "--jobs=$sb_job" --states=all --format=%T) =~ ^(COMPLET|CANCEL|TIMEOUT|NODE_FAIL|PREEMPT|PENDING) ]]; then
    sb_on_term
  elif ! sb_step_lacks_a_rank command "$sb_attempt_dir" && grep -qs '^stopped=1' rank-*.exit &&
    ! grep -qsE 'oom[-_]kill|Out Of Memory' launch.log; then
    sb_claim_failure launch 'its step was stopped by Slurm' phase=command exit_code=143
  fi
}

sb_run_shard() { # SHARD ALLOCATION_ENDS ALLOCATION_NODES SHORTAGE SRUN_OPTION...
  local restart=0 status=1 has_succeeded=
  sb_shard=$1 sb_allocation_ends=$2 sb_allocation_nodes=$3 sb_shortage=$4 sb_room=("${@:5}")
  sb_step_names=() sb_step_pids=()
  sb_is_cancelled && exit 1
  until sb_is_cancelled; do
    sb_run_attempt "$SLURM_JOB_ID" $((restart++)) && status=0 has_succeeded=1
    [[ $has_succeeded ]] && sb_release_secrets # now, because a resume may store new ones during the removal
    sb_await_removal
    [[ ! $sb_seat ]] || sb_leave_seat
    [[ ! $sb_terminated ]] && sb_may_have_left_containers && sb_sweep_nodes
    sb_clear_removal_markers
    [[ $sb_terminated ]] && status=3
    [[ $status == 1 && $sb_next && ! $sb_is_last_attempt ]] || break
    sleep "$sb_restarts"
  done
  [[ $has_succeeded ]] || sb_release_secrets
  exit "$status"
}
