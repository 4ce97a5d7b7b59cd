# vla-eval: one model server, and four ranks that are a shard each. Run it from the repository's root.
# To see the merge catch a shard that quits early with exit code 0:
#   launcher run examples/vla_eval.yaml pipeline.tasks.rollout.environment.QUIT_AT=far-3
job_name: vla-eval
pipeline:
  tasks:
    rollout:
      services:
        policy:
          reqs: vla-eval==0.8.0
          script: examples/vla/policy.py
          args: [--host 127.0.0.1 --port $SANDBOX_PORT]
          ready: {http: /health}
      reqs: vla-eval==0.8.0
      environment: {PYTHONPATH: examples/vla}
      slurm_config: {ntasks_per_node: 4}
      inline: |
        vla-eval run --config examples/vla/reach.yaml --no-docker \
          --server-url "${SANDBOX_SERVICE_POLICY_URL/#http/ws}" --output-dir "$SANDBOX_OUTPUT" \
          --eval-id reach --shard-id "$SANDBOX_RANK" --num-shards "$SANDBOX_WORLD_SIZE"
    merge:
      _target_: common.ready.MergeShards
      config:
        files: rollout/recording-reach.sqlite
        table: episode_results
        expected: {task_name: [near, far], episode_id: 10}
        reason_field: failure_reason
        means: [steps]
      gates: [{metric: success_rate, min: 0.5}]
