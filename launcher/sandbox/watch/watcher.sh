#!/usr/bin/env bash
# Watches one rank from inside its sandbox. It records when the log grew and what the rank uses, and saves stacks on
# request. The janitor starts it once the rank is a second old. If it dies, the task is not affected.
#
#   watcher.sh ATTEMPT_DIR STEP_DIR NODE_DIR RANK LOCAL_RANK WORKER_PID LOGGER_PID MARK GPUS NODE RANKS_PER_NODE
#
# It ends with its standard input. docs/records.md describes the files that it writes.
# shellcheck disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables

sb_lib=${BASH_SOURCE[0]%/*/*}
source "$sb_lib/lib/records.sh"
source "$sb_lib/watch/sample.sh"
source "$sb_lib/watch/stacks.sh"

sb_attempt_dir=$1 sb_step_dir=$2 sb_node_dir=$3 sb_rank=$4 sb_local_rank=$5
sb_worker=$6 sb_logger=$7 sb_mark=$8 sb_gpus=$9 sb_node=${10} sb_ranks_per_node=${11}
sb_quiet=0 sb_log_size=0 sb_sent_size=0 sb_send_at=0 sb_request='' sb_last_request=''

# Rank 0 sends its log every second, and the others about one a second on each node, unless `stall` needs more.
sb_log_gap=$((sb_rank ? sb_ranks_per_node : 1))
sb_read_field "$sb_attempt_dir/started" stall && [[ $sb_value =~ ^[0-9]+$ ]] && ((sb_value / 4 < sb_log_gap)) &&
  sb_log_gap=$((sb_value / 4))

# The logger's position in the log is the log's size, and costs no process to read.
sb_note_log_size() {
  local size
  read -r _ size <"/proc/$sb_logger/fdinfo/1" && [[ $size != "$sb_log_size" ]] || return 0
  sb_log_size=$size sb_quiet=0
  printf -v size '%(%s)T %s' -1 "$size"
  sb_add_line times "$size"
}

# NFS sends a file's data when it is closed, or else half a minute later.
sb_send_log() {
  [[ $sb_log_size != "$sb_sent_size" ]] && ((SECONDS >= sb_send_at)) || return 0
  sb_sent_size=$sb_log_size sb_send_at=$((SECONDS + sb_log_gap))
  : >>"$sb_step_dir/rank-$sb_rank.log"
}

# In each second, the node's first watcher to wake deals with the run folder for all. It leaves them the request.
sb_serve_node() { # sets sb_request
  local now served_at
  printf -v now '%(%s)T' -1
  read -r served_at sb_request <"$sb_node_dir/served"
  [[ $served_at != "$now" ]] || return 0
  echo "$now $sb_request" 1<>"$sb_node_dir/served"
  sb_send_spools $(((now + 1) % 2))
  sb_send_newest_samples
  sb_exists "$sb_step_dir/.request" || return 0
  read -r sb_request <"$sb_step_dir/.request" && echo "$now $sb_request" 1<>"$sb_node_dir/served"
}

sb_answer_request() {
  [[ $sb_request =~ ^[a-z0-9]+$ && $sb_request != "$sb_last_request" ]] || return 0
  sb_last_request=$sb_request
  sb_save_stacks "$sb_step_dir/stacks-$sb_request"
}

while :; do
  sb_note_log_size
  sb_send_log
  # Once the rank is told to stop, the last sample stays: it tells how long the rank had been quiet.
  [[ -e $sb_node_dir/stopped-$sb_local_rank ]] || sb_sample_if_due
  sb_serve_node
  sb_answer_request
  read -r -t 1
  (($? > 128)) || exit 0
  sb_quiet=$((sb_quiet + 1)) # count rounds, because the clock jumps when a job is suspended
done
