# shellcheck shell=bash
# Starting, watching and stopping processes, each with a log in $CLUSTER/log.

say() { echo "cluster: $*" >&2; }

die() {
  say "$*"
  exit 1
}

die_with_log() { # NAME PROBLEM
  tail -n 20 "$CLUSTER/log/$1.log" >&2 || true
  die "$1 $2; see $CLUSTER/log/$1.log"
}

# Pids are reused, so a process is known by its pid, its start time and the boot. A zombie is gone.
process_identity() { # PID
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "$1 ${fields[19]} $(</proc/sys/kernel/random/boot_id)"
}

daemon_pid() { # NAME: fails unless it runs
  local record=$CLUSTER/run/$1.process identity
  [[ -s $record ]] || return 1
  identity=$(<"$record")
  [[ $(process_identity "${identity%% *}") == "$identity" ]] && echo "${identity%% *}"
}

is_running() { daemon_pid "$1" >/dev/null; }

is_stopped() { ! is_running "$1"; }

start_daemon() { # NAME CMD...
  local name=$1
  shift
  is_running "$name" && return
  # A shell's background jobs ignore INT and QUIT, which jobs and ssh sessions would inherit.
  setsid env --ignore-environment --default-signal --chdir=/ \
    PATH="$CLUSTER/bin:$SYSTEM_PATH" SLURM_CONF="$SLURM_CONF" "$@" \
    </dev/null >>"$CLUSTER/log/$name.log" 2>&1 &
  process_identity $! >"$CLUSTER/run/$name.process" || die_with_log "$name" "exited at once"
  disown $!
}

stop_daemon() { # NAME
  local pid
  if pid=$(daemon_pid "$1"); then
    kill "$pid" 2>/dev/null || true
    if ! retry_for 30 is_stopped "$1"; then
      say "$1 ignored TERM; killing it"
      kill -KILL "$pid" 2>/dev/null || true
      retry_for 10 is_stopped "$1" || die "$1 (pid $pid) cannot be stopped"
    fi
  fi
  rm -f "$CLUSTER/run/$1.process"
}

retry_for() { # SECONDS CMD...
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || return 1
    sleep 0.2
  done
}

stopped_or() { is_stopped "$1" || "${@:2}"; }

wait_until() { # NAME CMD...: until CMD shows that the daemon serves
  retry_for 120 stopped_or "$@" || die_with_log "$1" "does not answer"
  is_running "$1" || die_with_log "$1" "exited"
}

port_is_open() { (: <>"/dev/tcp/127.0.0.1/$1"); }

declare -A STEP_PIDS

in_background() { # NAME CMD...: a set-up step that overlaps others until `join_step NAME`
  "${@:2}" </dev/null >"$CLUSTER/log/$1.log" 2>&1 &
  STEP_PIDS[$1]=$!
}

join_step() { wait "${STEP_PIDS[$1]}" || die_with_log "$1" "failed"; }
