# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared between these files
# The barrier. On each node the first rank prepares the node and the others wait; no rank passes
# until every rank has started and every node is ready. There is no time-out, because a slow
# install is no failure.
#
#   shared      $sb_step_dir/barrier/KEY.node-N     node N is ready
#               $sb_step_dir/barrier/open/KEY       all nodes are
#   node-local  $sb_node_dir/here-R                 local rank R has started
#               $sb_node_dir/lock, go               its first rank is at work; all may pass
#
# KEY holds the job, the step and the restart count, and both folders belong to one attempt,
# so nothing that another job, step, node or attempt left can satisfy a waiter.

sb_publish_master_address() {
  local port
  { sb_reserve_port && port=$sb_port && sb_reserve_port; } || sb_fail_rank setup 1 'no free port was found for MASTER_PORT'
  sb_write_record "$sb_step_dir/barrier/$sb_key.master" "host=$sb_address" "port=$port" "jax_port=$sb_port"
}

# Polls less often with many nodes or after a long wait, to spare the shared file system.
sb_await_files() { # FOLDER PATTERN COUNT
  local since=$SECONDS milliseconds
  while sb_count_files "$1" "$2" && ((sb_count < $3)); do
    sb_abort_if_failed
    milliseconds=$(((SECONDS - since < 10 ? 20 : 200) * (1 + sb_nodes / 16)))
    ((milliseconds < 3000)) || milliseconds=3000
    printf -v milliseconds %04d "$milliseconds"
    sleep "${milliseconds:0:1}.${milliseconds:1}"
  done
}

# The last node to arrive opens the barrier. Node 0 also keeps counting, in case a slow file system hides some arrivals
# from that node. All other nodes poll a folder with a single file, which stays cheap with many nodes.
sb_await_nodes() {
  local folder=$sb_step_dir/barrier
  sb_publish_record "$folder/$sb_key.node-$sb_node" "host=$sb_node_name" ||
    sb_fail_rank setup 1 'the run folder cannot be written'
  sb_await_files "$folder" "$sb_key.node-*" $((sb_node ? 0 : sb_nodes))
  if ((sb_count >= sb_nodes)); then : >>"$folder/open/$sb_key"; else sb_await_files "$folder/open" "$sb_key*" 1; fi
}

sb_lead_node() { # FUNCTION
  local lock
  sb_find_free_fd
  lock=$sb_fd
  eval "exec $lock>\"\$sb_node_dir/lock\""
  hash flock 2>/dev/null && flock "$lock"
  eval "$1 $lock>&-" # its children must not inherit the lock, or it would outlive a killed rank
  sb_await_files "$sb_node_dir" 'here-*' "$sb_ranks_per_node"
  mkdir -p -- "$sb_step_dir/barrier/open"
  ((sb_rank == 0 && sb_world_size > 1)) && sb_publish_master_address
  sb_await_nodes
  ((${#sb_service_names[@]} == 0)) || sb_begin_phase services
  [[ $sb_service ]] || sb_await_services
  : >"$sb_node_dir/go"
  eval "exec $lock>&-"
}

sb_follow_node_leader() {
  until [[ -e $sb_node_dir/go ]]; do
    sb_abort_if_failed
    # Blocking on the lock costs nothing and ends at once. Without flock, polling does the job.
    [[ -e $sb_node_dir/lock ]] && flock --shared "$sb_node_dir/lock" true 2>/dev/null
    [[ -e $sb_node_dir/go ]] || sleep 0.02
  done
}

sb_pass_barrier() { # FUNCTION, which one rank of each node runs first
  if ((sb_local_rank == 0)); then sb_lead_node "$1"; else sb_follow_node_leader; fi
}

sb_export_master_address() {
  ((sb_world_size > 1)) || return 0
  sb_read_field "$sb_step_dir/barrier/$sb_key.master" host && export MASTER_ADDR=$sb_value
  sb_read_field "$sb_step_dir/barrier/$sb_key.master" port && export MASTER_PORT=$sb_value
  sb_read_field "$sb_step_dir/barrier/$sb_key.master" jax_port && export JAX_COORDINATOR_PORT=$sb_value
}
