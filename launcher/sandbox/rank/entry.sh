#!/usr/bin/env bash
# One rank, inside its sandbox. It is the same on every backend and runtime.
#
#   entry.sh TASK_FILE STEP ATTEMPT_DIR [interactive | alone NODE]
#
# SLURM_PROCID, _LOCALID and _NODEID say which rank it is. Standard input brings the step's secrets.
# With `alone`, it is the only rank of a node that has no srun, and takes that node's orders itself.
#
# This process never gets the task's environment, and records how the rank ended. Its child, the worker, passes the
# barrier and then execs the command. TERM or WINCH stops the worker, HUP kills it, and URG forwards the time-limit
# warning.
# shellcheck disable=SC2034,SC2154,SC2317  # sb_* variables are shared; some calls are made by eval

if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 402)); then
  echo "launcher: a task needs bash 4.2 or newer, and this sandbox has $BASH_VERSION" >&2
  exit 1
fi
sb_lib=${BASH_SOURCE[0]%/*/*}
sb_container_dir=/.sandbox/node # see agent/containers/
sb_phases=() sb_warnings=0
source "$sb_lib/lib/records.sh"
source "$sb_lib/lib/processes.sh"
source "$sb_lib/lib/marked.sh"
source "$sb_lib/rank/environment.sh"
source "$sb_lib/rank/orders.sh"
source "$sb_lib/rank/companions.sh"
source "$sb_lib/packages/packages.sh"

# Bash takes a while to read a script, so a rank reads these only if it needs them.
sb_load_optional_scripts() {
  sb_has_barrier=
  ((${#sb_packages[@]})) || ! sb_project_is_installed || sb_packages=(--launcher-nothing)
  if ((sb_world_size > 1 || ${#sb_packages[@]} || ${#sb_service_names[@]})); then
    sb_has_barrier=1
    source "$sb_lib/rank/barrier.sh"
    source "$sb_lib/rank/services.sh"
  fi
  [[ ! $sb_service ]] || source "$sb_lib/rank/serving.sh"
  sb_texts=()
  ((${#sb_masked[@]} == 0)) || { source "$sb_lib/rank/mask.sh" && sb_list_masked_texts; }
  [[ ! $sb_signal ]] || source "$sb_lib/rank/warning.sh"
  [[ ! -e $sb_attempt_dir/shared ]] || { source "$sb_lib/rank/confine.sh" && sb_confine_rank; }
}

# A sweep's points are split over many small files, so that a shard starts equally fast in a sweep of any size.
sb_load_step_of_shard() {
  local sb_point=$sb_shard
  [[ $sb_has_items ]] && sb_read_field "$sb_attempt_dir/started" source && sb_point=$sb_value
  # shellcheck source=/dev/null
  ((sb_points_per_file == 0)) || source "${sb_task_file%/*}/$sb_task.points-$((sb_point / sb_points_per_file)).sh"
  sb_load_step "$sb_step"
  [[ $sb_in_container || $sb_is_live || ! $sb_is_array ]] || sb_code+=/$sb_shard
}

sb_identify_rank() {
  sb_attempt_dir=$PWD
  sb_rank=${SLURM_PROCID:?} sb_local_rank=${SLURM_LOCALID:?} sb_node=${SLURM_NODEID:?}
  sb_read_field started shard && sb_shard=$sb_value
  sb_read_field started attempt && sb_attempt=$sb_value
  sb_read_field started key && sb_key=$sb_value.$sb_step
  sb_load_step_of_shard
  [[ $sb_service ]] && sb_signal= # do not warn a service: the command may need it while it checkpoints
  sb_world_size=$((sb_nodes * sb_ranks_per_node))
  sb_step_dir=$sb_attempt_dir${sb_service:+/services/$sb_step}
  sb_mark=$sb_run_id.$sb_task.$sb_shard.$sb_attempt.$sb_step.$sb_rank.
  sb_address=127.0.0.1
  [[ $sb_is_server ]] && sb_exists "$sb_attempt_dir/addresses" && sb_spans_machines=1 # its users may be on other nodes
  [[ $sb_spans_machines ]] || return 0
  sb_read_field "$sb_attempt_dir/addresses" "$sb_node_name"
  sb_address=${sb_value:-$HOSTNAME}
}

# Picks a temporary folder for the node's ranks. A runtime whose ranks share no /tmp mounts a folder for this. A
# container's /tmp comes last, because it is often RAM, which a large install would fill. Spaces would break #! lines.
sb_choose_node_dir() {
  local root roots=("${TMPDIR:-/tmp}" /tmp)
  [[ $sb_in_container ]] && roots=("$sb_container_dir" /var/tmp /tmp)
  for root in "${roots[@]}"; do
    [[ -d $root && -w $root && $root == /* && $root != *[[:space:]:]* ]] || continue
    sb_node_dir=${root%/}/sandbox-$sb_run_id-$sb_task_number.$sb_shard.$sb_attempt-$sb_step_number.$sb_node
    return
  done
  return 1
}

# Here and below, LC_ALL=C lets a program start sooner.
sb_join_node_dir() {
  { LC_ALL=C mkdir -m 700 -- "$sb_node_dir" 2>/dev/null || [[ -d $sb_node_dir ]]; } &&
    [[ -O $sb_node_dir ]] && : >"$sb_node_dir/here-$sb_local_rank"
}

# The last rank to leave deletes the folder. No later rank needs it, because the barrier waits until all have joined.
sb_leave_node_dir() {
  # A folder in the container's own file system is removed with the container.
  [[ -O $sb_node_dir ]] || return 0
  [[ ! $sb_in_container || $sb_node_dir == "$sb_container_dir"/* || $(</proc/self/mountinfo) == *" ${sb_node_dir%/*} "* ]] ||
    return 0
  ((sb_ranks_per_node == 1)) && LC_ALL=C rm -rf -- "$sb_node_dir" && return
  rm -f -- "$sb_node_dir/here-$sb_local_rank"
  sb_count_files "$sb_node_dir" 'here-*'
  ((sb_count)) && return
  rm -rf -- "$sb_node_dir" || { sleep 0.5 && rm -rf -- "$sb_node_dir"; } # a late watcher may write meanwhile
} 2>/dev/null

sb_claim_rank_failure() { # CAUSE EXIT_CODE [REASON]
  local cause=$1 reason=$3 phase=command
  [[ $cause == install || $cause == setup ]] && phase=$cause
  if [[ ! $reason ]]; then
    sb_describe_exit "$2"
    reason=$sb_description
    ((sb_world_size > 1)) && reason+=" on rank $sb_rank"
    [[ $cause == install ]] && reason="install failed: $sb_description on node $sb_node"
    [[ $sb_service ]] && reason="service $sb_service died: $reason"
  fi
  [[ $sb_service && $phase == command ]] && phase=service
  sb_claim_failure "$cause" "$reason" "phase=$phase" "exit_code=$(($2 ? $2 : 1))" \
    "step=$sb_step" "rank=$sb_rank" "node=$sb_node" "host=$sb_node_name"
}

sb_fail_rank() { # CAUSE EXIT_CODE [REASON]
  [[ -e $sb_node_dir/stopped-$sb_local_rank ]] || sb_claim_rank_failure "$@"
  exit "$2"
}

sb_claim_worker_failure() { # EXIT_CODE
  if [[ $sb_service ]] && sb_command_has_ended; then
    return # the command is done, so a service's exit is no failure
  elif [[ ! -e $sb_node_dir/go ]] && ((${#sb_packages[@]})); then
    sb_claim_rank_failure install "$1"
  else
    sb_claim_rank_failure exit "$1"
  fi
}

sb_begin_phase() { # NAME, for the record `startup`
  sb_read_clock
  sb_phases+=("$1=$sb_now")
}

sb_record_startup() {
  local sb_step_dir=$sb_step_dir
  [[ $sb_is_server && $sb_replica == 0 ]] && sb_step_dir=$sb_attempt_dir # it stands for the command
  [[ $sb_in_container ]] && sb_read_field "$sb_container_dir/why-unpacked" reason && sb_why_unpacked=$sb_value
  [[ $sb_in_container && -e $sb_container_dir/mounted ]] && sb_phases+=(image=mounted)
  sb_write_record "$sb_step_dir/startup" "${sb_phases[@]}" ${sb_why_unpacked:+"why_unpacked=$sb_why_unpacked"}
}

sb_prepare_node() {
  ((${#sb_packages[@]})) || return 0
  sb_begin_phase packages
  sb_install_packages || sb_fail_rank install $?
}

# The script is named after the task, because bash starts error messages with that name: "train (inline): line 2: ...".
sb_exec_inline() {
  local sb_file="${sb_service:-$sb_task} (inline)" sb_text sb_first=''
  ((sb_world_size > 1)) && sb_file="${sb_file%)}, rank $sb_rank)"
  for sb_text in "${sb_texts[@]}"; do # a secret must not stay on the disk, and bash has the file open
    [[ $sb_inline != *"$sb_text"* || $sb_inline =~ \$\{?0|BASH_SOURCE ]] || printf -v sb_first 'rm -f -- %q || :; ' "$sb_file"
  done
  printf '%sBASH_ARGV0=%q; cd -- %q; %s\n' "$sb_first" "$sb_node_dir/$sb_file" "$PWD" "$sb_inline" >"$sb_node_dir/$sb_file" ||
    sb_fail_rank setup 1 "the temporary folder $sb_node_dir cannot be written"
  cd -- "$sb_node_dir" && exec "$BASH" -e -o pipefail -- "$sb_file"
}

# With the options of its #! line. Not as a login shell, whose profile would replace the task's variables.
sb_exec_script() {
  local sb_line sb_words=() sb_word sb_options=() sb_first='^#!.*[/[:blank:]](ba|da)?sh[[:blank:]]([^#]*)' sb_last=''
  { IFS= read -r -n 200 sb_line <"$sb_script"; } 2>/dev/null
  [[ ! $sb_line =~ $sb_first ]] || read -r -a sb_words <<<"${BASH_REMATCH[2]}"
  for sb_word in "${sb_words[@]}"; do
    if [[ $sb_last == *[oO] ]]; then
      sb_options+=("$sb_last" "$sb_word") sb_last=''
    elif [[ $sb_word =~ ^[-+][[:alpha:]]+$ ]]; then
      sb_last=${sb_word:0:1}${sb_word//[^aeEuxvfCBhToO]/}
      [[ $sb_last == *[-+oO] ]] || sb_options+=("$sb_last")
    fi
  done
  exec "$BASH" "${sb_options[@]}" -- "$sb_script" "${sb_arguments[@]}"
}

sb_export_command_environment() {
  if [[ $sb_has_barrier ]]; then
    sb_export_master_address
    if [[ $sb_service ]]; then sb_export_service_identity; else sb_export_service_urls; fi
  fi
  sb_export_task_environment
  sb_activate_packages
  sb_export_python_hook
}

# This node may remember these folders as they were before another one wrote, removed or replaced them.
sb_refresh_task_folders() {
  sb_refresh "${sb_code%/*/*}" "${sb_code%/*}" "$sb_code" "$sb_scratch" "${SANDBOX_OUTPUT%/*}" "$SANDBOX_OUTPUT"
  [[ ! $sb_has_needs ]] || ((sb_local_rank)) || sb_refresh "$sb_scratch"/*/
}

