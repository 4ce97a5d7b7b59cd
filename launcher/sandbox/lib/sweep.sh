# shellcheck shell=bash disable=SC2154  # tests/sandbox/test_variables.py checks the sb_* variables

# The sweep's points are split over many small files, so that a shard starts equally fast in a sweep of any size.
sb_select_sweep_point() { # sets sb_sweep
  # shellcheck source=/dev/null
  ((sb_points_per_file == 0)) || source "${sb_lib%/*}/$sb_task.points-$((sb_shard / sb_points_per_file)).sh"
}
