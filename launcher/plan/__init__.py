"""Pure functions from a resolved pipeline to jobs, their steps and their data files."""
