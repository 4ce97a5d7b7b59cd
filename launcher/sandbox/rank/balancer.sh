# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Starts balancer.py beside the first replica of a service with `balance: true`.

sb_find_balancer_python() (
  sb_export_task_environment 2>/dev/null
  for name in python3 python; do
    "$name" -ISc 'import sys; assert sys.version_info >= (3, 6); print(sys.executable)' 2>/dev/null && return
  done
)

# It ignores TERM, so that replies get through while the server shuts down. entry.sh kills it afterwards.
sb_run_balancer() { # WORKER COMMAND...
  trap '' TERM
  (sb_export_task_environment 2>/dev/null; exec "${@:2}")
  sb_describe_exit $?
  kill -0 "$1" 2>/dev/null && [[ ! -e $sb_node_dir/stopped-$sb_local_rank ]] && ! sb_command_has_ended || return
  sb_claim_rank_failure service 1 "the balancer of service $sb_service died: $sb_description"
  kill -HUP $$
}

# The balancer listens on loopback unless the command has ranks on other nodes, and then on the address that they use.
sb_choose_balancer_address() { # PYTHON; sets sb_host for its URL, and sb_listen
  local marker
  sb_host=127.0.0.1 sb_listen=127.0.0.1
  [[ $sb_spans_machines ]] && ((sb_first_node || sb_command_nodes > 1 || sb_is_server)) || return 0
  sb_host=$sb_address sb_listen=$sb_address
  [[ $sb_address == *:* || $sb_address != *[!0-9.]* ]] && return # an IP address means the same on every node
  "$1" -ISc 'import socket, sys
sys.exit(all(each[4][0].startswith(("127.", "::1")) for each in socket.getaddrinfo(sys.argv[1], 0)))' "$sb_address" && return
  # Debian gives a machine's own name a loopback address, so the one that other machines use for it is not known here.
  [[ $sb_is_server ]] && sb_listen= && return
  sb_await_files "$sb_attempt_dir/barrier" '*.node-*' "$sb_command_nodes"
  for marker in "$sb_attempt_dir"/barrier/*.node-*; do
    sb_read_field "$marker" host && [[ $sb_value == "$sb_node_name" ]] || sb_listen=
  done
}

sb_start_balancer() { # sets sb_balancer to its URL, once it listens
  local python replica records=() worker=$BASHPID sb_host sb_listen
  python=$(sb_find_balancer_python) || sb_fail_rank setup 1 \
    "service $sb_service has \`balance: true\`, which needs python3 (3.6 or newer) on its PATH; use an image that has it"
  sb_reserve_port || sb_fail_rank setup 1 "no free port was found for the balancer of service $sb_service"
  sb_choose_balancer_address "$python"
  for ((replica = 0; replica < sb_balanced_replicas; replica++)); do
    records+=("$sb_attempt_dir/services/$sb_service.$replica.ready")
  done
  (sb_run_balancer "$worker" "$python" -IS "$sb_lib/rank/balancer.py" "$sb_listen" "$sb_port" "${records[@]}" &)
  until (: <>"/dev/tcp/$sb_host/$sb_port") 2>/dev/null; do
    sb_abort_if_failed
    sleep 0.02
  done
  sb_make_url "$sb_host" "$sb_port"
  sb_balancer=$sb_url
}
