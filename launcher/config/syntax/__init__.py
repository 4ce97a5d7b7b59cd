"""From YAML, overrides and Python objects to a tree of text that knows where it was written."""
