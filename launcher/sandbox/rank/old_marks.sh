# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# A `ready.command` such as `test -e ready.txt` may pass on a file that an earlier attempt or run left.
# If it passes before the service has started, it counts only once such a file has changed.

sb_list_old_named_files() {
  local sb_text=$sb_ready_target sb_word sb_path sb_rest
  local sb_words=$'^[[:space:];|&()<>]*(("[^"]*"|\'[^\']*\'|[^[:space:];|&()<>"\'])+)(.*)'
  local sb_variable='^([^$]*)\$\{?([[:alpha:]_][[:alnum:]_]*)\}?(.*)'
  sb_export_task_environment 2>/dev/null
  while [[ $sb_text =~ $sb_words ]]; do
    sb_rest=${BASH_REMATCH[1]/#\~\//\$HOME/} sb_text=${BASH_REMATCH[3]} sb_word=''
    while [[ $sb_rest =~ $sb_variable ]]; do
      sb_word+=${BASH_REMATCH[1]//[\"\']/}${!BASH_REMATCH[2]} sb_rest=${BASH_REMATCH[3]}
    done
    sb_path=$sb_word${sb_rest//[\"\']/}
    [[ -f $sb_path && $sb_path -ot $sb_attempt_dir/started && $sb_path != *.py && $sb_path != *.sh ]] || continue
    [[ -x $sb_path || $sb_path == /proc/* || $sb_path == /sys/* ]] || printf '%s\0' "$sb_path"
  done
}

sb_state_of_old_marks() { PATH=$sb_tools_path stat -Lc '%i %s %y' -- "${sb_old_marks[@]}" 2>&1; }

sb_find_old_marks() { # sets sb_old_marks, and sb_old_state if the check passes already
  local path verdict
  while IFS= read -r -d '' path; do sb_old_marks+=("$path"); done < <(sb_list_old_named_files)
  ((${#sb_old_marks[@]})) || return 0
  # A check that takes longer is waiting for the service.
  read -r -t 1 verdict < <(sb_probe_service /dev/null && echo passes)
  [[ $verdict ]] || return 0
  sb_old_state=$(sb_state_of_old_marks)
  echo "launcher: the ready check passes before $sb_service has started, so it waits for a new ${sb_old_marks[0]}" >&2
}

sb_old_mark_has_changed() {
  [[ $(sb_state_of_old_marks) == "$sb_old_state" ]] || return 0
  echo "the service has not written ${sb_old_marks[0]}, which was there before it started"
  return 1
}
