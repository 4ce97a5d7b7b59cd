#!/usr/bin/env bash
# Says where each rank runs: the quickest proof that a cluster profile works.
set -euo pipefail

echo "rank $SANDBOX_RANK of $SANDBOX_WORLD_SIZE, on node $SANDBOX_NODE of $SANDBOX_NODES: $(uname -n)"
