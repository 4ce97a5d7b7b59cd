# Scores a model, compresses it in several ways, and gates each result against the original.
# The 2-bit point loses too much, so the run fails there and the other points go on. Then try:
#   launcher results last --html report.html
#   launcher resume last pipeline.tasks.score.gates.0.max_drop=50%     (judges again, and runs nothing)
# A second run reuses the baseline and every point that passed.
job_name: compress
pipeline:
  defaults:
    reuse: {code: [examples/compress/model.py]}
  tasks:
    train:
      script: examples/compress/train.py
    baseline:
      script: examples/compress/score.py
      args: [$SANDBOX_SCRATCH/train/weights.json]
    compress:
      script: examples/compress/compress.py
      args: [$SANDBOX_SCRATCH/train/weights.json, --bits <<sweep.bits>>, --keep <<sweep.keep>>]
      needs: [train]
      max_parallel: 2
      sweep:
        - {bits: 8, keep: 1.0}
        - {bits: 6, keep: 0.75}
        - {bits: 4, keep: 1.0}
        - {bits: 2, keep: 0.5}
    score:
      script: examples/compress/score.py
      args: [$SANDBOX_SCRATCH/compress/$SANDBOX_SHARD/weights.json]
      needs_each: [compress]
      gates: [{metric: eval.accuracy, baseline: baseline, max_drop: 5%}]
