# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared between these files
# Waiting for a task's services, and telling its command where they are. serving.sh is their own side.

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
