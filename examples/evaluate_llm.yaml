# Serve a small model on CPU, smoke-test it, score it with lm-eval, gate, and record it in MLflow.
# Run it from the repository's root. To see the gate hold the export back:
#   launcher run examples/evaluate_llm.yaml pipeline.tasks.score.config.min_accuracy=1.1
job_name: evaluate-llm
pipeline:
  global_vars:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
  services:
    llm:
      reqs: torch==2.13.0 transformers[serving]==5.27.1 requests==2.34.2
      inline: exec transformers serve "$SANDBOX_VAR_model" --host "$SANDBOX_HOST" --port "$SANDBOX_PORT"
      ready: {http: /health}
  tasks:
    smoke:
      uses: [llm]
      _target_: common.ready.ChatSmoke
      config:
        url: $SANDBOX_SERVICE_LLM_URL/v1/chat/completions
        model: <<global_vars.model>>
        api_key_env: ""
        max_tokens: 24
    score:
      uses: [llm]
      _target_: common.ready.LmEval
      config:
        url: $SANDBOX_SERVICE_LLM_URL/v1/chat/completions
        model: <<global_vars.model>>
        tasks: [capitals]
        include_path: examples/llm
        min_accuracy: 0.4
    export:
      _target_: common.ready.MlflowExport
      config:
        tracking_uri: sqlite:///$SANDBOX_CACHE/mlflow.db
        experiment: capitals
        tasks: [smoke, score]
