# vla-eval's configuration, not a pipeline.
benchmarks:
  - benchmark: reach:Reach
    episodes_per_task: 10
    recording: {record_video: false}
