# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Finding a rank's processes, for the watcher.

# Finds the worker, its descendants, and any other process with the rank's mark. Sets these arrays, indexed by pid:
# sb_parents, sb_names, sb_states and sb_ticks (CPU time, including that of ended children).
sb_read_process_tree() {
  local line pid file fields children=() ticks=() parents=() names=() states=() found=("$sb_worker") next=0
  # A file, since bash reads a pipe one byte at a time. Kernel threads have the parent 2.
  grep -hsvE '\) . 2 0 0 ' /proc/[0-9]*/stat >"$sb_node_dir/processes-$sb_local_rank"
  while IFS= read -r line; do
    pid=${line%% *} file=${line#*(}
    # shellcheck disable=SC2206  # numbers and one letter
    fields=(${line##*) })
    [[ $pid =~ ^[0-9]+$ && ${fields[14]} ]] || continue
    children[fields[1]]+=" $pid" parents[pid]=${fields[1]} names[pid]=${file%)*} states[pid]=${fields[0]}
    ticks[pid]=$((fields[11] + fields[12] + fields[13] + fields[14]))
  done <"$sb_node_dir/processes-$sb_local_rank"
  while IFS= read -r file; do found+=("${file//[!0-9]/}"); done < <(
    grep -lszxF -- "SANDBOX_PROCESS_MARK=$sb_mark" /proc/[0-9]*/environ
  )
  sb_parents=() sb_names=() sb_states=() sb_ticks=()
  while ((next < ${#found[@]})); do
    pid=${found[next++]}
    [[ ${parents[pid]} && ! ${sb_parents[pid]} ]] || continue
    sb_parents[pid]=${parents[pid]} sb_names[pid]=${names[pid]} sb_states[pid]=${states[pid]}
    sb_ticks[pid]=${ticks[pid]}
    # shellcheck disable=SC2206  # numbers
    found+=(${children[pid]})
  done
}
