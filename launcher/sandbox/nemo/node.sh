#!/usr/bin/env bash
# The command that every nemo-run executor except SlurmExecutor runs. It starts one node, and passes on the supervisor's
# orders.
#
#   nemo/node.sh FOLDER    which holds data.sh and orders, and gets the records `started` and `exit`
# shellcheck disable=SC2154  # sb_* variables come from data.sh

source "${BASH_SOURCE[0]%/*/*}/lib/records.sh"
sb_folder=$1
# shellcheck source=/dev/null
source "$sb_folder/data.sh" && cd -- "$sb_attempt_dir" || exit 1

# Prints new orders. It ends when the supervisor's heartbeat stops, which the node treats as an order to stop. It counts
# rounds instead of seconds, because the clock jumps when a laptop wakes.
sb_follow_orders() {
  local offset=0 news has_begun silence=0
  while ((silence++ < 5 * sb_silence_seconds)) && kill -0 $$ 2>/dev/null; do
    # Reopen the file each time, because NFS may not show new data in a file that stays open.
    news=$(tail -c "+$((offset + 1))" -- "$sb_folder/orders" && echo .)
    news=${news%.}
    if [[ $news ]]; then
      silence=0 offset=$((offset + ${#news}))
      if [[ $news == *begin* ]]; then
        sb_exists "$sb_private" && cat -- "$sb_private" && rm -f -- "$sb_private" || return
        news=${news#*begin} has_begun=1
      fi
      [[ $has_begun ]] && printf %s "$news"
    fi
    sleep 0.2
  done
}

exec >>"$sb_log" 2>&1
if sb_exists "$sb_folder/started"; then
  echo 'launcher: the executor restarted this job, but the command is not run twice; to retry a task, set its retries key'
  sb_exists "$sb_folder/exit" || sb_publish_record "$sb_folder/exit" exit_code=1
  exit 1
fi
if [[ -p $sb_folder/orders ]]; then
  # Open the pipe read-write first, or opening it for reading would block if the supervisor is already dead.
  exec 3<>"$sb_folder/orders"
  exec <"$sb_folder/orders" 3>&-
  # Remove nemo-run's variables, so that the task has the same environment as on other backends.
  unset "${!TORCHX_@}" TORCHELASTIC_ERROR_FILE PET_LOG_DIR
  [[ $PYTHONUNBUFFERED == x ]] && unset PYTHONUNBUFFERED
  export "${sb_settings[@]}"
else
  exec < <(sb_follow_orders)
  [[ -w $HOME && $HOME != / ]] || HOME=$(mktemp -d)
  export HOME USER=${USER:-sandbox}
fi

sb_publish_record "$sb_folder/started" "host=$HOSTNAME" || exit 1
trap : TERM INT # the command gets these too; stay alive to record its exit code
"${sb_command[@]}"
sb_status=$?
sb_publish_record "$sb_folder/exit" "exit_code=$sb_status"
exit "$sb_status"
