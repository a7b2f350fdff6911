"""A finished forecast of whole facts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stoke_train.counting.history import History
from stoke_train.forecasting.backtest import Backtest
from stoke_train.forecasting.listing import EventList
from stoke_train.prediction.loading import LoadedModel
from stoke_train.prediction.table_files import named_triples


@dataclass(frozen=True)
class EventForecast:
    loaded: LoadedModel
    history: History
    ahead: int
    listed: EventList
    backtest: Backtest
    narrowed: dict[str, str | None]  # the name that was asked for in each role
    new_only: bool
    warnings: list[str]

    @property
    def span(self) -> dict[str, str]:
        label = self.loaded.catalog.manifest.time.label
        return {"from": label(self.history.last + 1), "to": label(self.history.last + self.ahead)}

    @cached_property
    def events(self) -> pl.DataFrame:
        listed = self.listed
        names = named_triples(self.loaded.catalog, listed.facts)
        span = {end: pl.Series([time] * len(listed.facts), dtype=pl.String) for end, time in self.span.items()}
        return pl.DataFrame({**names, "chance": listed.chance.astype(np.float64), "new": listed.is_new, **span})

    def as_json(self) -> dict[str, Any]:
        return self.span | {"events": self.events.drop("from", "to").to_dicts(), "backtest": self.backtest.as_json()}
