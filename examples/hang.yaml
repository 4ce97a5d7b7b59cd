# One rank hangs in its data loader, and the other three wait for it in an all-reduce.
# `stall` ends the attempt, the retry continues from the checkpoint, and `launcher why last` names the rank and its line.
job_name: hang
pipeline:
  tasks:
    train:
      script: examples/hang/train.py
      reqs: torch==2.13.0
      slurm_config: {nodes: 2, ntasks_per_node: 2}
      retries: 1
      stall: {after: 20s, first: 5m, log: 'step \d+'}
