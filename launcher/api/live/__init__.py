"""Looking into a running job, and at what a finished one used."""
