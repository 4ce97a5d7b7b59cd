# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Saves a rank's process tree, with the stack of each Python process. launcher/api/live/stacks.py reads the result.
# Command-line arguments are left out, because they may hold a secret.

sb_stack_signal=61 # rank/hook/sitecustomize.py listens for it
sb_most_stacks=40

sb_dump_with_faulthandler() { # PID
  local mask file=$sb_node_dir/stack-$1
  read -r _ mask < <(grep ^SigCgt: "/proc/$1/status")
  ((0x${mask:-0} >> (sb_stack_signal - 1) & 1)) && : >"$file" && kill -$sb_stack_signal "$1" || return
  for _ in {1..20}; do [[ -s $file ]] || sleep 0.05; done
  sleep 0.05
  [[ -s $file ]] && cat -- "$file"
}

sb_dump_python() { # PID
  local said spy=${sb_lib%/*}/py-spy
  if ! sb_exists "$spy" || [[ ! -x $spy ]]; then
    said='py-spy is not installed for this kind of node'
  elif said=$(timeout -s KILL 5 "$spy" dump --nonblocking --full-filenames --pid "$1" 2>&1); then
    printf 'Thread %s\n' "${said#*$'\n'Thread }"
    return
  fi
  sb_dump_with_faulthandler "$1" || echo "no stack: ${said%%$'\n'*}"
}

sb_describe_process() { # PID DEPTH
  local child
  echo "process $2 ${sb_states[$1]} ${sb_names[$1]}"
  [[ ${sb_pythons[$1]} ]] && ((sb_stacks_left-- > 0)) && sb_dump_python "$1"
  for child in "${!sb_parents[@]}"; do
    [[ ${sb_parents[child]} == "$1" ]] && sb_describe_process "$child" $(($2 + 1))
  done
}

sb_describe_rank() {
  local pid maps=() sb_pythons=() sb_stacks_left=$sb_most_stacks
  sb_read_process_tree
  for pid in "${!sb_parents[@]}"; do maps+=("/proc/$pid/maps"); done
  while read -r pid; do sb_pythons[${pid//[!0-9]/}]=1; done < <(grep -lsE '/(lib)?python[0-9][^/]*$' /dev/null "${maps[@]}")
  for pid in "${!sb_parents[@]}"; do
    [[ ${sb_parents[${sb_parents[pid]}]} ]] || sb_describe_process "$pid" 0
  done
}

# After a stall it looks several times, which tells a program that is silent from one that hangs.
sb_save_stacks() { # FOLDER
  local looks=1 until=$((SECONDS + 3))
  [[ $1 == */stacks-stall ]] && looks=8
  {
    sb_describe_rank
    while ((--looks && SECONDS < until)); do sleep 0.0$((RANDOM % 90 + 10)) && echo again && sb_describe_rank; done
  } >"$1/.$sb_rank"
  mv -- "$1/.$sb_rank" "$1/$sb_rank"
}
