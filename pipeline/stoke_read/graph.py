"""A temporal knowledge graph as ids, ready to be indexed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from stoke_common.arrays import Doubles, Ints
from stoke_common.facts import Facts
from stoke_common.intervals import Intervals, last_steps
from stoke_common.time_axis import TimeAxis
from stoke_read.endings import Ending


@dataclass(frozen=True)
class Graph:
    entities: Sequence[str]
    relations: Sequence[str]
    facts: dict[str, Facts]  # by split, in int32. They are `Intervals` where those are kept whole.
    time: TimeAxis
    intervals: dict[str, Facts] = field(default_factory=dict)  # of each unrolled fact, as a fact at its start
    summary: list[tuple[str, str]] = field(default_factory=list)  # of what was read
    lost_order: str | None = None  # a warning for forecasts, where times that differ share a step
    train_events: Ints | None = None  # how many rows each train fact was, once a forecast's train holds each once
    title: str = ""  # what the input is called
    headers: dict[str, str] = field(default_factory=dict)  # of the columns that were read, by role
    ending: Ending = field(default_factory=Ending)
    # Of the options' `extra_columns`, with a value for each fact of each split in turn:
    labels: dict[str, pl.Series] = field(default_factory=dict)
    amounts: Doubles | None = None

    @property
    def has_whole_intervals(self) -> bool:
        return any(isinstance(part, Intervals) for part in self.facts.values())

    def events(self) -> Facts:
        """Return the facts of all splits, each as often as it was given."""
        train = self.facts["train"] if self.train_events is None else self.facts["train"].repeated(self.train_events)
        return Facts.concatenate([train, self.facts["valid"], self.facts["test"]])

    def with_fitting_axis(self) -> "Graph":
        """Return the graph on an axis that runs from its first fact to its last."""
        steps = np.concatenate([bound for part in self.facts.values() for bound in (part.time, last_steps(part))])
        first = int(steps.min())
        origin = type(self.time.origin)(self.time.label(first))
        return replace(
            self,
            facts={split: part.shifted(-first) for split, part in self.facts.items()},
            intervals={split: part.shifted(-first) for split, part in self.intervals.items()},
            time=replace(self.time, origin=origin, steps=int(steps.max()) - first + 1),
        )
