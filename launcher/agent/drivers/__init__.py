"""How the attempt loop starts and stops steps. The local driver is in backends/local."""
