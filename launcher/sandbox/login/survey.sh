# shellcheck shell=bash
# Reports the target's home, job folder, free space and missing paths, before a submission.

# A leading ~ is the home folder of the machine that this runs on.
sb_expand_home() { # PATH; sets sb_path
  sb_path=$1
  if [[ $1 == \~ || $1 == \~/* ]]; then sb_path=$HOME${1:1}; fi
}

# Snapshots, images and caches are kept in the job_dir itself. A user who may not write to those that a teammate made
# gets a folder of their own for them. Opening the teammate's would let each change what the other's jobs run.
sb_choose_store() { # BASE; sets sb_store
  local folder
  sb_store=$1/.user-$UID
  [[ -O $sb_store ]] && return
  for folder in "$1"/{.code,.reuse{,/last},images{,/.work,/names},cache{,/reqs,/pip,/huggingface,/triton}}; do
    [[ -d $folder && ! -w $folder && ! -O $folder ]] && return
  done
  sb_store=$1
}

# SNAPSHOT is a path inside the store. If it is empty, no folder is created.
sb_survey_base() { # BASE SNAPSHOT
  local base existing
  sb_expand_home "$1"
  base=$sb_path
  [[ $base == /* ]] || base=$HOME/$base
  answer home "$HOME"
  answer base "$base"
  sb_choose_store "$base"
  answer store "$sb_store"
  if [[ $2 ]]; then
    [[ -d $sb_store/${2%/*} ]] || mkdir -p -- "$sb_store/${2%/*}"
    [[ -O $sb_store/$2 ]] && answer has_code 1
  fi
  [[ $sb_store == "$base" || ! -e $sb_store || -O $sb_store ]] || answer unwritable "$sb_store"
  existing=$base
  until [[ -e $existing || -L $existing || ! $existing ]]; do existing=${existing%/*}; done
  existing=${existing:-/}
  [[ -d $existing && -w $existing ]] || answer unwritable "$existing"
  answer disk "$(LC_ALL=C exec df -Pk -- "$existing" 2>/dev/null)"
}

sb_report_missing() { # PATH...
  local path
  for path; do
    sb_expand_home "$path"
    [[ -e $sb_path ]] || answer "missing $path" 1
  done
}
