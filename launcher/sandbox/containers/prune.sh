#!/usr/bin/env bash
# Removes the containers that killed steps left on this node.
#
#   prune.sh [--shared] RUNTIME...     with --shared, other steps of this job may be running

# pyxis names a container after its job and step.
sb_prune_pyxis() {
  local name names steps=
  names=$(enroot list | grep -E "^pyxis_(${SLURM_JOB_ID}_)?$SLURM_JOB_ID\.[0-9]+\$") || return 0
  # Asked second, so that a step which starts meanwhile keeps its container.
  [[ ! $sb_is_shared ]] || steps=$(squeue --noheader --steps "--jobs=$SLURM_JOB_ID" --format=%i) || return
  for name in $names; do
    grep -qxF -- "${name##*_}" <<<"$steps" || enroot remove --force -- "$name"
  done
}

sb_is_shared=
[[ $1 == --shared ]] && sb_is_shared=1 && shift
for sb_runtime; do
  [[ $sb_runtime == pyxis ]] && sb_prune_pyxis
  bash "${BASH_SOURCE[0]%/*}/container.sh" prune "$sb_runtime"
done
