"""Metrics and outputs, as tables and reports."""
