# shellcheck shell=bash

sb_make_job_folder() { # STORED_SNAPSHOT RUNS_SNAPSHOT FOLDER...
  local said
  said=$({ mkdir -p -- "${@:3}" && { ln -f -- "$1" "$2" || cp -- "$1" "$2"; }; } 2>&1) || answer error "$said"
}

# Removes group and world write access. In a shared job_dir, anyone who can write here could run commands in the job.
sb_protect_job_folder() { # JOB_FOLDER SUBMISSION_FOLDER
  local strangers
  [[ $(find "$1" "$1/records" "$2" -maxdepth 0 \( -perm -g+w -o -perm -o+w \)) ]] || return 0
  chmod go-w -- "$1" "$1"/{records,scratch,submissions} && chmod go= -- "$1/code" && chmod -R go-w -- "$2"
  # A default ACL overrides the umask under which the job writes its records.
  getfacl -cd -- "$1/records" 2>/dev/null | grep -q . && setfacl -d -m m::r-x,o::--- -- "$1/records"
  strangers=$(find "$1" "$1/records" "$1/code" -maxdepth 1 ! -user "$UID"; find "$2" ! -user "$UID")
  [[ ! $strangers ]] || answer error "another user owns ${strangers%%$'\n'*}"
}
