# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# A `ready.command` such as `test -e ready.txt` may pass on a file that an earlier attempt or run left.
# If it passes before the service has started, it counts only once such a file has changed.
# If the service only adds to the file, as to a log, a `grep` must pass on what it has added.

sb_list_old_named_files() { # each with the word that names it
  local sb_text=$sb_ready_target sb_typed sb_word sb_path sb_rest
  local sb_words=$'^[[:space:];|&()<>]*(("[^"]*"|\'[^\']*\'|[^[:space:];|&()<>"\'])+)(.*)'
  local sb_variable='^([^$]*)\$\{?([[:alpha:]_][[:alnum:]_]*)\}?(.*)'
  sb_export_task_environment 2>/dev/null
  while [[ $sb_text =~ $sb_words ]]; do
    sb_typed=${BASH_REMATCH[1]} sb_rest=${BASH_REMATCH[1]/#\~\//\$HOME/} sb_text=${BASH_REMATCH[3]} sb_word=''
    while [[ $sb_rest =~ $sb_variable ]]; do
      sb_word+=${BASH_REMATCH[1]//[\"\']/}${!BASH_REMATCH[2]} sb_rest=${BASH_REMATCH[3]}
    done
    sb_path=$sb_word${sb_rest//[\"\']/}
    [[ -f $sb_path && $sb_path -ot $sb_attempt_dir/started && $sb_path != *.py && $sb_path != *.sh ]] || continue
    [[ -x $sb_path || $sb_path == /proc/* || $sb_path == /sys/* ]] || printf '%s\0' "$sb_path" "$sb_typed"
  done
}

sb_state_of_old_marks() { PATH=$sb_tools_path stat -Lc '%i %s %y' -- "${sb_old_marks[@]}" 2>&1; }

sb_find_old_marks() { # sets sb_old_marks and sb_old_words, and the rest if the check passes already
  local path word verdict
  while IFS= read -r -d '' path && IFS= read -r -d '' word; do
    sb_old_marks+=("$path") sb_old_words+=("$word")
  done < <(sb_list_old_named_files)
  ((${#sb_old_marks[@]})) || return 0
  # A check that takes longer is waiting for the service.
  read -r -t 1 verdict < <(sb_probe_service /dev/null && echo passes)
  [[ $verdict ]] || return 0
  sb_old_state=$(sb_state_of_old_marks)
  for path in "${sb_old_marks[@]}"; do sb_old_sums+=("$(PATH=$sb_tools_path cksum <"$path")"); done
  echo "launcher: the ready check passes before $sb_service has started, so it waits for a new ${sb_old_marks[0]}" >&2
}

sb_probe_for_news() { # FILE, for what the probe says
  local sb_ready_target="$sb_ready_target "
  if [[ $(sb_state_of_old_marks) == "$sb_old_state" ]]; then
    echo "the service has not written ${sb_old_marks[0]}, which was there before it started" >"$1"
    return 1
  fi
  [[ $sb_ready_target != *grep* ]] || PATH=$sb_tools_path sb_aim_at_additions 2>/dev/null
  sb_probe_service "$1"
}

sb_aim_at_additions() { # changes sb_ready_target
  local index path size added end
  for index in "${!sb_old_sums[@]}"; do
    path=${sb_old_marks[index]} size=${sb_old_sums[index]#* } added=$sb_node_dir/added-$index
    if [[ $(head -c "$size" -- "$path" | cksum) != "${sb_old_sums[index]}" ]]; then
      unset 'sb_old_sums[index]' # it was written anew
    elif ((size)) && tail -c "+$((size + 1))" -- "$path" >"$added" && [[ -s $added ]]; then
      printf -v added %q "$added"
      for end in ' ' $'\n' ';' '|' ')' '>' '&'; do
        sb_ready_target=${sb_ready_target//"${sb_old_words[index]}$end"/"$added$end"}
      done
    fi
  done
}
