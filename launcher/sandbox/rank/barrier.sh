# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared between these files
# The requirements barrier. On each node the first rank installs and the others wait; no rank
# passes until every node is done. There is no time-out, because a slow install is no failure.
#
#   shared      $sb_step_dir/barrier/KEY.node-N   node N is done
#   node-local  $sb_node_dir/lock, go             its first rank is at work; all may pass
#
# KEY holds the job, the step and the restart count, and both folders belong to one attempt,
# so nothing that another job, step, node or attempt left can satisfy a waiter.

sb_abort_if_failed() {
  sb_read_field "$sb_attempt_dir/failure" reason || return 0
  echo "launcher: the command was not started: $sb_value" >&2
  exit 1
}

sb_install_requirements() (
  sb_export_task_environment
  if ! sb_python=$(command -v python || command -v python3); then
    echo "launcher: reqs need python or python3 on PATH, and this sandbox has neither" >&2
    exit 127
  fi
  # Not the working directory: a module of the project could hide one of Python's own.
  exec "$sb_python" -c 'import sys
sys.path[:] = [sys.argv.pop(1)] + [folder for folder in sys.path if folder]
from sandbox.packages.install import main
sys.path.pop(0)
main()' "${sb_lib%/*}" "$sb_node_dir" "$sb_step_dir" "$sb_reqs_cache" "$sb_image" "$sb_reqs_file" "${sb_reqs[@]}"
)

sb_publish_master_address() {
  sb_reserve_port || sb_fail_rank setup 1 'no free port was found for MASTER_PORT'
  sb_write_record "$sb_step_dir/barrier/$sb_key.master" "host=$sb_address" "port=$sb_port"
}

sb_await_files() { # FOLDER PATTERN COUNT
  local since=$SECONDS
  while sb_count_files "$1" "$2" && ((sb_count < $3)); do
    sb_abort_if_failed
    # A shared file system is asked less often once the wait is a long one.
    if ((SECONDS - since < 10)); then sleep 0.02; else sleep 0.2; fi
  done
}

sb_lead_node() {
  local lock
  sb_find_free_fd
  lock=$sb_fd
  eval "exec $lock>\"\$sb_node_dir/lock\""
  hash flock 2>/dev/null && flock "$lock"
  if [[ $sb_reqs_file ]] || ((${#sb_reqs[@]})); then
    # The installer must not inherit the lock, or it would outlive a killed rank.
    eval "sb_install_requirements $lock>&-" || sb_fail_rank install $?
  fi
  mkdir -p -- "$sb_step_dir/barrier"
  ((sb_rank == 0 && sb_world_size > 1)) && sb_publish_master_address
  sb_write_record "$sb_step_dir/barrier/$sb_key.node-$sb_node" "host=$HOSTNAME" ||
    sb_fail_rank setup 1 'the run folder cannot be written'
  sb_await_files "$sb_step_dir/barrier" "$sb_key.node-*" "$sb_nodes"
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

sb_pass_barrier() {
  if ((sb_world_size > 1 || ${#sb_reqs[@]} || ${#sb_service_names[@]})) || [[ $sb_reqs_file ]]; then
    if ((sb_local_rank == 0)); then sb_lead_node; else sb_follow_node_leader; fi
  fi
  sb_abort_if_failed
  ((sb_world_size > 1)) || return 0
  sb_read_field "$sb_step_dir/barrier/$sb_key.master" host && export MASTER_ADDR=$sb_value
  sb_read_field "$sb_step_dir/barrier/$sb_key.master" port && export MASTER_PORT=$sb_value
}
