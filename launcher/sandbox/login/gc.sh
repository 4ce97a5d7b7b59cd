# shellcheck shell=bash
# Removing in two steps. First a path is renamed, which is quick, so a task never finds half of it.
# Then it is deleted, which may take minutes. With DRY_RUN, both steps only report.

source "${BASH_SOURCE%/*}/../lib/delete.sh"

sb_settling_minutes=10 # anything newer may belong to a submission from another machine

sb_set_aside() { # DRY_RUN KIND PATH...
  local path
  for path in "${@:3}"; do
    [[ -e $path || -L $path ]] || continue
    if [[ $1 || $path == */.removing-* ]] || mv -- "$path" "${path%/*}/.removing-${path##*/}"; then
      answer "$path" "$2"
    else
      answer "$path" kept
    fi
  done
}

sb_delete() { # DRY_RUN KIND PATH; reports its size in KiB
  local size aside=${3%/*}/.removing-${3##*/}
  [[ $1 || $3 == */.removing-* ]] && aside=$3
  size=$(du -sk -- "$aside" 2>/dev/null)
  if [[ $1 ]] || sb_delete_tree "$aside"; then
    answer "$3" "${size%%[!0-9]*}"
  else
    [[ $2 == run || $2 == outputs ]] && mv -- "$aside" "$3" # so that `gc RUN` can be tried again
    answer "$3" kept
  fi
}

sb_set_aside_unused() { # DRY_RUN CODE_STORE INDEX RUNS_FOLDER
  local file own=$4/.user-$UID # see sb_choose_store
  [[ -O $own ]] && set -- "$1" "$own/${2##*/}" "$own/${3##*/}" "$4"
  # A run holds a hard link to its snapshot, so a snapshot with a single link is unused.
  while IFS= read -r -d '' file; do sb_set_aside "$1" snapshot "$file"; done < <(
    find "$2" -type f -user "$UID" -links 1 -mmin +$sb_settling_minutes -print0 2>/dev/null
  )
  sb_set_aside "$1" leftover "$4"/.removing-[0-9]*-*-* # what an interrupted gc renamed but did not delete
  [[ $1 ]] || sb_prune_index "$3" "$4"
}

# Removes the entries of deleted runs from the index of reusable results.
sb_prune_index() { # INDEX RUNS_FOLDER
  local entry name
  for entry in "$1"/*-*/*+* "$1"/*-*/newest "$1"/last/*; do
    name=${entry##*/}
    [[ $name == *+* ]] || read -r name <"$entry"
    [[ $name && -d $2/${name%%+*} ]] || printf '%s\0' "$entry"
  done 2>/dev/null | xargs -0 rm -f --
  find "$1" -mindepth 1 -type d -empty -delete 2>/dev/null
}

# Does nothing if a run in BASE that is not listed as ended may be live. Another machine may share this job_dir.
sb_set_aside_requirements() { # DRY_RUN CACHE BASE ENDED_RUN_ID...
  local folder ended=" ${*:4} " own=$3/.user-$UID
  [[ -O $own ]] && set -- "$1" "$own${2#"$3"}" "${@:3}"
  for folder in "$3"/[0-9]*-*-*; do
    [[ -O $own && ! -O $folder ]] && continue
    [[ -d $folder && $ended != *" ${folder##*/} "* ]] && sb_may_be_live "$folder" && return
  done
  sb_set_aside "$1" requirements "$2"/{*,.draft-*,.removing-*}
}

sb_may_be_live() { # JOB_FOLDER
  local started
  [[ $(find "$1/submissions" -maxdepth 0 -mmin -$sb_settling_minutes 2>/dev/null) ]] && return
  for started in "$1"/records/tasks/*/*/*/started; do
    [[ -e $started && ! -e ${started%/*}/result ]] && return
  done
  [[ -e $1/records/jobs-1 ]] && sb_may_be_queued "${1##*/}"
}

sb_may_be_queued() { # RUN_ID; true also if squeue fails
  hash squeue 2>/dev/null || return
  [[ ${sb_job_names+known} ]] || sb_job_names=$(squeue --noheader --all --format=%j) || sb_job_names=failed
  [[ $sb_job_names == failed || $sb_job_names == *".$1"* ]]
}

sb_report_if_queued() { # RUN_ID
  sb_may_be_queued "$1" && answer queued 1
}
