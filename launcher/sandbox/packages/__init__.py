"""Installs a step's pip requirements on top of the sandbox's Python."""
