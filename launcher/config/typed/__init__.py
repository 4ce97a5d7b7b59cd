"""Typed tasks: `_target_` and `config`."""
