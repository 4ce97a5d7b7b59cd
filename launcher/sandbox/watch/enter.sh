#!/usr/bin/env bash
# Runs a command in a rank's live sandbox, with the environment and working folder of the rank's understudy
# (see rank/companions.sh). The kernel lets only the rank's own user read those.
#
#   enter.sh PID MARK BASH LIB ID run COMMAND...     BASH and LIB are paths inside the sandbox
#   enter.sh PID MARK BASH LIB ID relay PORT HOST    joins standard input and output to that port, on loopback or HOST
#   enter.sh PID MARK BASH LIB ID stop               kills what `run` or `relay` with that ID started
# shellcheck disable=SC2016,SC2034,SC2119,SC2154,SC2317  # tests/sandbox/test_variables.py checks the sb_* variables

source "${BASH_SOURCE[0]%/*/*}/lib/marked.sh"
source "${BASH_SOURCE[0]%/*/*}/lib/gpus.sh"
sb_understudy=/proc/$1 sb_mark=${2%understudy}exec-$5.

sb_give_up() {
  echo "launcher: $1" >&2
  exit 3
}

# It says where it is before it has the command's environment, and with it the mark.
sb_await_understudy() { # MARK
  local tries=0
  until grep -qszxF -- "SANDBOX_PROCESS_MARK=$1" "$sb_understudy/environ"; do
    [[ -e $sb_understudy/cwd && $((++tries)) -le 100 ]] || sb_give_up "the rank is no longer running on $HOSTNAME"
    sleep 0.1
  done
}

sb_join_namespaces() { # ARGUMENT...
  local options=(--mount --root)
  [[ $sb_understudy/ns/user -ef /proc/$$/ns/user ]] || options+=(--user --preserve-credentials)
  [[ $sb_understudy/ns/net -ef /proc/$$/ns/net ]] || options+=(--net)
  nsenter --target "$1" "${options[@]}" "$3" -c : ||
    sb_give_up "the container on $HOSTNAME cannot be entered: that needs nsenter, and a container that runs in a user namespace"
  exec nsenter --target "$1" "${options[@]}" "$3" "$4/watch/enter.sh" "$@"
}

sb_become_like_understudy() {
  local sb_record sb_terminal=$TERM sb_ids_here=$SLURM_STEP_GPUS sb_devices_here=${!sb_gpu_variable}
  for sb_record in $(compgen -e); do export -n "${sb_record?}"; done
  while IFS= read -r -d '' sb_record; do export "${sb_record?}" 2>/dev/null; done <"$sb_understudy/environ"
  # In a shared allocation this step sees more GPUs than the rank does, so the driver numbers them differently.
  [[ $sb_ids_here && $sb_ids_here != "$SLURM_STEP_GPUS" ]] &&
    sb_translate_gpus "$SLURM_STEP_GPUS" "$sb_ids_here" "$sb_devices_here" &&
    export "$sb_gpu_variable=$sb_value"
  export SANDBOX_PROCESS_MARK=$sb_mark # it begins with the rank's, so it is killed with the rank
  [[ -t 0 ]] && export TERM=${sb_terminal:-xterm} PS1="($SANDBOX_TASK) \w \\$ "
  cd -P -- "$sb_understudy/cwd" || exit
}

# The first line tells the launcher where the stream begins, after any banner of the login shell.
sb_relay() { # PORT HOST
  { exec 3<>"/dev/tcp/127.0.0.1/$1" || exec 3<>"/dev/tcp/${2:-$HOSTNAME}/$1"; } 2>/dev/null ||
    sb_give_up "nothing listens on port $1 of $HOSTNAME"
  echo launcher-relay
  local sb_reader=$BASHPID # in the command below it would expand to the background job itself
  SANDBOX_PROCESS_MARK=$sb_mark "$BASH" -c 'cat >&3; sleep 5; kill $0' "$sb_reader" <&0 >/dev/null 2>&1 &
  SANDBOX_PROCESS_MARK=$sb_mark exec cat <&3
}

unset BASH_ENV
if [[ $6 != stop ]]; then
  sb_await_understudy "$2"
  [[ $sb_understudy/ns/mnt -ef /proc/$$/ns/mnt || $sb_understudy/root -ef / ]] || sb_join_namespaces "$@"
  trap : INT
  case $6 in
    run) (sb_become_like_understudy && exec -- "${@:7}") ;;
    relay) { (sb_relay "$7" "$8") 2>&3 3>&-; } 3>&2 2>/dev/null ;; # without bash's "Killed" when the rank ends
  esac
fi
sb_status=$?
SECONDS=9 sb_kill_rank_processes 2>/dev/null
exit "$sb_status"