sb_become_command() {
  sb_export_sandbox_environment
  [[ ! $SLURM_STEP_ID ]] || sb_refresh_task_folders
  cd -- "$sb_code" || sb_fail_rank setup 1 "the task's copy of the project cannot be entered"
  [[ $sb_is_interactive ]] || sb_await_parent
  [[ $sb_has_barrier ]] && sb_pass_barrier sb_prepare_node
  sb_abort_if_failed
  [[ $sb_service ]] && sb_prepare_service
  sb_export_command_environment
  : >"$sb_node_dir/begun-$sb_local_rank"
  ((sb_rank)) || sb_record_startup
  umask "$sb_umask"
  sb_expand_arguments
  [[ $sb_is_interactive ]] && source "$sb_lib/rank/shell.sh" && sb_exec_shell
  [[ $sb_signal && $sb_script != *.py ]] && sb_end_script_at_warning
  case $sb_script in
    '') sb_exec_inline ;;
    *.py) exec python -- "$sb_script" "${sb_arguments[@]}" ;;
    *) sb_exec_script ;;
  esac
}

# A detached process that cleans up if entry.sh is killed. By then the container may be gone, with its programs, /dev
# and /proc.
sb_janitor() {
  trap '' TERM HUP INT
  cd /proc || :
  read -r sb_worker && sb_watch_until_finished && return
  [[ -e $sb_node_dir/stopped-$sb_local_rank ]] || sb_claim_worker_failure 137
  sb_kill_rank_processes sb_find_rank_processes_unaided
  sb_keep_last_sample
  sb_leave_node_dir
}

