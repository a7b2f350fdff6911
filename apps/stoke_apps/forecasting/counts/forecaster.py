"""How many rows each group will have in a period, and what they will amount to.

Nothing that is said for a cut depends on a row after that cut. Each step learns from its own results at the cuts
before, which are therefore kept.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from stoke_apps.forecasting.counts.means import NormalEquations, mixed, simple_forecasts
from stoke_apps.forecasting.counts.occurrence import Inputs, Outcomes, Rates, chances_by_horizon
from stoke_apps.forecasting.counts.smoothing import Quantity, Smoothing, Tally
from stoke_apps.forecasting.counts.uncertainty import Bounds, Errors, Estimate, Spread, intervals, variance
from stoke_common.arrays import Doubles, Ints

# How many earlier periods each step learns from.
_FOR_MEANS, _FOR_CHANCES, _FOR_VARIANCE, _FOR_INTERVALS = 24, 24, 16, 16
_LARGEST, _OTHERS = 400, 600  # how many groups of a period are learned from, where it has more


class Counts(NamedTuple):
    """Of the groups so far. All but the chances are of the amounts, where those are asked for."""

    chances: Doubles  # [groups, horizons]: of any row
    expected: Doubles
    low: Doubles
    high: Doubles
    rows: Doubles  # expected
    variance: Doubles


class CountForecaster:
    def __init__(self, tally: Tally, unit: Quantity) -> None:
        self.tally, self.unit = tally, unit
        self.smoothing = lru_cache(2)(lambda cut: Smoothing(tally, cut))
        self._rows = _Means(tally, "rows", lambda cut: simple_forecasts(self.smoothing(cut), "rows"))
        self._means = self._rows if unit == "rows" else _Means(tally, "amounts", self._simple_amounts)
        self._errors, self._outcomes = cache(self._find_errors), cache(self._find_outcomes)
        self._sampled_spread = cache(lambda cut: self._spread(cut, self._variance(cut), self._errors(cut).sample))

    def at(self, cut: int) -> Counts:
        found = self._variance(cut)
        coming, chances = self._spread(cut, found, slice(None)), self._chances(cut)
        if self.unit == "rows":  # no fewer rows than the chance of any
            coming = coming._replace(mean=np.maximum(coming.mean, chances[:, 0]))
        before = self.tally.cuts_before(cut, _FOR_INTERVALS)
        parts = [(*self._sampled_spread(own), self._errors(own).truth[self._errors(own).sample]) for own in before]
        *earlier, truth = np.concatenate([np.empty((4, 0)), *map(np.stack, parts)], axis=1)
        values = self.tally.values(self.unit)[: self.tally.history.count_as_of(cut)]
        bounds = Bounds(whole=not (values % 1).any(), never_negative=bool(values.min() >= 0))
        low, high = intervals(coming, Spread(*earlier), truth, bounds)
        return Counts(chances, coming.mean, low, high, coming.rows, found)

    def _simple_amounts(self, cut: int) -> Doubles:
        """Beside the amounts' own smoothing: the expected rows, times a row's usual amount in the group or in all."""
        rows, past = np.append(self._rows.at(cut), 0), self.smoothing(cut)
        own = past.sums("amounts", 16) / np.maximum(past.sums("rows", 16), 1e-300)
        of_all = [past.sums("amounts", life).sum() / past.sums("rows", life).sum() for life in (1, 4, math.inf)]
        return simple_forecasts(past, "amounts", [rows * usual for usual in (own, *of_all)])

    def _estimate(self, cut: int) -> Estimate:
        mean, rows = self._means.at(cut), self._rows.at(cut)
        if self.unit == "rows":
            return Estimate(mean, rows, np.broadcast_to(1.0, len(mean)))
        history, seen = self.tally.history, self.tally.history.count_as_of(cut)
        squares = self.tally.groups.sums(history.amounts[:seen] ** 2 / history.rows[:seen], len(mean))
        counted = self.tally.groups.sums(history.rows[:seen].astype(np.float64), len(mean))
        return Estimate(mean, rows, (squares + 3 * squares.sum() / counted.sum()) / (counted + 3))

    def _find_errors(self, cut: int) -> Errors:
        estimate = self._estimate(cut)
        by_size = np.argsort(-estimate.rows.astype(np.float32), kind="stable")
        sample = np.concatenate([by_size[:_LARGEST], by_size[_LARGEST :: 1 + len(by_size) // _OTHERS]])
        return Errors(estimate, self.tally.happened(cut, self.unit)[: len(by_size)].copy(), sample)

    def _variance(self, cut: int) -> Doubles:
        earlier = [self._errors(own) for own in reversed(self.tally.cuts_before(cut, _FOR_VARIANCE))]
        return variance(self._estimate(cut), earlier[::-1])

    def _spread(self, cut: int, found: Doubles, groups: Ints | slice) -> Spread:
        return Spread(self._means.at(cut)[groups], np.sqrt(found[groups]), self._rows.at(cut)[groups])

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


class _Means:
    def __init__(self, tally: Tally, unit: Quantity, forecasts: Callable[[int], Doubles]) -> None:
        self._tally, self._unit, self._forecasts = tally, unit, lru_cache(1)(forecasts)
        self._equations, self.at = cache(self._find_equations), cache(self._find_means)

    def _find_equations(self, cut: int) -> NormalEquations:
        forecasts = self._forecasts(cut)
        return NormalEquations.of(forecasts, self._tally.happened(cut, self._unit)[: len(forecasts)])

    def _find_means(self, cut: int) -> Doubles:
        periods = [self._equations(own) for own in reversed(self._tally.cuts_before(cut, _FOR_MEANS))]
        return mixed(self._forecasts(cut), periods[::-1])
