# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Keeps secrets out of a rank's log, which other users may read.

# Sets sb_texts to each line of each secret, also as `set -x`, Python and JSON spell it. A short text would match
# by chance.
sb_list_masked_texts() {
  local sb_name sb_rest sb_line sb_text sb_traced="'\\''" sb_escaped='\"' sb_doubled
  local sb_field='"([^"]*)": *"([^"]{6,})"(.*)'
  sb_texts=()
  for sb_name in "${sb_masked[@]}"; do
    sb_rest=${!sb_name}$'\n'
    while [[ $sb_rest ]]; do
      sb_line=${sb_rest%%$'\n'*} sb_rest=${sb_rest#*$'\n'}
      sb_line=${sb_line%$'\r'}
      ((${#sb_line} >= 6)) || continue
      sb_texts+=("$sb_line")
      sb_text=\\ sb_doubled=${sb_line//"$sb_text"/"$sb_text$sb_text"}
      for sb_text in "${sb_line//\'/"$sb_traced"}" "$sb_doubled" "${sb_doubled//\"/"$sb_escaped"}"; do
        [[ $sb_text == "$sb_line" ]] || sb_texts+=("$sb_text")
      done
      [[ ! $sb_line =~ ://[^/:@]*:([^/@]{6,})@ ]] || sb_texts+=("${BASH_REMATCH[1]}") # a URL's password
      while [[ $sb_line =~ $sb_field ]]; do # of a secret that is JSON
        sb_text=${BASH_REMATCH[2]} sb_line=${BASH_REMATCH[3]}
        if ((${#sb_text} >= 40)) || [[ ${BASH_REMATCH[1],,} =~ (key|secret|token|password)$ ]]; then sb_texts+=("$sb_text"); fi
      done
    done
  done
}

sb_mask_lines() { # for an image with no Python. A line shows only once it is complete
  local LC_ALL=C sb_line sb_text sb_end=$'\n' sb_index
  for ((sb_index = 1; sb_index < ${#sb_texts[@]}; sb_index++)); do # one secret may be a part of a later one
    for sb_text in "${sb_texts[@]:0:sb_index}"; do sb_texts[sb_index]=${sb_texts[sb_index]//"$sb_text"/***}; done
  done
  while [[ $sb_end ]]; do
    IFS= read -r sb_line || sb_end=
    for sb_text in "${sb_texts[@]}"; do sb_line=${sb_line//"$sb_text"/***}; done
    printf %s "$sb_line$sb_end" || return
  done
}

sb_mask() {
  PATH=$sb_tools_path python3 -IS "$sb_lib/rank/mask.py" 3< <(printf '%s\0' "${sb_texts[@]}") || sb_mask_lines
} 2>/dev/null
