#!/usr/bin/env bash
# The attempt loop's driver for local runs. It runs the shards that the supervisor sends it, one after another.
#
#   local.sh TASK_FILE
#
# The supervisor starts the nodes, because Docker and nemo-run are driven from Python. Standard input is
# a socket to it: this script writes a request and reads the answer (see backends/local/shard.py).
# shellcheck disable=SC2034,SC2154,SC2317  # tests/sandbox/test_variables.py checks the sb_* variables

# shellcheck source=/dev/null
source "$1" || exit 1
source "${BASH_SOURCE[0]%/*}/loop.sh"

# If the supervisor has died, exit. The nodes stop by themselves, and the missing result marks the shard as lost.
sb_request() { # WORD...
  echo "$*" >&0 || exit 1
}

sb_start_step() {
  local complaint
  sb_request start "$sb_attempt" "$1"
  read -r complaint || exit 1
  [[ $complaint ]] || return 0
  sb_is_optional "$1" && return
  sb_claim_failure launch "$complaint" phase=launch exit_code=1
  return 1
}

sb_await_steps() {
  local running step status
  sb_request wait
  read -r sb_now running step status || exit 1
  if ((running)) && sb_is_cancelled; then
    sb_must_stop=1 # even if the failure cannot be recorded
    sb_claim_failure cancel cancelled phase=command
  fi
  [[ $step ]] && sb_note_end "$step" "$status"
  ((running))
}

sb_order_ranks() { sb_request order "$1"; }
sb_abandon_steps() { sb_request abandon; }
sb_update_deadline() { sb_deadline=${sb_time_limit#0}; }
sb_book_next_attempt() { :; }

sb_run_shard() {
  local restart=0
  until sb_is_cancelled; do
    sb_run_attempt "$sb_run_id" $((restart++)) && return
    [[ $sb_next ]] || break
  done
  return 1
}

while read -r sb_shard; do
  sb_run_shard
  sb_request finished $?
done
