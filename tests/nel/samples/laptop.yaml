defaults: [execution: local, deployment: generic, _self_]
model: org/small
execution: {output_dir: results}
deployment:
  image: registry.example.org/server:1
  served_model_name: ${model}
  checkpoint_path: /models/small
  threads: 4
  command: serve /checkpoint --threads ${deployment.threads} --listen ${deployment.port}
evaluation:
  tasks:
    - {name: gsm8k, dataset_dir: /data/sums, dataset_mount_path: /sums}
    - {name: mine.riddles, container: "registry.example.org/mine:2", endpoint_type: completions}
