# Two tasks, the second after the first. They share the run's scratch folder.
job_name: hello
pipeline:
  global_vars:
    name: world
  tasks:
    greet:
      inline: |
        echo "hello, $SANDBOX_VAR_name" | tee "$SANDBOX_OUTPUT/greeting.txt"
    count:
      inline: |
        wc -w < "$SANDBOX_SCRATCH/greet/greeting.txt"
