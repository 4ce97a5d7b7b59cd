# shellcheck shell=bash
# Reports the target's home, job folder, free space and missing paths, before a submission.

# A leading ~ is the home folder of the machine that this runs on.
sb_expand_home() { # PATH; sets sb_path
  sb_path=$1
  if [[ $1 == \~ || $1 == \~/* ]]; then sb_path=$HOME${1:1}; fi
}

# SNAPSHOT is a path inside BASE. If it is empty, no folder is created.
sb_survey_base() { # BASE SNAPSHOT
  local base existing
  sb_expand_home "$1"
  base=$sb_path
  [[ $base == /* ]] || base=$HOME/$base
  answer home "$HOME"
  answer base "$base"
  if [[ $2 ]]; then
    [[ -d $base/${2%/*} ]] || mkdir -p -- "$base/${2%/*}"
    [[ -O $base/$2 ]] && answer has_code 1
  fi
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
