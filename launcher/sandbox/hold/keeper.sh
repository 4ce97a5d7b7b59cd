# shellcheck shell=bash
# The batch script of a hold. It runs each script that is linked into inbox/, and exits after being idle too long. It
# runs in the hold's folder, which only the owner can enter. release_images.sh is pasted in front of this file.

export sb_hold=$PWD sb_images=$PWD/images sb_image_steps=launcher-image

sb_has_steps() { # such as `launcher shell`, or an srun by hand
  squeue --noheader --steps "--jobs=$SLURM_JOB_ID" '--format=%i %j' | grep -v " $sb_image_steps\$" | grep -qE '^[^ ]+\.[0-9]+ '
}

sb_take_entry() { # NAME
  local script
  script=$(readlink -- "inbox/$1")
  mv -- "inbox/$1" "running/$1" || exit
  {
    trap : TERM
    bash "$script" || bash "$script" died
    rm -f -- "running/$1"
  } </dev/null &
}

sb_keep_hold() { # IDLE_SECONDS
  local entry pause running busy_at=$SECONDS ran_at=0
  [[ -O . ]] || exit
  trap 'rm -rf -- "$PWD"' EXIT
  trap 'wait; exit 143' TERM
  shopt -s nullglob
  exec {pause}<> <(:) # `read -t` on this descriptor sleeps without starting a process
  while [[ -d inbox ]]; do
    for entry in inbox/*; do sb_take_entry "${entry#*/}" && busy_at=$SECONDS; done
    running=(running/*)
    ((${#running[@]})) && busy_at=$SECONDS ran_at=$SECONDS
    if ((SECONDS - busy_at > $1)); then
      sb_has_steps || rmdir inbox # which fails if a run has just arrived
      busy_at=$SECONDS
    fi
    # Poll faster for a minute after a run, because the next one often follows soon.
    if ((${#running[@]} == 0 && SECONDS - ran_at < 60)); then read -r -t 0.01 -u "$pause"; else read -r -t 0.1 -u "$pause"; fi
  done
  sb_release_images "$sb_images" "$sb_image_steps"
  exit 0
}
