# shellcheck shell=bash disable=SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The ranks of a node share node-N.times and node-N.samples. Their lines gather in the node's own folder, and go to the
# run folder together, so that the load on it does not grow with the ranks. A spool for even seconds and one for odd
# seconds let one be sent while the other is filled, with no lock.

sb_add_line() { # times|samples LINE
  local second target=$sb_step_dir/node-$sb_node.$1
  printf -v second '%(%s)T' -1
  ((sb_ranks_per_node == 1)) || target=$sb_node_dir/$1-$((second % 2))
  echo "$sb_rank $2" >>"$target"
}

sb_send_spools() { # 0|1
  local kind lines
  for kind in times samples; do
    [[ -s $sb_node_dir/$kind-$1 ]] || continue
    IFS= read -r -d '' lines <"$sb_node_dir/$kind-$1"
    : >"$sb_node_dir/$kind-$1"
    printf %s "$lines" >>"$sb_step_dir/node-$sb_node.$kind"
  done
}
