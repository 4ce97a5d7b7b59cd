# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Bash does not wait for the `gzip` in `tee >(gzip >FILE)`, so killing what a command leaves would cut FILE short.
# A leftover that reads from a pipe ends by itself once its writers are gone.

# Kills the other leftovers. Sets sb_readers, with their children, and sb_readers_ticks to their CPU time.
sb_keep_only_readers() {
  local pid line fields
  sb_readers=' ' sb_readers_ticks=0
  sb_find_rank_processes zx
  while read -r pid; do # by number, so that a parent comes first
    read -r line <"/proc/$pid/stat" || continue
    read -r -a fields <<<"${line##*) }"
    if [[ -p /proc/$pid/fd/0 || $sb_readers == *" ${fields[1]} "* ]]; then
      sb_readers+="$pid " sb_readers_ticks=$((sb_readers_ticks + pid + fields[11] + fields[12]))
    else
      kill -KILL "$pid"
    fi
  done < <(printf '%s\n' "${sb_pids[@]}" | sort -n)
} 2>/dev/null

sb_await_readers() {
  local began=$SECONDS worked=$SECONDS ticks name sb_readers sb_readers_ticks
  while sb_keep_only_readers; [[ $sb_readers != ' ' && ! $sb_stopped ]]; do
    [[ $sb_readers_ticks == "$ticks" ]] || ticks=$sb_readers_ticks worked=$SECONDS
    if ((SECONDS - worked > 5 || SECONDS - began > 120)); then
      read -r name _ <<<"$sb_readers" && read -r name <"/proc/$name/comm"
      echo "launcher: warning: $name was still reading from a pipe after the command, and is killed; its output may be cut short"
      return
    fi
    sleep 0.05
  done
}