# Depending on the site's proctrack plug-in, Slurm signals only a rank's first process or all of them. The bystander is
# an idle process that shows which: it dies if all got TERM. Otherwise it exits with this process, whose pipe it reads.
sb_start_bystander() {
  [[ $SLURM_STEP_ID ]] || return 0
  sb_find_free_fd
  eval "exec $sb_fd> >(exec >/dev/null 2>&1 $sb_janitor_fd>&-; read -r)"
  sb_bystander=$! sb_bystander_fd=$sb_fd
}

sb_everyone_got_term() {
  [[ $sb_bystander ]] || return 1
  for _ in 1 2 3 4 5; do
    grep -qs '^ShdPnd:.*[1-9a-f]' "/proc/$sb_bystander/status" && return 0 # the signal is still pending
    kill -0 "$sb_bystander" 2>/dev/null || return 0
    sleep 0.05
  done
  return 1
}

# The worker gets one TERM only: a second would cut a clean shutdown short.
sb_stop_worker() { # SIGNAL
  local was_stopped
  was_stopped=$sb_stopped sb_stopped=1 sb_interrupted=1 # one command, since this trap may run again between two
  : 2>/dev/null >"$sb_node_dir/stopped-$sb_local_rank"
  [[ $1 == TERM ]] && { [[ $was_stopped ]] || sb_everyone_got_term; } && return
  [[ $sb_worker ]] && kill -s "$1" -- "-$sb_worker" 2>/dev/null
}

