# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared between these files
# Services. Each is probed from inside its own sandbox, and publishes its address once it is ready.

sb_make_url() { # HOST PORT; sets sb_url
  if [[ $1 == *:* ]]; then sb_url="http://[$1]:$2"; else sb_url=http://$1:$2; fi
}

sb_probe_http() { # PATH
  local status
  sb_make_url "$sb_address" "$SANDBOX_PORT"
  {
    printf 'GET %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n' "$1" "${sb_url#http://}" >&0
    read -r -t 30 _ status _
    # Reading to the end spares the server a broken pipe in its log.
    while read -r -t 1 _; do :; done
  } <>"/dev/tcp/$sb_address/$SANDBOX_PORT" || return
  status=${status%$'\r'}
  [[ $status == 200 ]] && return
  echo "GET $1 was answered with ${status:-nothing}"
  return 1
}

sb_probe_service() { # FILE, for what the probe says
  case $sb_ready_kind in
    http) sb_probe_http "$sb_ready_target" ;;
    tcp) (: <>"/dev/tcp/$sb_address/$SANDBOX_PORT") ;;
    command) (
      ((${#sb_texts[@]} == 0)) || exec > >(sb_mask) 2>&1
      sb_export_task_environment
      sb_activate_packages
      exec "$BASH" -e -o pipefail -c "$sb_ready_target"
    ) ;;
  esac >"$1" 2>&1
}

# The next probe empties the file, and may still be running at the deadline.
sb_keep_probe_error() { # FILE
  local line last
  while read -r line || [[ $line ]]; do
    line=${line#"$sb_lib"/*: } # bash names the script and its line
    [[ $line == "line "*": /dev/tcp/"*": Invalid argument" ]] && continue # after a name that does not resolve
    [[ $line =~ ^line\ [0-9]+:\ (/dev/tcp/([^/]*)/)?(.*) ]] && line=${BASH_REMATCH[2]:+${BASH_REMATCH[2]}:}${BASH_REMATCH[3]}
    last=${line:-$last}
  done <"$1"
  [[ ! $last ]] || echo "error=${last:0:300}" 1<>"$sb_node_dir/probe-error"
}

# A client may count failed requests as wrong answers, and a dying server can take long to exit. So the attempt loop
# stops a task's own service only once it has passed its check again; see agent/attempt/confirm.py.
sb_confirm_service() { # FILE, for what the probe says
  local since=$SECONDS
  until sb_command_has_ended; do
    if ((SECONDS - since < 10)); then sleep 0.1; else sleep 0.5; fi
  done
  since=$SECONDS
  rm -f -- "$sb_node_dir/probe-error"
  until sb_probe_service "$1"; do
    sb_keep_probe_error "$1"
    if ((SECONDS - since >= 10)); then
      sb_read_field "$sb_node_dir/probe-error" error
      sb_claim_rank_failure service 1 "service $sb_service no longer passes its ready check${sb_value:+: $sb_value}"
      return
    fi
    sleep 0.2
  done
  : >"$sb_step_dir/confirmed" || sb_note_full_disk
}

# The probe and its deadline are separate processes, since a probe can hang.
sb_watch_readiness() {
  local ready=$sb_attempt_dir/services/$sb_step.ready since=$SECONDS said=$sb_node_dir/probe.txt
  [[ $sb_ready_kind == command ]] && said=$sb_step_dir/probe.txt # for `launcher why`
  ( {
    until sb_probe_service "$said"; do
      sb_keep_probe_error "$said"
      if ((SECONDS - since < 10)); then sleep 0.1; else sleep 1; fi
    done
    sb_make_url "$sb_address" "$SANDBOX_PORT"
    sb_publish_record "$ready" "url=$sb_url" ${sb_balancer:+"balancer=$sb_balancer"}
    [[ $sb_is_server ]] || sb_is_optional "$sb_step" || sb_confirm_service "$said"
  } &)
  ( {
    sleep "$sb_ready_timeout" || exit
    sb_exists "$ready" && exit
    sb_read_field "$sb_node_dir/probe-error" error
    sb_claim_rank_failure service 1 \
      "service $sb_service was not ready within $sb_ready_timeout s${sb_value:+; the last probe said: $sb_value}"
    kill -HUP $$
  } &)
}

sb_export_service_identity() {
  sb_read_field "$sb_step_dir/port" port
  export SANDBOX_PORT=$sb_value SANDBOX_SERVICE=$sb_service SANDBOX_REPLICA=$sb_replica SANDBOX_HOST=127.0.0.1
  [[ ! $sb_spans_machines ]] || SANDBOX_HOST=0.0.0.0
  [[ $sb_address != *:* ]] || SANDBOX_HOST=::
}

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

sb_prepare_service() {
  local address=$sb_step_dir/port sb_balancer=''
  ((sb_rank == 0 && sb_balanced_replicas)) && sb_start_balancer
  if ((sb_rank == 0)); then
    sb_reserve_port || sb_fail_rank setup 1 "no free port was found for service $sb_service"
    sb_publish_record "$address" "port=$sb_port"
  fi
  sb_await_files "$sb_step_dir" port 1
  sb_export_service_identity
  if ((sb_rank == 0)); then sb_watch_readiness; fi
}

sb_await_services() {
  local step
  for step in "${sb_service_steps[@]}"; do
    sb_is_optional "$step" || sb_await_files "$sb_attempt_dir/services" "$step.ready" 1
  done
}

sb_export_service_urls() {
  local index replica urls url prefix IFS=,
  for index in "${!sb_service_names[@]}"; do
    urls=()
    for ((replica = 0; replica < sb_service_replicas[index]; replica++)); do
      sb_read_field "$sb_attempt_dir/services/${sb_service_names[index]}.$replica.ready" url
      [[ $sb_value ]] && urls+=("$sb_value")
    done
    ((${#urls[@]})) || continue # it is optional, and not ready
    url=${urls[sb_rank % ${#urls[@]}]} prefix=${sb_service_prefixes[index]}
    sb_read_field "$sb_attempt_dir/services/${sb_service_names[index]}.0.ready" balancer && url=$sb_value
    export "${prefix}_URLS=${urls[*]}" "${prefix}_URL=$url" "${prefix}_PORT=${url##*:}"
    url=${url#http://} url=${url//[][]/}
    export "${prefix}_HOST=${url%:*}"
  done
}

# Adds the services' hosts to no_proxy and NO_PROXY. Both get the same list, because clients differ in which they read.
sb_bypass_proxy_for_services() {
  local sb_name sb_host sb_hosts sb_list=
  sb_hosts=$no_proxy,$NO_PROXY,localhost,127.0.0.1,$sb_address
  for sb_name in "${sb_service_prefixes[@]/%/_URLS}"; do sb_hosts+=,${!sb_name}; done
  IFS=', ' read -r -a sb_hosts <<<"$sb_hosts"
  for sb_host in "${sb_hosts[@]}"; do
    [[ $sb_host =~ ^http://(.*):[0-9]+$ ]] && sb_host=${BASH_REMATCH[1]} sb_host=${sb_host//[][]/}
    [[ $sb_host == '*' ]] && sb_list=,$sb_host && break # it means every host only when it stands alone
    [[ ! $sb_host || $sb_list, == *,"$sb_host",* ]] || sb_list+=,$sb_host
  done
  export no_proxy=${sb_list#,} NO_PROXY=${sb_list#,}
}
