#!/usr/bin/env bash
# Watches one rank from inside its sandbox. It records when the log grew and what the rank uses, and saves stacks on
# request. The janitor starts it once the rank is a second old. If it dies, the task is not affected.
#
#   watcher.sh ATTEMPT_DIR STEP_DIR NODE_DIR RANK LOCAL_RANK WORKER_PID LOGGER_PID MARK GPUS
#
# It ends with its standard input. docs/records.md describes the files that it writes.
# shellcheck disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables

sb_lib=${BASH_SOURCE[0]%/*/*}
source "$sb_lib/lib/records.sh"
source "$sb_lib/watch/sample.sh"
source "$sb_lib/watch/stacks.sh"

sb_attempt_dir=$1 sb_step_dir=$2 sb_node_dir=$3 sb_rank=$4 sb_local_rank=$5
sb_worker=$6 sb_logger=$7 sb_mark=$8 sb_gpus=$9
sb_quiet=0 sb_log_size=0 sb_last_request=

# The logger's position in the log is the log's size, and costs no process to read.
sb_note_log_size() {
  local size
  read -r _ size <"/proc/$sb_logger/fdinfo/1" && [[ $size != "$sb_log_size" ]] || return 0
  sb_log_size=$size sb_quiet=0
  : >>"$sb_step_dir/rank-$sb_rank.log" # NFS sends a file's data when it is closed, or else half a minute later
  printf '%(%s)T %s\n' -1 "$size" >>"$sb_step_dir/rank-$sb_rank.times"
}

# In each second, the node's first watcher to wake reads the request, and leaves a copy for the others.
sb_answer_request() {
  local now read_at request
  [[ $sb_step_dir == "$sb_attempt_dir" ]] || return 0
  printf -v now '%(%s)T' -1
  read -r read_at request <"$sb_node_dir/request"
  if [[ $read_at != "$now" ]]; then
    sb_exists "$sb_attempt_dir/.request" && read -r request <"$sb_attempt_dir/.request"
    echo "$now $request" 1<>"$sb_node_dir/request"
  fi
  [[ $request =~ ^[a-z0-9]+$ && $request != "$sb_last_request" ]] || return 0
  sb_last_request=$request
  sb_save_stacks "$sb_attempt_dir/stacks-$request"
}

while :; do
  sb_note_log_size
  sb_answer_request
  # Once the rank is told to stop, the last sample stays: it tells how long the rank had been quiet.
  [[ -e $sb_node_dir/stopped-$sb_local_rank ]] || sb_sample_if_due
  read -r -t 1
  (($? > 128)) || exit 0
  sb_quiet=$((sb_quiet + 1)) # count rounds, because the clock jumps when a job is suspended
done
