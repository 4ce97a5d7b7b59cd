# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared with the task's file
# Records: small KEY=VALUE files (see docs/records.md).
# Every global of these scripts starts with sb_, so that none collides with a task's variables.

# bash trusts an inherited HOSTNAME, and srun hands the first node's to all the others.
{ read -r HOSTNAME </proc/sys/kernel/hostname; } 2>/dev/null || HOSTNAME=$(uname -n)
sb_node_name=${SLURMD_NODENAME:-$HOSTNAME}

# NFS trusts "no such file" for up to a minute, but asks the server about a folder that is opened. The launcher and the
# agent do the same, in agent/files.py.
sb_refresh() { # FOLDER...
  local sb_each
  for sb_each; do
    true <"$sb_each" || { [[ $sb_each == ?*/* ]] && sb_refresh "${sb_each%/*}" && true <"$sb_each"; }
  done
  return 0
} 2>/dev/null

sb_exists() { # PATH, which another host may have made
  [[ -e $1 ]] || { sb_refresh "${1%/*}" && [[ -e $1 ]]; }
}

# An empty file needs no block, so it can usually be made on a full disk.
sb_note_full_disk() {
  [[ $sb_attempt_dir ]] && : >>"$sb_attempt_dir/disk-full"
  return 1
}

sb_read_clock() { # sets sb_now
  sb_now=${EPOCHREALTIME:-$(date +%s)}
  sb_now=${sb_now/,/.}
}

# Readers ignore a record until its last line, `end`, is there. If a process polls for the file, use sb_publish_record.
sb_write_record() { # PATH FIELD...
  local path=$1
  shift
  sb_read_clock
  printf '%s\n' "${@//$'\n'/ }" "time=$sb_now" end >"$path" || sb_note_full_disk
}

sb_draft_record() { # PATH FIELD...; sets sb_draft
  sb_draft=${1%/*}/.${1##*/}.$sb_step.$sb_rank.$$.$RANDOM
  sb_write_record "$sb_draft" "${@:2}"
}

# Writes the record atomically, by rename. Use it for a record that another process is waiting for.
sb_publish_record() { # PATH FIELD...
  sb_draft_record "$@" && mv -f -- "$sb_draft" "$1"
}

# Sets sb_value. A task can write to these files, so what is read is never evaluated.
sb_read_field() { # PATH KEY
  local line
  sb_value=
  sb_exists "$1" && [[ -f $1 ]] || return 1
  while IFS= read -r line; do
    if [[ $line == "$2="* ]]; then
      sb_value=${line#*=}
      return 0
    fi
  done <"$1"
  return 1
}

sb_is_optional() { # STEP; the failure of such a service is recorded in its own folder, and stops nothing
  [[ $1 && -e $sb_attempt_dir/services/$1/optional ]]
}

# Removes group and world write access. In a shared job_dir, anyone who can write the records or the code could run
# commands in the job.
sb_keep_others_from_writing() { # sets sb_umask, for the user's own command
  { read -r _ && read -r _ sb_umask; } 2>/dev/null </proc/self/status
  [[ $sb_umask == 0[0-7][0-7][0-7] ]] || sb_umask=$(umask)
  umask go-w
}

# Only the first failure of an attempt is kept: the later ones are its consequences.
sb_claim_failure() { # CAUSE REASON [FIELD...]
  local target=$sb_attempt_dir/failure
  sb_is_optional "$sb_step" && target=$sb_attempt_dir/services/$sb_step/failure
  sb_exists "$target" && return
  sb_draft_record "$target" "cause=$1" "reason=$2" "${@:3}" || return
  # A hard link never replaces a file. The rename is for file systems that have no links.
  ln -- "$sb_draft" "$target" 2>/dev/null || sb_exists "$target" || mv -- "$sb_draft" "$target"
  rm -f -- "$sb_draft"
}

sb_abort_if_failed() {
  sb_read_field "$sb_attempt_dir/failure" reason || { [[ $sb_service ]] && sb_read_field "$sb_step_dir/failure" reason; } ||
    return 0
  echo "launcher: note: the command was not started: $sb_value" >&2
  exit 1
}

sb_count_files() { # FOLDER PATTERN; sets sb_count
  sb_refresh "$1"
  # shellcheck disable=SC2086  # it is a pattern
  set -- "$1/$2" "$1"/$2
  # With no match, the pattern stays. The first match itself proves nothing: it may have been deleted just now.
  if [[ $2 == "$1" && ! -e $2 ]]; then sb_count=0; else sb_count=$(($# - 1)); fi
}

sb_command_has_ended() {
  sb_count_files "$sb_attempt_dir" 'rank-*.exit'
  ((sb_count >= sb_command_ranks))
}

sb_describe_exit() { # CODE; sets sb_description
  local name
  sb_description="exit code $1"
  if (($1 > 128)) && name=$(kill -l "$1" 2>/dev/null); then
    sb_description="signal $name (exit code $1)"
  fi
}
