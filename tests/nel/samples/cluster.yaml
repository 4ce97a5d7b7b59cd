# The keys for Slurm that published examples leave out.
defaults: [execution: slurm/default, deployment: trtllm, _self_]
env_vars: {SHARED: "lit:top", LEVEL: "lit:top"}
execution:
  hostname: login.example.org
  account: team
  output_dir: /shared/runs
  walltime: "00:40:00"
  max_walltime: "02:00:00"
  gres: gpu:h100:4
  num_nodes: 2
  deployment: {n_tasks: 8}
  sbatch_comment: nightly run
  sbatch_extra_flags: {exclusive: false, switches: 1, qos: high, no-kill: true}
  mounts:
    deployment: {/shared/kernels: "/kernels:ro"}
    evaluation: {/shared/prompts: /prompts}
    auxiliary: {user: {/shared/voices: /voices}}
deployment:
  checkpoint_path: /shared/engine
  cache_path: /shared/cache
  served_model_name: engine
  env_vars: {LEVEL: "lit:server", NODE_NAME: "runtime:HOSTNAME"}
auxiliary_deployments:
  user:
    type: vllm
    image: vllm/vllm-openai:v1
    port: 8001
    hf_model_handle: org/talker
    served_model_name: talker
    tensor_parallel_size: 4
    pipeline_parallel_size: 1
    data_parallel_size: 1
    gpu_memory_utilization: 0.8
    extra_args: --enforce-eager
    num_nodes: 2
    num_instances: 2
    env_prefix: TALKER
    endpoints: {chat: /v1/chat/completions, health: /health}
    env_vars: {LEVEL: "lit:user"}
evaluation:
  env_vars: {LEVEL: "lit:evaluation", JUDGE_KEY: "host:MY_JUDGE_KEY"}
  nemo_evaluator_config:
    config:
      params:
        stop: [a, b]
        top_p: 1e-5
        extra: {user: {url: auxiliary_deployments.user.chat_url, name: auxiliary_deployments.user.model_id}}
  tasks:
    - name: lm-evaluation-harness.mmlu
    - name: lm-evaluation-harness.mmlu
      endpoint_type: chat
      dataset_dir: /shared/data
      env_vars: {LEVEL: "lit:task"}
      nemo_evaluator_config:
        config: {params: {stop: [c], extra: {prompt: "it's <<global_vars.x>> for $5", version: "1.10", hash: "12e4", none: null}}}
