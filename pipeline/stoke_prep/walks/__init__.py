"""The candidates of a query about intervals, which walks from its subject find."""
