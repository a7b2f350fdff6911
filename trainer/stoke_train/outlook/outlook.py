"""A finished forecast of whole facts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stoke_train.outlook.backtest import Backtest
from stoke_train.outlook.history import History
from stoke_train.outlook.listing import Listed
from stoke_train.prediction.knowledge import Knowledge


@dataclass(frozen=True)
class Outlook:
    known: Knowledge
    history: History
    ahead: int
    listed: Listed
    backtest: Backtest
    narrowed: dict[str, str | None]  # the name that was asked for in each role
    new_only: bool
    warnings: list[str]

    @property
    def span(self) -> dict[str, str]:
        label = self.known.catalog.manifest.time.label
        return {"from": label(self.history.last + 1), "to": label(self.history.last + self.ahead)}

    @cached_property
    def events(self) -> pl.DataFrame:
        catalog, (facts, chance, new) = self.known.catalog, self.listed
        roles = {"subject": catalog.entities, "relation": catalog.relations, "object": catalog.entities}
        names = {
            role: pl.Series([roles[role][i] for i in ids], dtype=pl.String)
            for role, ids in zip(roles, facts.T, strict=True)
        }
        span = {end: pl.Series([time] * len(facts), dtype=pl.String) for end, time in self.span.items()}
        return pl.DataFrame({**names, "chance": chance.astype(np.float64), "new": new, **span})

    def as_json(self) -> dict[str, Any]:
        return self.span | {"events": self.events.drop("from", "to").to_dicts(), "backtest": self.backtest.as_json()}
