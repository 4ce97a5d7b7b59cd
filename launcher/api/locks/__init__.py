"""What requirements need from this machine: lock files, and versions from git."""
