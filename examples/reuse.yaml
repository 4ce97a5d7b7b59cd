# Run it twice, and the second run only scores. Then edit reuse/score.py, or pass
# pipeline.global_vars.lr=0.01, and see which tasks run and why.
job_name: reuse
pipeline:
  global_vars:
    lr: 0.1
  tasks:
    prepare:
      script: examples/reuse/prepare.py
      reuse: {code: []}                      # its script is all that it uses
    train:
      script: examples/reuse/train.py
      args: ["--lr <<global_vars.lr>>"]
      reuse: {code: [examples/reuse/model.py]}
    score:
      script: examples/reuse/score.py
