"""What `stoke_prep` and `stoke_train` both need and that knows nothing of graphs. All of it is internal."""

VERSION = "0.2.0"  # as in pyproject.toml. A checkout also runs without being installed, so no metadata is asked.
