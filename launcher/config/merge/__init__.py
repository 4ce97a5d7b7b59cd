"""Merges profile, defaults, task and flags into one resolved pipeline."""
