# Does a hosted OpenAI-compatible endpoint answer? Give all three fields:
#   launcher run examples/chat_smoke.yaml \
#     pipeline.tasks.smoke.config.url=https://llm.example.org/v1/chat/completions \
#     pipeline.tasks.smoke.config.model=my-model \
#     pipeline.tasks.smoke.config.api_key_env=MY_API_KEY
job_name: chat-smoke
pipeline:
  tasks:
    smoke:
      _target_: common.ready.ChatSmoke
      config:
        url: ???
        model: ???
        api_key_env: ???   # the variable's name, not the key
