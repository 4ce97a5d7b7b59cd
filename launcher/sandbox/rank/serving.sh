# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# A rank of a service. It is probed from inside its own sandbox, and publishes its address once it is ready.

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
  local sb_old_marks=() sb_old_words=() sb_old_sums=() sb_old_state='' probe=sb_probe_service
  if [[ $sb_ready_kind == command ]]; then
    said=$sb_step_dir/probe.txt # for `launcher why`
    source "$sb_lib/rank/old_marks.sh" && sb_find_old_marks
    [[ ! $sb_old_state ]] || probe=sb_probe_for_news
  fi
  ( {
    until "$probe" "$said"; do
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

sb_prepare_service() {
  local address=$sb_step_dir/port sb_balancer=''
  ((sb_rank == 0 && sb_balanced_replicas)) && source "$sb_lib/rank/balancer.sh" && sb_start_balancer
  if ((sb_rank == 0)); then
    sb_reserve_port || sb_fail_rank setup 1 "no free port was found for service $sb_service"
    sb_publish_record "$address" "port=$sb_port"
  fi
  sb_await_files "$sb_step_dir" port 1
  sb_export_service_identity
  if ((sb_rank == 0)); then sb_watch_readiness; fi
}
