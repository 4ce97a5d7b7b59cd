# shellcheck shell=bash

sb_make_job_folder() { # STORED_SNAPSHOT RUNS_SNAPSHOT FOLDER...
  local said
  said=$({ mkdir -p -- "${@:3}" && { ln -f -- "$1" "$2" || cp -- "$1" "$2"; }; } 2>&1) || answer error "$said"
}
