"""Translates a NeMo Evaluator Launcher configuration into an ordinary pipeline. Start at translate.py."""
