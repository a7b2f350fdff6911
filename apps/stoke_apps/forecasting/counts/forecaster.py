"""How many rows each group will have in a period, and what they will amount to.

Nothing that is said for a cut depends on a row after that cut. Each step learns from its own results at the cuts
before, which are therefore kept.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from stoke_apps.forecasting.counts.amounts import FEWEST_TO_POOL, Amounts
from stoke_apps.forecasting.counts.intervals import HELD, Bounds, Interval, Spread, by_size, of_amounts, tracked
from stoke_apps.forecasting.counts.means import RowMeans
from stoke_apps.forecasting.counts.occurrence import Inputs, Outcomes, Rates, chances_by_horizon, least_chance
from stoke_apps.forecasting.counts.smoothing import Quantity, Smoothing, Tally
from stoke_apps.forecasting.counts.variance import Errors, corrected, variance
from stoke_common.arrays import Bools, Doubles, Ints

# How many earlier periods each step learns from.
_FOR_CHANCES, _FOR_VARIANCE, _FOR_INTERVALS = 24, 16, 16
_LARGEST, _OTHERS = 400, 600  # how many groups of a period are learned from, where it has more


class Counts(NamedTuple):
    """Of the groups so far. All but the chances and the rows are of the amounts, where those are asked for."""

    chances: Doubles  # [groups, horizons]: of any row
    expected: Doubles
    low: Doubles
    high: Doubles
    rows: Doubles  # expected
    variance: Doubles
    is_positive: Bools  # whether the group's sum is, a few refunds aside


class CountForecaster:
    """An amount is the expected rows times the amount of one row. So what is learned from all groups is about rows."""

    def __init__(self, tally: Tally, unit: Quantity) -> None:
        self.tally, self.unit = tally, unit
        self.smoothing = lru_cache(2)(lambda cut: Smoothing(tally, cut))
        self._means = RowMeans(tally, self.smoothing)
        self._errors, self._outcomes = cache(self._find_errors), cache(self._find_outcomes)
        self._rows, self._sums = cache(self._find_rows), cache(self._find_sums)
        self._amounts = Amounts(tally) if unit == "amounts" else None

    def at(self, cut: int) -> Counts:
        before = self.tally.cuts_before(cut, _FOR_INTERVALS)[::-1]
        truths = [self.tally.happened(own, self.unit)[: len(self._rows(own).mean)] for own in before]
        rows, values = self._rows(cut), self.tally.values(self.unit)[: self.tally.history.count_as_of(cut)]
        chances = np.maximum(self._chances(cut), least_chance(rows.mean, rows.deviation**2)[:, None])
        interval_of: Callable[[Spread], Interval]
        if self.unit == "rows":
            bounds, earlier = Bounds(whole=True, never_negative=True), list(map(self._rows, before))
            interval_of = by_size(earlier, truths, [self._errors(own).sample for own in before], bounds)
            at_least_the_chance = np.maximum(rows.mean, chances[:, 0])
            coming = rows._replace(mean=at_least_the_chance, rows=at_least_the_chance)
        else:
            group, size = self.tally.groups.of_fact[: len(values)], len(rows.mean)
            bounds = Bounds(*(np.bincount(group, odd, size) == 0 for odd in (values % 1 != 0, values < 0)))
            earlier, interval_of = list(map(self._sums, before)), of_amounts
            coming = corrected(self._sums(cut), earlier, truths)
        slack, fewest = (0.5, 1) if self.unit == "rows" else (0, FEWEST_TO_POOL)
        interval = tracked(
            interval_of, coming, earlier, truths, may_be_empty=chances[:, 0] < HELD, slack=slack, fewest_to_share=fewest
        )
        low, high = bounds.rounded(interval, coming.mean)
        return Counts(chances, coming.mean, low, high, coming.rows, coming.deviation**2, coming.is_positive)

    def _find_errors(self, cut: int) -> Errors:
        mean = self._means.at(cut)
        by_size = np.argsort(-mean.astype(np.float32), kind="stable")
        sample = np.concatenate([by_size[:_LARGEST], by_size[_LARGEST :: 1 + len(by_size) // _OTHERS]])
        return Errors(mean, self.tally.happened(cut, "rows")[: len(mean)].copy(), sample)

    def _find_rows(self, cut: int) -> Spread:
        earlier = [self._errors(own) for own in reversed(self.tally.cuts_before(cut, _FOR_VARIANCE))]
        mean = self._means.at(cut)
        return Spread(mean, np.sqrt(variance(mean, earlier[::-1])), mean, np.broadcast_to(True, len(mean)))

    def _find_sums(self, cut: int) -> Spread:
        """Of a sum of a random number of random amounts, whose mean is itself an estimate."""
        assert self._amounts is not None
        rows, one = self._rows(cut), self._amounts.at(cut)
        found = rows.mean * one.variance * (1 + rows.mean / (one.rows + 1)) + (one.mean * rows.deviation) ** 2
        return Spread(rows.mean * one.mean, np.sqrt(found + 1e-24), rows.mean, one.is_positive & (one.mean > 0))

    def _inputs(self, cut: int, groups: Ints) -> Inputs:
        return Inputs.of(self.smoothing(cut), groups)

    def _find_outcomes(self, cut: int) -> Outcomes:
        sample = self._errors(cut).sample
        return Outcomes(cut, self._inputs(cut, sample), self.tally.waits(cut)[sample], np.ones(len(sample)))

    def _chances(self, cut: int) -> Doubles:
        earlier = [self._outcomes(own) for own in self.tally.cuts_before(cut, _FOR_CHANCES)]
        inputs = self._inputs(cut, np.arange(self.smoothing(cut).size))
        rates = Rates(earlier, cut, self.tally.horizons, inputs.of_window(0).shape[1])
        return chances_by_horizon(rates.log_rates(inputs))
