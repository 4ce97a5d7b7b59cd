# UNTESTED on a GPU: its plan and command line are tested, but it has never run against vLLM itself.
# GSM8K with 0 and with 5 examples, each sweep point against a vLLM server of its own.
job_name: vllm-gsm8k
pipeline:
  global_vars:
    model: Qwen/Qwen2.5-1.5B-Instruct
  tasks:
    score:
      services:
        llm:
          _target_: common.ready.VllmServer
          config:
            model: <<global_vars.model>>
            max_model_len: 4096
            toggles: {VLLM_USE_FLASHINFER_SAMPLER: 0}
            hf_home: ~/.cache/huggingface   # its `hub` must exist on the node
      _target_: common.ready.LmEval
      config:
        url: $SANDBOX_SERVICE_LLM_URL/v1/chat/completions
        model: <<global_vars.model>>
        tasks: [gsm8k]
        num_fewshot: <<sweep.shots>>
        metric: exact_match,flexible-extract
        min_accuracy: 0.3
        model_args: {num_concurrent: 16}
      sweep: {shots: [0, 5]}
      slurm_config: {container: "python:3.12", time: 1h}
