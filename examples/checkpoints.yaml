# Trains a tiny language model with Hugging Face's Trainer, and scores each checkpoint while training goes on.
# The Trainer keeps only two checkpoints, and continues after each time limit. Run it from the repository's
# root, and then look at the curve:
#   launcher results last --html report.html
job_name: checkpoints

x-reqs: &reqs torch==2.13.0 transformers==5.27.1 accelerate==1.16.0

pipeline:
  tasks:
    install: # once, so that it uses up none of the training's time
      reqs: *reqs
      inline: "true"
    train:
      reqs: *reqs
      script: examples/checkpoints/train.py
      args: [--steps 1200, --save-steps 200]
      continuations: 10
      slurm_config: {time: 10m, signal: USR1@60}
    score:
      # The Trainer writes trainer_state.json last.
      for_each: {task: train, files: "checkpoint-*", done: trainer_state.json}
      max_parallel: 2
      script: examples/checkpoints/score.py
      services:
        model:
          reqs: *reqs
          script: examples/checkpoints/serve.py
          args: [$SANDBOX_ITEM]
    pick:
      script: examples/checkpoints/pick.py
