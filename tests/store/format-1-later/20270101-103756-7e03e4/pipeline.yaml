job_name: stored
pipeline:
  global_vars:
    model: small
  code:
    root: /home/user/project
  tasks:
    train:
      needs: []
      inline: echo "small <<sweep.n>>" > "$SANDBOX_OUTPUT/weights"
      slurm_config:
        nodes: 1
        ntasks_per_node: 1
        gpus_per_node: null
        container: null
        mount_home: false
        exclusive: false
        requeue: false
      sweep:
        n:
        - '1'
        - '2'
      reuse: true
    score:
      needs:
      - train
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
      needs_each:
      - train
      gates:
      - metric: score
        file: metrics.json
        min: 1.0
      sweep:
        n:
        - '1'
        - '2'
      reuse: true
    flaky:
      needs:
      - score
      inline: echo "attempt $SANDBOX_ATTEMPT"; ((SANDBOX_ATTEMPT > 1)) || exit 7
      slurm_config:
        nodes: 1
        ntasks_per_node: 1
        gpus_per_node: null
        container: null
        mount_home: false
        exclusive: false
        requeue: false
    report:
      needs:
      - flaky
      inline: cat note.txt "$SANDBOX_SCRATCH/train/1/weights"
      slurm_config:
        nodes: 1
        ntasks_per_node: 1
        gpus_per_node: null
        container: null
        mount_home: false
        exclusive: false
        requeue: false
    alarm:
      needs:
      - flaky
      inline: echo it failed
      when: failure
      slurm_config:
        nodes: 1
        ntasks_per_node: 1
        gpus_per_node: null
        container: null
        mount_home: false
        exclusive: false
        requeue: false
