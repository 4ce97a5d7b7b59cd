# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Begins the attempt in which `launcher shell` runs. The secrets go in a file, since the terminal is stdin.

# shellcheck source=/dev/null
sb_begin_shell() { # TASK_FILE SETUP_SCRIPT SHARD PRIVATE_RECORD...
  source "$1"
  source "$2"
  sb_shard=$3
  if ! sb_begin_attempt shell 0; then
    sb_read_field "$sb_attempt_dir/failure" reason
    answer error "$sb_value"
  elif umask 077 && printf '%s\0' "${@:4}" >"$sb_attempt_dir/.private"; then
    answer ready 1
  fi
}
