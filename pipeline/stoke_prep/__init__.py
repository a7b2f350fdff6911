"""Dated facts to event evolution trees in Parquet shards.

The public API is `build` and the package `stoke_prep.shards`. Every other module is internal.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stoke_prep.building.build import build

__all__ = ["build"]


def __getattr__(name: str) -> Any:
    # Imported on use: `stoke_prep.shards` must load on hosts without Polars or Numba.
    if name == "build":
        from stoke_prep.building.build import build

        return build
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
