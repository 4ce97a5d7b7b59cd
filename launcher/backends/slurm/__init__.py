"""Runs tasks on Slurm, from a login node or over ssh. Once they are submitted, the launcher may exit.

`jobs` makes each task a job, and `allocation` runs them all in one. Both build on `client`.
"""
