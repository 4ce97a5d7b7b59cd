# A typed task: `_target_` names a dataclass, and `config` is checked against it before anything runs.
# Four shards test a guess about primes, and the merge scores it only if all 40 items are there.
# To see it refuse: launcher run examples/typed.yaml pipeline.tasks.merge.config.expected.n=41
job_name: typed
pipeline:
  tasks:
    guess:
      slurm_config: {array: 0-3}
      inline: |
        for ((n = SANDBOX_SHARD; n < 40; n += SANDBOX_SHARDS)); do
          value=$((n * n + n + 17)) status=success
          for ((d = 2; d * d <= value; d++)); do ((value % d)) || status=fail; done
          echo "{\"n\": $n, \"status\": \"$status\"}"
        done > "$SANDBOX_OUTPUT/items.jsonl"
    merge:
      _target_: common.ready.MergeShards
      config:
        files: guess/*/items.jsonl
        expected: {n: 40}
      gates: [{metric: success_rate, min: 0.5}]
