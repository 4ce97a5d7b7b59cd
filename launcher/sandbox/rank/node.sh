#!/usr/bin/env bash
# The ranks of one node, where there is no srun to start them. Exits with the first bad exit code.
#
#   node.sh NODE RANKS_PER_NODE TASK_FILE STEP ATTEMPT_DIR
#
# Standard input brings the step's secrets, and then orders, one a line: warn, stop, or abort
# (stop with hardly any grace). Its end means that the supervisor has died, and is an abort too.
# shellcheck disable=SC2154  # sb_* variables are shared with the sourced files

sb_lib=${BASH_SOURCE[0]%/*/*}
source "$sb_lib/lib/processes.sh"

sb_stop_grace=10 sb_abort_grace=2
sb_ranks=() sb_private=() sb_first_failure=0 sb_deadline=

sb_stop_ranks() { # GRACE
  [[ $sb_deadline ]] && return
  sb_deadline=$((SECONDS + $1))
  kill -TERM "${sb_ranks[@]}" 2>/dev/null
}

sb_relay_orders() {
  local order
  while read -r order; do
    case $order in
      warn) kill -URG $$ ;;
      stop) kill -TERM $$ ;;
      abort) kill -HUP $$ ;;
    esac
  done
  kill -HUP $$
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

sb_collect_ended_ranks() {
  local index
  for index in "${!sb_ranks[@]}"; do
    kill -0 "${sb_ranks[index]}" 2>/dev/null && continue
    sb_collect "${sb_ranks[index]}"
    unset "sb_ranks[index]"
    ((sb_first_failure)) || sb_first_failure=$sb_status
  done
}

while IFS= read -r -d '' sb_record || exit 1; [[ $sb_record ]]; do sb_private+=("$sb_record"); done
trap 'sb_stop_ranks $sb_stop_grace' TERM INT
trap 'sb_stop_ranks $sb_abort_grace' HUP
trap 'kill -URG "${sb_ranks[@]}" 2>/dev/null' URG
sb_start_ranks "$@"
[[ $sb_deadline ]] && kill -TERM "${sb_ranks[@]}" 2>/dev/null # for those that were not listed yet
sb_relay_orders <&0 &
sb_relay=$!

while sb_collect_ended_ranks; ((${#sb_ranks[@]})); do
  ((sb_first_failure)) && sb_stop_ranks $sb_abort_grace
  [[ $sb_deadline ]] && ((SECONDS >= sb_deadline)) && kill -HUP "${sb_ranks[@]}" 2>/dev/null
  [[ $sb_deadline ]] && ((SECONDS >= sb_deadline + 10)) && kill -KILL "${sb_ranks[@]}" 2>/dev/null
  sb_await_event
done
sb_discard "$sb_relay"
sb_discard "$sb_tick"
exit "$sb_first_failure"
