"""The scripts that are copied into each run and execute inside its jobs. They need no launcher installed."""
