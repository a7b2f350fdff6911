"""The applications: prediction, forecasts, reviews, audits and comparisons, with their pages and tables.

They stand on the trainer, which knows nothing of them. Their public names are in `stoke_train`.
"""
