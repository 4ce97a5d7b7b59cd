# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Bash does not wait for the `gzip` in `tee >(gzip >FILE)`, so killing what a command leaves would cut FILE short.
# A leftover that reads from a pipe ends by itself once its writers are gone.

# Kills the rest of the command's process group. Sets sb_reader to one that is left, and sb_readers_ticks to a number
# that changes while they work. It goes by the group, since a process has no environment while it is inside exec.
sb_keep_only_readers() {
  local pid above line fields parents=() ticks=() names=()
  while IFS= read -r line; do
    pid=${line%% *}
    read -r -a fields <<<"${line##*) }"
    line=${line%) *}
    names[pid]=${line#*(} parents[pid]=${fields[1]} ticks[pid]=$((fields[11] + fields[12]))
    [[ ! -p /proc/$pid/fd/0 ]] || sb_is_reader[pid]=1
  done < <(LC_ALL=C PATH=$sb_tools_path grep -ahsE "\) [^ZX] [0-9]+ $sb_worker " /proc/[0-9]*/stat)
  sb_reader='' sb_readers_ticks=0
  for pid in "${!parents[@]}"; do
    above=$pid
    until [[ ${sb_is_reader[above]} || ! ${parents[above]} ]]; do above=${parents[above]}; done
    if [[ ${sb_is_reader[above]} ]]; then
      sb_is_reader[pid]=1 sb_reader=$pid sb_readers_ticks=$((sb_readers_ticks + pid + ticks[pid]))
    else
      # Python's own helpers end a moment after it.
      PATH=$sb_tools_path grep -qaEv 'from multiprocessing\.(resource_tracker|forkserver)' "/proc/$pid/cmdline" && sb_killed[pid]=${names[pid]}
      kill -KILL "$pid"
    fi
  done
} 2>/dev/null

sb_await_readers() {
  local began=$SECONDS worked=$SECONDS seen name sb_reader sb_readers_ticks sb_is_reader=() sb_killed=()
  until [[ $sb_stopped ]]; do
    sb_keep_only_readers
    [[ $sb_reader ]] || sb_keep_only_readers # again, for what was forked meanwhile
    [[ $sb_reader ]] || break
    [[ $sb_readers_ticks == "$seen" ]] || seen=$sb_readers_ticks worked=$SECONDS
    if ((SECONDS - worked > 5 || SECONDS - began > 120)); then
      read -r name <"/proc/$sb_reader/comm"
      echo "launcher: warning: $name was still reading from a pipe after the command, and is killed; its output may be cut short"
      break
    fi
    sleep 0.05
  done
  ((${#sb_killed[@]} == 0)) ||
    echo "launcher: note: the command has ended, so what it left running is killed (${sb_killed[*]}); to let that finish, wait for it"
}
