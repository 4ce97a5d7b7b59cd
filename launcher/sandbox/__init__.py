"""What is shipped with a run and executes inside the job. It needs no launcher installed."""
