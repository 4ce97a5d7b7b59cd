# Six ranks on two nodes. One rank on each node installs; the others wait for it.
# On a laptop both nodes are this machine. With `--cluster slurm` they are real ones.
job_name: multi-node
pipeline:
  defaults:
    slurm_config: {nodes: 2, ntasks_per_node: 3}
  tasks:
    hosts:
      script: common/smoke/hostname.sh
    install:
      reqs: humanize
      inline: |
        python -c "import humanize, os; print(humanize.ordinal(int(os.environ['RANK']) + 1), 'rank')"
        echo "rendezvous at $MASTER_ADDR:$MASTER_PORT"
