# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Starts a submission's runner inside the allocation, and records its end in $sb_runner.ended.

sb_lib=${BASH_SOURCE[0]%/*/*}
source "$sb_lib/lib/records.sh"
source "$sb_lib/hold/release_images.sh"

# A hold sets these variables, and keeps unpacked images for all its runs. Otherwise the images go when the runner ends.
sb_own_images=${sb_runner%/*}/.images-$sb_submission
sb_run_folder=${sb_runner%/*/*}
export sb_images=${sb_images:-$sb_own_images} sb_image_steps=${sb_image_steps:-launcher-image.$sb_submission.${sb_run_folder##*/}}

# Past its time limit, a job refuses new steps. A pack then exits before Slurm has marked it as timed out.
sb_is_past_time_limit() {
  [[ $(SLURM_TIME_FORMAT=%s squeue --noheader "--jobs=$SLURM_JOB_ID" '--format=%T %e') =~ ^RUNNING\ ([0-9]+)$ ]] &&
    ((BASH_REMATCH[1] <= $(date +%s)))
}

# A resume may start once the runner's end is recorded. If the runner or a loop was killed, steps can outlive it.
sb_end_leftover_steps() {
  local listing id name ids
  while sleep 0.2; do
    if ! listing=$(squeue --noheader --steps "--jobs=$SLURM_JOB_ID" '--format=%i %j' 2>&1); then
      [[ $listing == *'Invalid job id'* ]] && return
      sleep 5
      continue
    fi
    ids=()
    while read -r id name; do
      [[ $id == *.[0-9]* && $name == *".${sb_run_folder##*/}" && $name != launcher-image.* ]] && ids+=("$id")
    done <<<"$listing"
    ((${#ids[@]})) || return 0
    scancel --quiet --signal=KILL "${ids[@]}"
    sleep 1
  done
}

sb_record_runner_end() { # STATUS
  local state=
  umask go-w
  [[ $1 == 0 || $1 == 3 || -e $sb_runner.ended ]] || sb_end_leftover_steps
  [[ $1 == 3 ]] && sb_is_past_time_limit && state=TIMEOUT
  sb_release_images "$sb_own_images" "$sb_image_steps"
  [[ -e $sb_runner.ended ]] ||
    sb_write_record "$sb_runner.ended" "exit_code=$1" "job_state=$state" "said=$(tail -n 1 -- "$sb_runner.log" 2>/dev/null)"
  exit "$1"
}

sb_show_job() {
  local pause said
  for pause in 0 1 5 30; do
    ((pause == 0)) || sleep $pause
    said=$(scontrol --details show job "$SLURM_JOB_ID") && echo "$said" && return
  done
}

sb_start_runner() { # [died]; the caller passes `died` if an earlier run of this script failed
  if [[ $1 == died ]]; then
    # The runner stops its tasks when this script is killed. Where there are locks, wait until they have tidied up.
    [[ -e $sb_runner.log && ! -e $sb_runner.ended ]] && flock --wait 60 3 3>>"$sb_runner.log" 2>/dev/null
    sb_record_runner_end 1
  fi
  trap : TERM
  cd -- "${sb_lib%/*}" && (umask go-w && : >>"$sb_runner.log") || exit
  # The attempt loops write to the pipe too, so this waits for them even if the runner is killed.
  python3 -BES -c 'from sandbox.hold.runner import main; main()' $$ 2>&1 < <(sb_show_job 2>>"$sb_runner.log") |
    (trap '' TERM && exec >>"$sb_runner.log" && { flock --nonblock 1 2>/dev/null; exec cat; })
  sb_record_runner_end "${PIPESTATUS[0]}"
}
