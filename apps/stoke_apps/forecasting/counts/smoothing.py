"""Groups of rows, counted at any cut. Lists, counts, amounts and reviews all start from these sums.

A *period* is as many steps as the first horizon. A *window* is the steps from one horizon to the next: with horizons
of 7 and 28, the first is the period itself, and the second is steps 8 to 28.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from stoke_apps.forecasting.rhythm import Calendar, Cycle, Rhythm, decayed_steps
from stoke_common.arrays import Bools, Doubles, Floats, Ints
from stoke_common.facts import Triples
from stoke_train.counting.decayed import DecayedCounts, Unit
from stoke_train.counting.history import Groups, History

HALF_LIVES = (1 / 4, 1 / 2, 1, 2, 4, 8, 16, 32, math.inf)  # in periods
PERIODS_SHOWN = 20  # in a timeline
NOT_AGAIN = np.iinfo(np.int64).max
Quantity = Literal["rows", "amounts"]  # what a count forecast is of
_RATES_READ: list[tuple[Unit, float]] = [("steps", 1 / 4), ("steps", 2), ("steps", 16), ("rows", 16)]


def half_life_in_words(half_life: float, period: int) -> str:
    return "no decay" if half_life == math.inf else f"half-life {half_life * period:.10g}"


@dataclass(frozen=True)
class Tally:
    """What stays the same from cut to cut."""

    history: History
    groups: Groups
    calendar: Calendar
    horizons: tuple[int, ...]  # ascending

    @property
    def period(self) -> int:
        return self.horizons[0]

    def cuts_before(self, cut: int, count: int) -> list[int]:
        """Return up to `count` earlier cuts, a period apart, latest first. Each has a whole period behind it."""
        earliest = self.history.first + self.period - 1
        return list(range(cut - self.period, earliest - 1, -self.period)[:count])

    def whole_periods_before(self, cut: int, count: int) -> list[int]:
        """Return the cuts with which up to `count` whole periods before this cut begin, latest first."""
        return list(range(cut - self.period, self.history.first - 2, -self.period)[:count])

    def values(self, unit: Quantity) -> Doubles | Ints:
        """Return what each fact of the history adds to its group."""
        return self.history.rows if unit == "rows" else self.history.amounts

    def happened(self, cut: int, unit: Quantity) -> Doubles:
        """Return [groups + 1]: what came in the period after the cut.

        Like `waits`, it is for judging a forecast, not for making one.
        """
        then = self.history.places_after(cut, self.period)
        return np.bincount(self.groups.of_fact[then], self.values(unit)[then], len(self.groups) + 1).astype(np.float64)

    def waits(self, cut: int) -> Ints:
        """Return [groups + 1]: the steps from the cut to a group's next row, or NOT_AGAIN within the last horizon."""
        then = self.history.places_after(cut, self.horizons[-1])
        waits = np.full(len(self.groups) + 1, NOT_AGAIN)
        np.minimum.at(waits, self.groups.of_fact[then], self.history.facts.time[then].astype(np.int64) - cut)
        return waits


class Smoothing:
    """A tally as of one cut. Its arrays have a value for the `size` groups so far, and then one for any other."""

    def __init__(self, tally: Tally, cut: int) -> None:
        self.tally = tally
        self.cut = cut
        self.decayed = DecayedCounts(tally.history, cut, tally.period)
        self.size = int(tally.groups.number_as_of(cut))
        self.rhythm = Rhythm(tally.calendar, tally.history, cut, tally.horizons[-1])
        self.steps_so_far = cut - tally.history.first + 1
        self._rhythms: dict[int, list[Doubles]] = {}

    def group_of(self, facts: Triples) -> Ints:
        """Return each fact's place in the arrays: the last one where its group has no row yet."""
        return self.tally.groups.find(facts).clip(max=self.size)

    def sums(self, unit: Unit, half_life: float) -> Doubles:
        return self.decayed.sums(self.tally.groups, half_life, unit)

    @cached_property
    def steps_known(self) -> Ints:
        """Return the steps from a group's first row to the cut."""
        first_step = self.decayed.facts.time[self.tally.groups.first_fact[: self.size]]
        return np.append(self.cut + 1 - first_step.astype(np.int64), 0)

    def _window(self, number: int) -> tuple[int, int]:
        ends = (0, *self.tally.horizons)
        return self.cut + ends[number] + 1, self.cut + ends[number + 1]

    def activity(self, window: int = 0) -> float:
        """Return the window's activity, in average periods."""
        return self.rhythm.activity(*self._window(window)) / self.tally.period

    def plain_forecast(self, unit: Unit, half_life: float) -> Doubles:
        """Return a forecast of the coming period, by exponential smoothing."""
        period = self.tally.period
        return self.sums(unit, half_life) * period / decayed_steps(self.steps_so_far, half_life * period)

    def forecast(self, unit: Unit, half_life: float) -> Doubles:
        """Return a forecast as `plain_forecast` does, but with time measured in activity."""
        period = self.tally.period
        return self.sums(unit, half_life) * period * self.activity() / self.rhythm.decayed_activity(half_life * period)

    def like(self, cycle: Cycle, window: int = 0) -> tuple[Bools, float] | None:
        """Return `Rhythm.like` for the steps of a window."""
        return self.rhythm.like(cycle, *self._window(window))

    def own_rhythms(self, window: int = 0) -> list[Doubles]:
        """Return, for each cycle, how much more a group favours the window's phases than the whole log does."""
        if window not in self._rhythms:
            self._rhythms[window] = self._find_own_rhythms(window)
        return self._rhythms[window]

    def _find_own_rhythms(self, window: int) -> list[Doubles]:
        read = slice(self.rhythm.first_fact, len(self.decayed.facts))
        group = self.tally.groups.of_fact[read]
        rows = self.tally.history.rows[read]
        factors = []
        for cycle in self.rhythm.cycles:
            like = self.like(cycle, window)
            if like is None:
                factors.append(np.ones(self.size + 1))
                continue
            is_like, share = like
            prior = 0.5 * (self.sums("rows", math.inf) + 1) / (self.sums("steps", math.inf) + 1)  # half a busy step
            in_phase = np.bincount(group[is_like], rows[is_like], self.size + 1)
            factors.append((in_phase + prior) / (share * np.bincount(group, rows, self.size + 1) + prior))
        return factors

    def log_rate_of_periods(self, half_life: float, group: Ints) -> Doubles:
        """Return the log of the rate at which these groups would have as many periods with a row as they had."""
        periods = decayed_steps(math.ceil(self.steps_so_far / self.tally.period), half_life)
        share = (self.sums("periods", half_life)[group] + 0.1) / (periods + 0.3)
        log_rate: Doubles = np.log(-np.log1p(-share))
        return log_rate

    def occurrence_inputs(self, group: Ints) -> Floats:
        """Return [len(group), inputs]: what tells whether a group will have a row.

        The first is a fair guess by itself.
        """
        slow = self.log_rate_of_periods(8, group)
        columns = [slow, *(self.log_rate_of_periods(life, group) - slow for life in (1, 2, 4, 16, math.inf))]
        for unit, life in _RATES_READ:
            steps_read = self.rhythm.decayed_activity(life * self.tally.period) / self.tally.period
            columns.append(np.log((self.sums(unit, life)[group] + 0.1) / (steps_read + 0.3)) - slow)
        is_known = group < self.size
        columns += [np.log((self.steps_known[group] + self.tally.period) / self.steps_so_far) * is_known, ~is_known]
        return np.stack(columns, axis=1, dtype=np.float32)
