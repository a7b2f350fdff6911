"""Invented graphs, and the script that trains the built-in model on them: `python -m pretraining`."""
