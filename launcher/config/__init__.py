"""Reads pipeline files, overrides and profiles, and merges them into the model."""
