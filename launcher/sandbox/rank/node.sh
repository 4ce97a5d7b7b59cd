#!/usr/bin/env bash
# The ranks of one node, where there is no srun to start them. Exits with the first bad exit code.
#
#   node.sh NODE RANKS_PER_NODE TASK_FILE STEP ATTEMPT_DIR
#
# Standard input brings the step's secrets, and then the attempt loop's orders.
# A node with one rank does without this script, because starting bash is most of what a tiny shard costs.
# shellcheck disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables

sb_lib=${BASH_SOURCE[0]%/*/*}
source "$sb_lib/lib/records.sh"
source "$sb_lib/lib/processes.sh"
source "$sb_lib/rank/orders.sh"

sb_step=$4 sb_attempt_dir=$5 sb_ranks=() sb_private=() sb_first_failure=0

sb_signal_ranks() { # SIGNAL
  sb_interrupted=1
  [[ $1 == URG ]] || sb_last_order=$1
  kill -s "$1" "${sb_ranks[@]}" 2>/dev/null
}

sb_start_ranks() { # NODE RANKS_PER_NODE ENTRY_ARGUMENT...
  local sb_index
  set -m # or the ranks would start with INT and QUIT ignored
  for ((sb_index = 0; sb_index < $2; sb_index++)); do
    SLURM_NODEID=$1 SLURM_LOCALID=$sb_index SLURM_PROCID=$(($1 * $2 + sb_index)) \
      "$BASH" "$sb_lib/rank/entry.sh" "${@:3}" < <(printf '%s\0' "${sb_private[@]}" '') &
    sb_ranks+=($!)
  done
  set +m
}

sb_claim_step_failure() { # STEP STATUS; for a step whose ranks recorded no failure of their own
  # After a KILL, give the rank's janitor a moment to record a more specific failure.
  if (($2 == 137)); then for _ in {1..10}; do sb_attempt_has_failed || sleep 0.05; done; fi
  sb_describe_exit "$2"
  if [[ $1 == command ]]; then
    sb_claim_failure launch "the sandbox ended with $sb_description before its command did" \
      phase=launch "exit_code=$(($2 ? $2 : 1))"
  else
    sb_claim_failure service "service ${1%.*} died: $sb_description" \
      phase=service "step=$1" "exit_code=$(($2 ? $2 : 1))"
  fi
}

sb_attempt_has_failed() {
  sb_exists "$sb_attempt_dir/failure" || [[ -e $sb_attempt_dir/disk-full ]]
}

# Returns when a child ends, a signal arrives, or a moment has passed.
sb_await_event() {
  if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 403)); then
    sleep 0.1
    return 0
  fi
  kill -0 "$sb_tick" 2>/dev/null || {
    LC_ALL=C sleep 0.5 >/dev/null 2>&1 &
    sb_tick=$!
  }
  wait -n 2>/dev/null
  return 0
}

sb_collect_ended_ranks() {
  local index
  for index in "${!sb_ranks[@]}"; do
    ((${#sb_ranks[@]} > 1)) && kill -0 "${sb_ranks[index]}" 2>/dev/null && continue
    sb_wait_through_signals "${sb_ranks[index]}"
    unset "sb_ranks[index]"
    ((sb_first_failure)) || sb_first_failure=$sb_status
    # Record the failure, because that is what makes the attempt loop stop the other ranks.
    ((sb_status && ${#sb_ranks[@]})) && sb_claim_step_failure "$sb_step" "$sb_status"
  done
}

while IFS= read -r -d '' sb_record || exit 1; [[ $sb_record ]]; do sb_private+=("$sb_record"); done
trap 'sb_signal_ranks TERM' TERM INT
trap 'sb_signal_ranks HUP' HUP
trap 'sb_signal_ranks URG' URG
sb_start_ranks "$@"
[[ $sb_last_order ]] && sb_signal_ranks "$sb_last_order" # for the ranks that were not listed yet
sb_follow_orders

while sb_collect_ended_ranks; ((${#sb_ranks[@]})); do sb_await_event; done
sb_discard "$sb_tick"
exit "$sb_first_failure"
