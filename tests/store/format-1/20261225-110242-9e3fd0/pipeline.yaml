job_name: stored
pipeline:
  code:
    root: /home/user/project
  tasks:
    sweep:
      needs: []
      inline: |
        echo '{"score": <<sweep.n>>}' > "$SANDBOX_OUTPUT/metrics.json"
      slurm_config:
        nodes: 1
        ntasks_per_node: 1
        gpus_per_node: null
        container: null
        mount_home: false
        exclusive: false
        requeue: false
      gates:
        - {metric: score, file: metrics.json, min: 1.0}
      sweep:
        "n":
          - "1"
          - "2"
    flaky:
      needs:
        - sweep
      inline: "echo \"attempt $SANDBOX_ATTEMPT\"; ((SANDBOX_ATTEMPT > 2)) || exit 7"
      slurm_config:
        nodes: 1
        ntasks_per_node: 1
        gpus_per_node: null
        container: null
        mount_home: false
        exclusive: false
        requeue: false
      retries: 1
    after:
      needs:
        - flaky
      inline: "cat note.txt"
      slurm_config:
        nodes: 1
        ntasks_per_node: 1
        gpus_per_node: null
        container: null
        mount_home: false
        exclusive: false
        requeue: false
