"""What counts as the same work, for a task with `reuse`. describe.py puts the parts together."""
