"""Data only: the pipeline, states and causes, units and sweeps."""