# Makes the worker wait until entry.sh knows its pid. On a busy node, the command could otherwise start before entry.sh
# can forward a stop.
sb_await_parent() {
  until [[ -e $sb_node_dir/watched-$sb_local_rank ]]; do
    kill -0 $$ 2>/dev/null || exit 1
    sb_abort_if_failed
    sleep 0.002
  done
  [[ ! -e $sb_node_dir/stopped-$sb_local_rank ]] || exit 143
}

# Does nothing until the worker's pid is stored, because a new background job would overwrite $!.
# Bash may run a trap again between any two of its commands, so one command both tests and counts.
sb_pass_on_warning() {
  sb_interrupted=1
  [[ $sb_worker && $sb_signal ]] && ((sb_warnings++ == 0)) || return 0
  (sb_close_pipes && sb_warn_rank_processes "$sb_signal") &
}

sb_close_pipes() {
  eval "exec $sb_janitor_fd>&- ${sb_bystander_fd:+$sb_bystander_fd>&-}"
}

sb_run_worker() { # sets sb_status
  trap 'sb_stop_worker TERM' TERM WINCH INT
  trap 'sb_stop_worker KILL' HUP
  trap sb_pass_on_warning URG
  trap 'sb_claim_rank_failure exit 138 "the job was sent SIGUSR1 or SIGUSR2"; sb_stop_worker TERM' USR1 USR2
  set -m # a process group of its own, with no signal ignored
  (set +m && sb_close_pipes && sb_become_command) &
  set +m
  sb_worker=$!
  sb_tell_orphan "$sb_janitor_fd" "$sb_worker"
  { [[ ! $sb_stopped ]] && : >"$sb_node_dir/watched-$sb_local_rank"; } || kill -KILL -- "-$sb_worker"
  [[ $sb_signal ]] && sb_exists "$sb_attempt_dir/warned" && kill -URG $$ # the warning came while this rank was starting
  sb_wait_through_signals "$sb_worker"
}

