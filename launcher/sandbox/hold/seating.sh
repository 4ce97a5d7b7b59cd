# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# A task with one step asks Slurm for its resources directly. The steps of a task with services must start together, so
# one idle step, the seat, reserves the resources for all of them, and they overlap it (it runs seat.sh).

sb_ask_for_seat() {
  srun --export=ALL "--job-name=seat.$sb_step_name" "${sb_room[@]}" --mpi=none bash "$sb_lib/hold/seat.sh" \
    </dev/null >>seat.log 2>&1 &
  sb_seat=$!
}

sb_take_seat() { # sets sb_task_nodes
  local node nodes=${sb_room[1]#--nodes=} sb_must_stop=
  sb_task_nodes=()
  sb_ask_for_seat
  while sb_count_files . 'seat-*' && ((sb_count < nodes)); do
    sb_keep_waiting 0.1 || return
    kill -0 "$sb_seat" 2>/dev/null && continue
    sb_outwait_neighbours seat.log && sb_ask_for_seat && continue
    sb_explain_end
    sb_fail_setup "Slurm could not reserve resources for it in the allocation: $(tail -n 1 seat.log)"
    return
  done
  for ((node = 0; node < nodes; node++)); do
    sb_read_field "seat-$node" node
    sb_task_nodes+=("$sb_value")
  done
  sb_note_placed
}

sb_leave_seat() {
  kill -TERM "$sb_seat" 2>/dev/null && wait "$sb_seat"
  sb_seat=
}
