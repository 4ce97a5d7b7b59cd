"""What requirements need from this machine: lock files, versions from git, and uv."""
