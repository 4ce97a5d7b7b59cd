job_name: packed
pipeline:
  code:
    root: /home/user/project
  pack: 1
  tasks:
    one:
      needs: []
      inline: echo packed
      slurm_config:
        nodes: 1
        ntasks_per_node: 1
        gpus_per_node: null
        container: null
        mount_home: false
        exclusive: false
        requeue: false
