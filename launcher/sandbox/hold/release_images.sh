# shellcheck shell=bash
# Ends the steps that keep unpacked images (see images.sh), and waits until they have removed them.

sb_release_images() { # FOLDER STEP_NAME
  local id name ids round
  [[ -d $1 ]] || return 0
  for ((round = 0; round < 240; round++)); do
    ids=()
    while read -r id name; do
      [[ $name == "$2" ]] && ids+=("$id")
    done < <(squeue --noheader --steps "--jobs=$SLURM_JOB_ID" '--format=%i %j')
    ((${#ids[@]})) || break
    ((round % 10)) || scancel --quiet --signal=TERM "${ids[@]}"
    sleep 0.5
  done
  rm -rf -- "$1"
}
