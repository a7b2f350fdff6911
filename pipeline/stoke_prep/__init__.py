"""Dated facts to event evolution trees in Parquet shards.

The public API is `build`, `on_demand` and the package `stoke_prep.shards`. Every other module is internal.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stoke_prep.building.build import build
    from stoke_prep.building.on_demand import on_demand

__all__ = ["build", "on_demand"]


def __getattr__(name: str) -> Any:
    # Imported on use: `stoke_prep.shards` must load on hosts without Polars or Numba.
    if name in __all__:
        return resolve_name(f"stoke_prep.building.{name}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "shards"]
