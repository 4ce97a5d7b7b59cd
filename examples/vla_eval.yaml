# vla-eval: one model server that four shards keep busy. Run it from the repository's root.
# To see the merge catch a shard that quits early with exit code 0:
#   launcher run examples/vla_eval.yaml pipeline.tasks.rollout.environment.QUIT_AT=far-3
job_name: vla-eval
pipeline:
  services:
    policy:
      reqs: vla-eval==0.8.0
      script: examples/vla/policy.py
      args: [--host $SANDBOX_HOST --port $SANDBOX_PORT]
      ready: {http: /health}
  tasks:
    rollout:
      uses: [policy]
      reqs: vla-eval==0.8.0
      environment: {PYTHONPATH: examples/vla}
      slurm_config: {array: 0-3}
      inline: |
        vla-eval run --config examples/vla/reach.yaml --no-docker \
          --server-url "${SANDBOX_SERVICE_POLICY_URL/#http/ws}" --output-dir "$SANDBOX_OUTPUT" \
          --eval-id reach --shard-id "$SANDBOX_SHARD" --num-shards "$SANDBOX_SHARDS"
    merge:
      _target_: common.ready.MergeShards
      config:
        files: rollout/*/recording-reach.sqlite
        table: episode_results
        expected: {task_name: [near, far], episode_id: 10}
        reason_field: failure_reason
        means: [steps]
      gates: [{metric: success_rate, min: 0.5}]
