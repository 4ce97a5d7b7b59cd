# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Removing an attempt's containers in a shared allocation.
#
# srun exits only when the runtime has deleted the unpacked image, which takes seconds for a large one. In a hold, an
# attempt that has succeeded writes its result meanwhile, and leaves marker files for login/holds.sh to wait for.
# Any other allocation may end as soon as its run does, and Slurm would then kill the removal.

[[ $sb_hold ]] || sb_may_end_before_removal=
sb_removal_markers=()

# Slurm fails a step in which the kernel killed any process for memory, even if every rank exited 0. So unless every rank
# has ruled that out, srun's exit code is still needed.
sb_only_removal_is_left() {
  local file
  [[ $sb_may_end_before_removal ]] && sb_command_has_ended && ! sb_attempt_has_failed || return
  for file in "$sb_attempt_dir"/rank-*.exit; do
    sb_read_field "$file" exit_code && [[ $sb_value == 0 ]] || return
    sb_read_field "$file" oom_kills && [[ $sb_value == 0 ]] || return
  done
  sb_removal_markers=("$sb_hold/removing-$$" "${sb_cancel_marker%/*}/.removing-$$") # for `hold release`, and for the run
  for file in "${sb_removal_markers[@]}"; do : >"$file" || return; done
}

sb_await_removal() {
  local give_up_at=$((SECONDS + sb_cleanup_patience))
  ((${#sb_step_pids[@]})) || return 0
  while ((${#sb_step_pids[@]})); do
    ((SECONDS < give_up_at)) || sb_abandon_steps
    sb_collect_ended_steps || { sb_await_event && continue; }
    sb_ended_status=$sb_status
  done
  sb_discard "$sb_tick"
}

sb_clear_removal_markers() {
  ((${#sb_removal_markers[@]} == 0)) || rm -f -- "${sb_removal_markers[@]}"
  sb_removal_markers=()
}

sb_sweep_nodes() { # see slurm/job.sh
  ((${#sb_runtimes_to_sweep[@]})) || return 0
  source "$sb_lib/hold/images.sh"
  sb_srun_on_every_node launcher-sweep --quiet --immediate=5 \
    bash "$sb_lib/containers/sweep.sh" --shared "${sb_runtimes_to_sweep[@]}" &>/dev/null
}

# The runtime removes the container of a single rank that exits by itself. A step that was killed may leave one behind.
sb_may_have_left_containers() {
  [[ $sb_ended_step ]] || return 1
  ((${#sb_service_steps[@]} || sb_ended_status > 128 || (sb_ended_status && sb_command_ranks > 1))) || ! sb_command_has_ended
}
