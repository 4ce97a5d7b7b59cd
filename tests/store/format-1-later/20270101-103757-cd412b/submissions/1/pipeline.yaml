job_name: inheriting
pipeline:
  global_vars:
    model: small
  code:
    root: /home/user/project
  tasks:
    flaky:
      needs: []
      inline: echo "attempt $SANDBOX_ATTEMPT"; ((SANDBOX_ATTEMPT > 1)) || exit 7
      slurm_config:
        nodes: 1
        ntasks_per_node: 1
        gpus_per_node: null
        container: null
        mount_home: false
        exclusive: false
        requeue: false
