# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# What the two Slurm drivers of the attempt loop share (job.sh and hold/steps.sh): each step is an srun.
# The task's script defines sb_exec_step, which becomes the srun of one step.

source "${BASH_SOURCE[0]%/*/*}/attempt/loop.sh"
source "$sb_lib/lib/processes.sh"
source "$sb_lib/slurm/variables.sh"

unset SLURM_CLUSTERS # a node talks to its own controller

# Use ARRAYID_INDEX in an array, because one element's plain job id also addresses the whole array.
sb_job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
sb_job=${sb_job:-$SLURM_JOB_ID}

sb_start_step() {
  local log=launch.log input=$sb_secrets/$sb_task.command
  [[ $1 == command ]] || log=services/$1/launch.log input=$sb_secrets/$sb_task.${1%.*}.service
  [[ -e $input ]] || input=/dev/null
  { umask "$sb_umask" && sb_exec_step "$1"; } <"$input" >>"$log" 2>&1 &
  sb_step_names+=("$1") sb_step_pids+=($!)
}

# Steps name their nodes, because before Slurm 26.05.2 --relative counts from wherever the last step was placed.
sb_choose_nodes() { # FIRST COUNT, of sb_task_nodes; sets sb_nodelist
  local IFS=,
  sb_nodelist=${sb_task_nodes[*]:$1:$2}
}

sb_collect_ended_steps() { # succeeds if there was one. The command is listed first
  local index status=1 mode=undisturbed
  for index in "${!sb_step_pids[@]}"; do
    kill -0 "${sb_step_pids[index]}" 2>/dev/null && continue
    [[ $sb_terminated ]] && mode= # TERM is the only signal that the drivers trap
    sb_collect "${sb_step_pids[index]}" "$mode"
    unset "sb_step_pids[index]"
    sb_note_end "${sb_step_names[index]}" "$sb_status"
    status=0
  done
  return $status
}

sb_abandon_steps() { kill -TERM "${sb_step_pids[@]}" 2>/dev/null; } # srun then kills its ranks

sb_require_secrets() {
  local name
  for name in "${sb_secret_names[@]}"; do
    [[ -e $sb_secrets/$sb_task.$name ]] ||
      sb_fail_setup 'the job was restarted after its secrets had been deleted; "launcher resume" sends them again' || return
  done
}

# The last shard to end deletes the task's secrets.
sb_release_secrets() {
  ((${#sb_secret_names[@]})) && : >"$sb_secrets/$sb_task.ended-$sb_shard" || return 0
  sb_count_files "$sb_secrets" "$sb_task.ended-*"
  if ((sb_count >= sb_submitted_shards)); then rm -f -- "$sb_secrets/$sb_task".*; fi
}
