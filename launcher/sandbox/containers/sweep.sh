#!/usr/bin/env bash
# Removes the containers that killed steps left on this node.
#
#   sweep.sh RUNTIME...

for sb_runtime; do
  if [[ $sb_runtime != pyxis ]]; then
    bash "${BASH_SOURCE[0]%/*}/container.sh" sweep "$sb_runtime"
    continue
  fi
  # pyxis names a container after its job and step. No step of this job has one just now.
  enroot list | grep -E "^pyxis_(${SLURM_JOB_ID}_)?$SLURM_JOB_ID\.[0-9]+\$" | xargs -r enroot remove --force --
done
