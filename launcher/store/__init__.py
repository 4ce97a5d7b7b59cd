"""The run folder. Only this package knows its paths and file formats."""
