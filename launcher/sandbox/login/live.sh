# shellcheck shell=bash
# Looking into running attempts from the login node. Answers are keyed by the position of the attempt.

sb_read_live_attempts() { # (ATTEMPT_DIR METRICS_FILE)...
  local index=0 file line samples times last_output
  answer now "$(date +%s)"
  while (($#)); do
    samples=
    for file in "$1"/.rank-*.now "$1"/services/*/.rank-*.now; do
      { read -r line <"$file"; } 2>/dev/null || continue
      times=${file%/*}/${file##*/.} last_output=0
      # The last line of rank-R.times, which is newer than the sample.
      [[ -s ${times%.now}.times ]] && last_output=$(tail -n 1 -- "${times%.now}.times")
      samples+="${file#"$1"/} ${last_output%% *} ${line%|*}"$'\n'
    done
    answer "samples-$index" "$samples"
    # Skip a metrics file that an earlier attempt wrote.
    [[ -f $2 && ! $1/started -nt $2 ]] && answer "metrics-$index" "$(head -c 10000000 -- "$2")"
    index=$((index + 1))
    shift 2
  done
}

sb_report_user() { answer uid "$UID"; }

# Accepts only a copy that this user owns, because the job executes it.
sb_link_py_spy() { # STORED_COPY RUNS_COPY
  mkdir -p -- "${1%/*}" || return
  [[ -e $2 ]] || { [[ -O $1 && ! -L $1 ]] && chmod 755 -- "$1" && { ln -- "$1" "$2" || cp -- "$1" "$2"; }; } || return
  answer linked 1
}

sb_collect_stacks() { # ID SECONDS (ATTEMPT_DIR RANKS)...
  local id=$1 until=$((SECONDS + $2)) index file found=()
  shift 2
  for ((index = 1; index < $#; index += 2)); do
    mkdir -- "${!index}/stacks-$id" && chmod --reference="${!index}" "${!index}/stacks-$id" && echo "$id" >"${!index}/.request"
  done
  shopt -s nullglob
  for ((index = 0; $#; index++)); do
    until found=("$1/stacks-$id"/* "$1"/rank-*.exit) && ((${#found[@]} >= $2 || SECONDS >= until)); do sleep 0.1; done
    for file in "${found[@]}"; do answer "$index ${file##*/}" "$(<"$file")"; done
    rm -rf -- "$1/stacks-$id"
    shift 2
  done
}

declare -A sb_bytes_sent

sb_note_bytes_sent() { # LOG BYTES
  sb_bytes_sent[$1]=$2
}

# Reports the new bytes of each log of an attempt, as `OFFSET BASE64`. For a log that was never sent, it reports only a
# tail with more than LINES lines, up to 16 MiB.
sb_read_log_ends() { # ATTEMPT_DIR LINES
  local file size start window
  for file in "$1"/*.log "$1"/services/*/*.log; do
    size=$(wc -c 2>/dev/null <"$file") || continue
    start=${sb_bytes_sent[$file]-}
    if [[ ! $start ]]; then
      window=4096
      while ((window < size && window < 1 << 24 && $(tail -c $window -- "$file" | wc -l) <= $2)); do window=$((window * 4)); done
      start=$((size > window ? size - window : 0))
    fi
    answer "$file" "$start $(tail -c "+$((start + 1))" -- "$file" | head -c $((size - start < 1 << 24 ? size - start : 1 << 24)) | base64)"
  done
}
