# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# One attempt, from its start to its result: the time limit, its warning, a service that dies, and
# stopping the steps. Every backend runs this loop. What differs is the driver, which defines:
#
#   sb_start_step STEP      starts the command, or one replica of a service; fails if it cannot
#   sb_await_steps          waits a moment, sets sb_now (seconds), and calls sb_note_end for each step
#                           that has ended. Fails once nothing is running
#   sb_order_ranks ORDER    passes warn, stop (TERM) or kill to every rank's entry.sh; fails if it cannot
#   sb_abandon_steps        ends steps that follow no order
#   sb_update_deadline      sets sb_deadline, on the clock of sb_now; fails if it has to be asked again
#   sb_book_next_attempt    makes sure that another attempt follows this one
#
# A driver sets sb_scheduler_is_stopping when its scheduler stops the steps itself, and may replace
# the hooks below. The drivers are attempt/local.sh, slurm/job.sh and hold/steps.sh. They load the task's file first.

source "${BASH_SOURCE[0]%/*}/setup.sh"
source "$sb_lib/attempt/result.sh"
# Bash takes a while to read a script, so these are read only for a task that uses them.
((sb_stall_after == 0)) || source "$sb_lib/attempt/stall.sh"
[[ ! $sb_has_needs ]] || source "$sb_lib/attempt/needs.sh"

sb_stop_grace=10 # seconds from TERM to KILL
sb_failure_grace=2  # the same after a rank has failed, when the others are usually stuck in a collective
sb_kill_patience=20 # seconds from KILL until the steps are abandoned
sb_cleanup_patience=120 # the same if all ranks have ended, and a large container is being removed

sb_prepare_steps() { :; }
sb_explain_end() { :; }

sb_note_end() { # STEP STATUS; only the first step to end counts
  [[ $sb_ended_step ]] || sb_is_optional "$1" && return
  [[ $1 != command ]] && sb_command_has_ended && return # the command's own step is about to end
  sb_ended_step=$1 sb_ended_status=$2
  [[ $1 == command ]] || sb_claim_step_failure "$1" "$2"
}

sb_time_is_up() { # SECONDS_AHEAD
  [[ $sb_deadline ]] && ((sb_now >= sb_deadline - $1))
}

# shellcheck disable=SC2120  # hold/steps.sh passes the phase
sb_warn_of_time_limit() { # [allocation], if the limit is that of a shared allocation and not the task's
  sb_warned=1
  # From here on, an exit means "checkpoint saved" and not "done".
  ((sb_continuations)) && ! sb_attempt_has_failed && sb_is_checkpointing=1 &&
    sb_claim_failure time "time limit${1:+ of its allocation}" "phase=${1:-command}"
  : >"$sb_attempt_dir/warned" # for the ranks that are still starting
  sb_send_warning
}

sb_send_warning() { # safe to repeat: a rank forwards only the first warning
  if sb_order_ranks warn; then sb_warn_again_at=; else sb_warn_again_at=$((sb_now + 2)); fi
}

sb_mind_clock() {
  local lead=0
  [[ $sb_warn_again_at ]] && ((sb_now >= sb_warn_again_at)) && sb_send_warning
  [[ $sb_signal && ! $sb_warned ]] && lead=$sb_signal_lead
  # Refresh the deadline just before acting on it, because an administrator may have extended the job.
  if sb_time_is_up "$lead" || ((sb_ask_at >= 0 && sb_now >= sb_ask_at)); then
    sb_command_has_ended && return
    if sb_update_deadline; then sb_ask_at=-1; else sb_ask_at=$((sb_now + 5)); fi
  fi
  sb_time_is_up "$lead" || return 0
  if [[ $sb_signal && ! $sb_warned ]]; then
    sb_warn_of_time_limit
  else
    sb_claim_failure time 'time limit' phase=command
    source "$sb_lib/attempt/next.sh" && sb_plan_next
    [[ $sb_next ]] && sb_book_next_attempt # now, while the job still has a few seconds
    sb_must_stop=1
  fi
}

sb_begin_stop() {
  local grace=$sb_stop_grace
  sb_read_field "$sb_attempt_dir/failure" cause
  case $sb_value in exit | install | setup | launch | stall) grace=$sb_failure_grace ;; esac
  sb_kill_at=$((sb_now + grace + 1)) sb_order_at=$sb_now # sb_now is rounded down
}

sb_all_ranks_have_ended() {
  local step
  sb_command_has_ended || return 1
  for step in "${sb_service_steps[@]}"; do [[ -e $sb_attempt_dir/services/$step/rank-0.exit ]] || return 1; done
}

# Orders are repeated, because a step that is still starting misses them.
sb_stop_then_kill() {
  [[ $sb_kill_at ]] || sb_begin_stop
  ((sb_now >= sb_order_at)) || return 0
  sb_order_at=$((sb_now + 3))
  if ((sb_now < sb_kill_at + sb_cleanup_patience)) && sb_all_ranks_have_ended; then
    return
  elif ((sb_now >= sb_kill_at + sb_kill_patience)); then
    sb_abandon_steps
  elif ((sb_now >= sb_kill_at)); then
    sb_order_ranks kill
  else
    sb_order_ranks stop
    ((sb_order_at <= sb_kill_at)) || sb_order_at=$sb_kill_at
  fi
}

sb_has_reason_to_stop() {
  [[ $sb_must_stop || $sb_ended_step || $sb_scheduler_is_stopping ]] || { [[ ! $sb_is_checkpointing ]] && sb_attempt_has_failed; }
}

sb_supervise_steps() {
  local step sb_kill_at='' sb_order_at sb_warned='' sb_is_checkpointing='' sb_must_stop='' sb_ask_at=0
  local sb_warn_again_at=''
  ((sb_stall_after == 0)) || sb_reset_progress
  for step in command "${sb_service_steps[@]}"; do sb_start_step "$step" || break; done
  while sb_await_steps; do
    sb_has_reason_to_stop || sb_mind_clock
    # After the warning, silence is no stall: saving a checkpoint may print nothing.
    ((sb_stall_after == 0)) || [[ $sb_warned ]] || sb_has_reason_to_stop || sb_mind_progress
    [[ $sb_scheduler_is_stopping ]] && continue
    sb_has_reason_to_stop && sb_stop_then_kill
  done
}

sb_run_attempt() { # JOB RESTART; succeeds if the attempt did, and else sets sb_next
  sb_ended_step='' sb_ended_status=1 sb_next=''
  [[ ! $sb_has_needs ]] || sb_is_wanted || return 1 # a skipped shard has no attempt folder
  if sb_begin_attempt "$1" "$2" && { [[ ! $sb_has_needs ]] || sb_write_needs; } && sb_prepare_steps; then
    sb_supervise_steps
    sb_explain_end
  fi
  sb_finish_attempt "${sb_ended_step:-command}" "$sb_ended_status"
}
