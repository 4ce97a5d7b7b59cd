#!/usr/bin/env bash
# serve_vllm.sh MODEL [OPTION]...
set -euo pipefail

if ! command -v vllm >/dev/null; then
  echo "vllm is not installed here; use an image that has it, or add vllm to the service's reqs" >&2
  exit 127
fi
# First, so that a --host among the options wins.
exec vllm serve "$1" "--host=${SANDBOX_HOST:-127.0.0.1}" "${@:2}" --port "${SANDBOX_PORT:?VllmServer is a service; put it under services}"
