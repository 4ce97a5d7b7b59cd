"""The run folder: the one owner of its paths and formats."""
