"""Run one pipeline on a laptop, in Docker or on Slurm, with the same meaning everywhere."""
