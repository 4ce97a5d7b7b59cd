# Four ranks on two nodes add up 1, 2, 3 and 4. On a laptop both nodes are this machine.
# `backend: nccl` asks for a GPU for each rank, and `script` names your own program.
job_name: torch-distributed
pipeline:
  tasks:
    all-reduce:
      _target_: common.ready.TorchDistributed
      config: {nodes: 2, ranks_per_node: 2, backend: gloo}
      reqs: torch==2.13.0
      gates: [{metric: all_reduce, min: 10, max: 10}]
