#!/usr/bin/env bash
# Fails unless the task can see a GPU. Arguments go to nvidia-smi.
set -euo pipefail

# nvidia-smi lists a host's GPUs even where CUDA is allowed none of them.
if [[ ${CUDA_VISIBLE_DEVICES-unset} == '' ]] || ! command -v nvidia-smi >/dev/null; then
  echo "this task has no GPU; set slurm_config.gpus_per_node, or pass --gpus 1" >&2
  exit 1
fi
nvidia-smi "$@"
gpus=$(nvidia-smi --list-gpus)
if [[ $gpus != *GPU\ [0-9]* ]]; then
  echo "nvidia-smi lists no GPU" >&2
  exit 1
fi
