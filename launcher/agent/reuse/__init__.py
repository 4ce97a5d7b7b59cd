"""Stored results: how a job stores one, and how a later submission finds and takes it."""
