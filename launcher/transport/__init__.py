"""Runs commands and copies files on the target: this machine, or a login node over ssh."""
