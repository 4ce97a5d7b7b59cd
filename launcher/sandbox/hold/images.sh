# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Tasks with `read_only` share one unpacked image on each node. An idle step on every node keeps it there,
# and removes it when Slurm or release_images.sh sends TERM. If that fails, each attempt unpacks its own.
#
#   $sb_images/KEY/   made by the attempt that starts that step. It gets `pid`, node-N from each node, `ready` and `ended`

sb_srun_on_every_node() { # NAME SRUN_ARGUMENT...
  srun --export=ALL "--job-name=$1" "--nodes=$sb_allocation_nodes" "--ntasks=$sb_allocation_nodes" --ntasks-per-node=1 \
    --overlap --whole --cpu-bind=none --mem=0 --gres=none --mpi=none --wait=0 --chdir=/ "${@:2}" </dev/null
}

# The server outlives this attempt and, in a hold, this run, so it gets its own copy of the scripts.
sb_start_image_server() ( # TOOL IMAGE NAME FOLDER
  set -m
  cd -- "$4" && exec </dev/null >log 2>&1 && unset OLDPWD && mkdir sandbox &&
    cp -R -- "$sb_lib"/{lib,hold,slurm,containers} sandbox || exit
  bash "$4/sandbox/hold/serve_image.sh" "$sb_allocation_nodes" "$1" "$2" "$3" &
  echo $! >pid
)

# A process that was killed cannot say that it has ended. It ran on this node, as every attempt loop does.
sb_image_server_has_died() { # FOLDER
  local pid
  read -r pid <"$1/pid" && ! kill -0 "$pid"
} 2>/dev/null

# Sets sb_value to the name of the kept image, or to nothing. Fails if the attempt has to stop.
sb_keep_image() { # TOOL IMAGE
  local key folder sb_must_stop=
  key=$({ echo "$sb_images $1 $2" && stat -Lc '%i %s %y' -- "$2"; } 2>/dev/null | sha256sum)
  key=kept-$sb_job-${key::12} folder=$sb_images/$key
  if mkdir -p -- "$sb_images" && mkdir -- "$folder" 2>/dev/null; then
    echo $$ >"$folder/pid" # until the server has its own
    sb_start_image_server "$1" "$2" "$key" "$folder" || : >"$folder/ended"
  fi
  while [[ -d $folder && ! -e $folder/ready && ! -e $folder/ended ]]; do
    sb_keep_waiting 0.1 || return
    ! sb_image_server_has_died "$folder" || : >"$folder/ended"
  done
  sb_value=$key
  [[ -e $folder/ready && ! -e $folder/ended ]] && return
  sb_value=
  echo "launcher: note: this attempt unpacks its own image, because it could not be shared: $(tail -n 1 -- "$folder/log")" >>launch.log
}

sb_keep_images() { # sets sb_kept_images, in the order of sb_read_only_images
  local index
  sb_kept_images=()
  for ((index = 0; index < ${#sb_read_only_images[@]}; index += 2)); do
    sb_keep_image "${sb_read_only_images[@]:index:2}" || return
    sb_kept_images+=("$sb_value")
  done
}
