"""The keys of a pipeline file: how each is read, written and described."""
