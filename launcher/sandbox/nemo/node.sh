#!/usr/bin/env bash
# The one command that nemo-run's executors are given, Slurm's apart: a node, fed by the supervisor.
#
#   nemo/node.sh FOLDER    which holds data.sh and orders, and gets the records `started` and `exit`
# shellcheck disable=SC2154  # sb_* variables come from data.sh

source "${BASH_SOURCE[0]%/*/*}/lib/records.sh"
sb_folder=$1
# shellcheck source=/dev/null
source "$sb_folder/data.sh" && cd -- "$sb_attempt_dir" || exit 1

# Ends when the supervisor falls silent, which node.sh takes as an order to abort.
# It counts rounds, not seconds: the clock jumps when a laptop wakes.
sb_follow_orders() {
  local offset=0 news has_begun silence=0
  while ((silence++ < 5 * sb_silence_seconds)) && kill -0 $$ 2>/dev/null; do
    # Opened afresh each time, since NFS shows an open file no news.
    news=$(tail -c "+$((offset + 1))" -- "$sb_folder/orders" && echo .)
    news=${news%.}
    if [[ $news ]]; then
      silence=0 offset=$((offset + ${#news}))
      if [[ $news == *begin* ]]; then
        cat -- "$sb_private" && rm -f -- "$sb_private" || return
        news=${news#*begin} has_begun=1
      fi
      [[ $has_begun ]] && printf %s "$news"
    fi
    sleep 0.2
  done
}

exec >>"$sb_log" 2>&1
if [[ -e $sb_folder/started ]]; then
  echo 'launcher: the executor restarted this job, but the command is not run twice; to retry a task, set its retries key'
  [[ -e $sb_folder/exit ]] || sb_publish_record "$sb_folder/exit" exit_code=1
  exit 1
fi
if [[ -p $sb_folder/orders ]]; then
  # Opened for writing too for a moment, or this would hang if the supervisor were dead already.
  exec 3<>"$sb_folder/orders"
  exec <"$sb_folder/orders" 3>&-
  # A task finds what it would without nemo-run.
  unset "${!TORCHX_@}" TORCHELASTIC_ERROR_FILE PET_LOG_DIR
  [[ $PYTHONUNBUFFERED == x ]] && unset PYTHONUNBUFFERED
  export "${sb_settings[@]}"
else
  exec < <(sb_follow_orders)
  [[ -w $HOME && $HOME != / ]] || HOME=$(mktemp -d)
  export HOME USER=${USER:-sandbox}
fi

sb_publish_record "$sb_folder/started" "host=$HOSTNAME" || exit 1
trap : TERM INT # node.sh gets them too, and its end must be recorded
"${sb_command[@]}"
sb_status=$?
sb_publish_record "$sb_folder/exit" "exit_code=$sb_status"
exit "$sb_status"
