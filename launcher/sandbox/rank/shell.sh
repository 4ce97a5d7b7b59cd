# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The bash of `launcher shell`. It is a world of one rank, so that a distributed program starts there as it is.

sb_exec_shell() {
  local sb_command=${sb_inline%$'\n'} sb_program=bash
  export RANK=${RANK:-0} LOCAL_RANK=${LOCAL_RANK:-0} WORLD_SIZE=${WORLD_SIZE:-1} LOCAL_WORLD_SIZE=${LOCAL_WORLD_SIZE:-1}
  export MASTER_ADDR=${MASTER_ADDR:-127.0.0.1} MASTER_PORT=${MASTER_PORT:-29500}
  [[ $sb_script == *.py ]] && sb_program=python
  [[ $sb_script ]] && printf -v sb_command '%q ' "$sb_program" "$sb_script" "${sb_arguments[@]}" && sb_command=${sb_command% }
  export SANDBOX_COMMAND=$sb_command SANDBOX_HAS_SECRETS=${sb_masked[0]:+1}
  # With a terminal, bash reads that file before its first prompt, and with none as it starts.
  if [[ -t 0 && -t 2 ]]; then
    printf -v PROMPT_COMMAND 'unset PROMPT_COMMAND; source %q' "$sb_lib/rank/history.sh"
    export PROMPT_COMMAND
  else
    sb_run_as_bash_starts "$(printf 'source %q' "$sb_lib/rank/history.sh")"
  fi
  PS1="($sb_task) \w \\$ " TERM=$sb_terminal exec "$BASH" --norc
}