# Logs through a pipe, because `echo >/dev/stderr` would truncate a log that was opened as a file.
sb_open_log() {
  [[ ! $sb_has_private_log ]] || (umask 077 && : >>"$sb_step_dir/rank-$sb_rank.log")
  exec > >(
    trap '' TERM HUP INT
    ((${#sb_texts[@]} == 0)) || exec < <(sb_mask)
    LC_ALL=C exec cat >>"$sb_step_dir/rank-$sb_rank.log"
  ) 2>&1
  sb_logger=$!
}

sb_await_logger() {
  for _ in {1..400}; do
    kill -0 "$sb_logger" || return 0
    sleep 0.005
  done
}

sb_run_shell() {
  trap : INT
  trap 'exit 129' HUP TERM
  trap 'sb_kill_rank_processes 2>/dev/null; sb_leave_node_dir' EXIT
  (sb_become_command)
  exit
}

sb_task_file=$1 sb_step=$2 sb_is_interactive='' sb_terminal=${TERM:-xterm}
[[ $4 == interactive ]] && sb_is_interactive=1
# shellcheck source=/dev/null
source "$1" && cd -- "$3" || exit 1
if [[ $sb_is_interactive ]]; then # standard input is the user's, so the secrets are in a file
  export SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0
  sb_read_private_values <.private
  rm -f .private
elif [[ $4 == alone ]]; then
  export SLURM_PROCID=$5 SLURM_LOCALID=0 SLURM_NODEID=$5
  sb_read_private_values || exit 1
  sb_follow_orders
else
  sb_read_private_values # srun gives a step with no secrets no input at all
fi
[[ $sb_is_interactive ]] || exec </dev/null
sb_keep_others_from_writing
sb_drop_outer_variables
sb_tools_path=$PATH
sb_identify_rank
sb_load_optional_scripts
sb_choose_node_dir || sb_fail_rank setup 1 'the sandbox has no writable temporary folder'
if [[ ! $sb_is_interactive ]]; then
  sb_open_log
  trap 'sb_stopped=1' TERM # or the janitor would take a stop for a crash
  sb_start_orphan sb_janitor # start it after the logger, which would otherwise hold its pipe open, and before there is anything to clean up
  sb_janitor_fd=$sb_fd
fi
sb_join_node_dir || sb_fail_rank setup 1 "the temporary folder $sb_node_dir cannot be made"
[[ $sb_is_interactive ]] && sb_run_shell
sb_await_orphan
sb_start_bystander
sb_count_oom_kills
sb_run_worker
if [[ ! $sb_service && ! $sb_stopped ]] && ((sb_status == 0)) && kill -0 -- "-$sb_worker" 2>/dev/null; then
  source "$sb_lib/rank/readers.sh" && sb_await_readers
fi

exec >/dev/null 2>&1
sb_was_warned=
[[ -e $sb_node_dir/listeners-$sb_local_rank ]] && sb_was_warned=1 && sb_await_listeners
sb_kill_rank_processes
sb_await_logger
sb_keep_last_sample
sb_read_cpu_ticks
sb_count_oom_kills "$sb_oom_kills"
if [[ $sb_in_container ]] && sb_read_field "$sb_container_dir/image-damage" reason; then
  sb_status=1
  sb_claim_rank_failure setup 1 "$sb_value"
elif [[ $sb_service ]] && sb_command_has_ended; then
  sb_status=0 # the command is done, so the service's exit code does not matter
elif [[ $sb_stopped ]]; then
  ((sb_status)) || sb_status=143 # a command that was stopped has not succeeded, even if it exits 0
elif [[ $sb_service ]] || ((sb_status)); then
  sb_claim_worker_failure "$sb_status"
  ((sb_status)) || sb_status=1
fi
sb_write_record "$sb_step_dir/rank-$sb_rank.exit" "exit_code=$sb_status" "host=$sb_node_name" "stopped=$sb_stopped" \
  "job_node=$((sb_first_node + sb_node))" "local_rank=$sb_local_rank" "cpu_ticks=$sb_cpu_ticks" \
  "oom_kills=$sb_oom_kills" || sb_status=1
sb_keep_bytecode
sb_leave_node_dir
sb_tell_orphan "$sb_janitor_fd" finished
[[ ! $sb_was_warned || $sb_stopped ]] || sb_status=0 # the record says how it ended; others may still be saving
exit "$sb_status"
