"""What the other packages share. All of it is internal, and none of it loads Polars, Numba or torch."""

VERSION = "0.3.0"  # as in pyproject.toml. A checkout also runs without being installed, so no metadata is asked.
