# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# What a rank uses. A sample is one line:
#
#   TIME CPU_TICKS MEMORY_KIB QUIET_SECONDS CPU_PERCENT [GPU:UTILIZATION:MEMORY_MIB:WATTS]...
#
# .node-N.now is one line with `RANK SAMPLE|SUMMARY;` for each rank of the node: its newest sample, and a summary of
# those since its last `RANK SUMMARY` line in node-N.samples. A summary has the highest memory and the mean load. A tick
# is a hundredth of a second.

source "${BASH_SOURCE[0]%/*}/tree.sh"
source "${BASH_SOURCE[0]%/*}/spool.sh"

sb_cpu_ticks=0 sb_tree_ticks=0 sb_highest=0 sb_sample_due=0 sb_history_lines=0 sb_history_due=0
sb_peak=0 sb_gpu_sums=() sb_gpu_counts=() sb_gpu_peaks=() sb_gpu_query=''

sb_read_uptime() { # sets sb_uptime, in ticks
  read -r sb_uptime _ </proc/uptime
  sb_uptime=$((10#${sb_uptime/./}))
}
sb_read_uptime
sb_sampled_at=$((sb_uptime - 100))

# Pss divides a shared page among the processes that use it. A process's own high-water mark
# shows a peak that came and went between two samples.
sb_measure_memory() { # sets sb_memory and raises sb_peak
  local pid name size files=()
  for pid in "${!sb_parents[@]}"; do files+=("/proc/$pid/smaps_rollup" "/proc/$pid/status"); done
  [[ -e /proc/self/smaps_rollup ]] || files=("${files[@]%_rollup}") # Linux before 4.14
  sb_memory=0
  while read -r name size _; do
    if [[ $name == Pss: ]]; then sb_memory=$((sb_memory + size)); elif ((size > sb_highest)); then
      sb_highest=$size
      ((size > sb_peak)) && sb_peak=$size
    fi
  done < <(grep -hsE '^(Pss|VmHWM):' /dev/null "${files[@]}")
  ((sb_memory > sb_peak)) && sb_peak=$sb_memory
}

# Runs nvidia-smi in the background, one call at a time, because it hangs on a broken GPU. Only a node's first rank runs
# it.
sb_ask_gpus() {
  ((sb_gpus && sb_local_rank == 0)) || return 0
  if [[ $sb_gpu_query ]] && kill -0 "$sb_gpu_query"; then
    : >"$sb_node_dir/gpus" # no figure is better than an old one
    return
  fi
  {
    nvidia-smi --query-gpu=index,uuid,utilization.gpu,memory.used,power.draw --format=csv,noheader,nounits \
      >"$sb_node_dir/gpus.new"
    mv -- "$sb_node_dir/gpus.new" "$sb_node_dir/gpus"
  } </dev/null &
  sb_gpu_query=$!
}

sb_read_gpus() { # sets sb_gpus_now and sb_gpus_summary
  local index uuid load memory watts visible=",${CUDA_VISIBLE_DEVICES-},"
  sb_gpus_now='' sb_gpus_summary=''
  ((sb_gpus)) && while IFS=, read -r index uuid load memory watts; do
    [[ $index =~ ^[0-9]+$ ]] || continue
    [[ $visible == ,, || $visible == *",$index,"* || $visible == *",${uuid# },"* ]] || continue
    load=${load//[!0-9]/} memory=${memory//[!0-9]/} # [N/A] becomes nothing
    sb_gpus_now+=" $index:$load:$memory:${watts//[!0-9.]/}"
    [[ $load ]] && ((sb_gpu_sums[index] += load, ++sb_gpu_counts[index]))
    [[ $memory ]] && ((memory >= sb_gpu_peaks[index])) && sb_gpu_peaks[index]=$memory
    [[ ${sb_gpu_counts[index]} ]] && load=$((sb_gpu_sums[index] / sb_gpu_counts[index]))
    sb_gpus_summary+=" $index:$load:${sb_gpu_peaks[index]}:"
  done <"$sb_node_dir/gpus"
}

sb_sample() {
  local ticks total=0 percent now summary
  sb_read_process_tree
  ((${#sb_parents[@]})) || return 0
  sb_measure_memory
  sb_read_gpus
  sb_ask_gpus
  sb_read_uptime
  for ticks in "${sb_ticks[@]}"; do total=$((total + ticks)); done
  # The total drops when an orphaned process ends, because no process of the rank inherits its CPU time.
  ticks=$((total > sb_tree_ticks ? total - sb_tree_ticks : 0)) sb_tree_ticks=$total
  percent=$((ticks * 100 / (sb_uptime > sb_sampled_at ? sb_uptime - sb_sampled_at : 1)))
  sb_cpu_ticks=$((sb_cpu_ticks + ticks)) sb_sampled_at=$sb_uptime
  printf -v now '%(%s)T %s' -1 "$sb_cpu_ticks"
  summary="$now $sb_peak $sb_quiet $percent$sb_gpus_summary"
  # Overwrite without truncating, so that a reader never finds the file empty.
  echo "$sb_rank $now $sb_memory $sb_quiet $percent$sb_gpus_now|$summary" 1<>"$sb_node_dir/now-$sb_local_rank"
  echo yes >"$sb_node_dir/has-news"
  ((SECONDS >= sb_history_due)) || return 0
  sb_add_line samples "$summary"
  # The gap doubles every 40 lines, so a year takes under 1,000.
  sb_history_due=$((SECONDS + (1 << sb_history_lines++ / 40)))
  sb_peak=0 sb_gpu_sums=() sb_gpu_counts=() sb_gpu_peaks=()
}

sb_send_newest_samples() { # of all the node's ranks
  local file line all=
  [[ -s $sb_node_dir/has-news ]] && : >"$sb_node_dir/has-news" || return 0
  for file in "$sb_node_dir"/now-*; do read -r line <"$file" && all+="$line;"; done
  echo "$all" 1<>"$sb_step_dir/.node-$sb_node.now"
}

# Samples every second at first, and then every five. Reading a huge process's memory map is slow, so all but the
# first are skipped while the watcher's own CPU time exceeds 0.3 s plus 0.3% of its age.
sb_sample_if_due() {
  local own
  ((SECONDS >= sb_sample_due)) || return 0
  read -r -a own </proc/$$/stat
  ((sb_history_lines == 0 || (own[13] + own[14] + own[15] + own[16] - 30) * 10 < SECONDS * 3)) || return 0
  sb_sample_due=$((SECONDS + (SECONDS < 8 ? 1 : 5)))
  sb_sample
}
