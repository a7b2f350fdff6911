"""How many rows each group will have in a period, and what they will amount to.

Nothing that is said for a cut depends on a row after that cut. Each step learns from its own results at the cuts
before, which are therefore kept.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from stoke_apps.forecasting.counts.amounts import Amounts
from stoke_apps.forecasting.counts.errors import HELD, ErrorTable, Estimate, PastErrors
from stoke_apps.forecasting.counts.means import RowMeans
from stoke_apps.forecasting.counts.occurrence import Inputs, Outcomes, Rates, chances_by_horizon, least_chance
from stoke_apps.forecasting.counts.smoothing import Quantity, Smoothing, Tally
from stoke_common.arrays import Bools, Doubles, Ints

_FIRST_GUESS = np.array([0.1, 1.5, 0.02])  # the weights of `_terms`
_GUESS_IS_WORTH = 1  # error
_LARGEST_SQUARE = 12  # times its variance: no error counts for more
# How many earlier periods each step learns from.
_PERIODS_FOR_CHANCES = 24
_PERIODS_FOR_VARIANCE = 16
_PERIODS_FOR_ERRORS = 36
# Where a period has more groups, so many of the largest are learned from, and so many of the others.
_LARGEST = 400
_OTHERS = 600
_PART_OF_A_ROW = 0.5  # is added to a size, so that none at all is not infinitely far from a little
_STRAY_ROWS = 0.1
_MOST_YOUTH = 2
_LEAST_SKEW = 1e-6
_ROUNDING = 1e-9  # of a sum. An interval is at least so wide, or an amount that never changes would miss it.


class Sample(NamedTuple):
    """The groups of one earlier period that everyone learns from, with their expected rows and their real ones."""

    groups: Ints
    mean: Doubles
    truth: Doubles


def _terms(mean: Doubles) -> Doubles:
    """Return [groups, 3]: the terms of a row out of nowhere, of rows at random, and of a level that drifts."""
    return np.stack([np.ones(len(mean)), mean, mean**2], axis=1)


def variance(mean: Doubles, earlier: Sequence[Sample]) -> Doubles:
    variances: Doubles = _terms(mean) @ _term_weights(earlier) + 1e-12
    return variances


def _term_weights(earlier: Sequence[Sample]) -> Doubles:
    """Fit the terms' weights by least squares, with each squared error set against the variance that it was given."""
    weights = _FIRST_GUESS
    if not earlier:
        return weights
    terms = _terms(np.concatenate([sample.mean for sample in earlier]))
    squares = np.concatenate([(sample.truth - sample.mean) ** 2 for sample in earlier])
    trust = len(squares) / (len(squares) + _GUESS_IS_WORTH)
    for _ in range(3):
        given = terms @ weights + 1e-12
        fitted = nnls(terms / given[:, None], (squares / given).clip(max=_LARGEST_SQUARE))[0]
        weights = trust * fitted + (1 - trust) * _FIRST_GUESS
    return weights


class Counts(NamedTuple):
    """The figures of the groups so far. All but the chances and the rows are of the amounts, if those are asked for."""

    chances: Doubles  # [groups, horizons]: of any row
    expected: Doubles
    low: Doubles
    high: Doubles
    rows: Doubles  # expected


class CountForecaster:
    """An amount is the expected rows times the amount of one row. So what is learned from all groups is about rows."""

    def __init__(self, tally: Tally, unit: Quantity) -> None:
        self.tally = tally
        self.unit = unit
        self.smoothing = lru_cache(2)(lambda cut: Smoothing(tally, cut))
        self.error_table = lru_cache(1)(self._find_error_table)
        self._means = RowMeans(tally, self.smoothing)
        self._amounts = Amounts(tally, self.smoothing) if unit == "amounts" else None
        self._sample = cache(self._find_sample)
        self._outcomes = cache(self._find_outcomes)
        self._rows = cache(self._find_rows)
        self._estimate = cache(self._find_estimate)
        self._past_errors = cache(self._find_past_errors)

    def at(self, cut: int) -> Counts:
        table = self.error_table(cut)
        rows = self._rows(cut)
        chances = np.maximum(self._chances(cut), least_chance(rows.mean, rows.deviation**2)[:, None])
        expected_rows = np.maximum(rows.mean, chances[:, 0])
        expected = expected_rows if self.unit == "rows" else self._estimate(cut).mean

        low, high = table.interval(may_be_empty=chances[:, 0] < HELD)
        slack = _ROUNDING * abs(expected)
        low, high = self._like_its_values(cut, low - slack, high + slack, expected)
        return Counts(chances, expected, low, high, expected_rows)

    def _like_its_values(self, cut: int, low: Doubles, high: Doubles, expected: Doubles) -> tuple[Doubles, Doubles]:
        """Give an interval whole ends, and ends of one sign, where all of the group's values so far have had them."""
        values = self.tally.values(self.unit)[: self.tally.history.count_as_of(cut)]

        def never(has_property: Bools) -> Bools:
            return np.logical_not(self.tally.groups.sums(has_property.astype(np.float64), len(expected)))

        is_whole = never(values % 1 != 0)
        low = np.where(is_whole, np.minimum(np.ceil(low), np.floor(expected)), low)
        high = np.where(is_whole, np.maximum(np.floor(high), np.ceil(expected)), high)
        low = np.where(never(values < 0), np.maximum(low, np.minimum(expected, 0)), low)
        high = np.where(never(values > 0), np.minimum(high, np.maximum(expected, 0)), high)
        return low + 0.0, high + 0.0  # Adding 0 turns -0.0 into 0.0.

    def _find_error_table(self, cut: int) -> ErrorTable:
        earlier = [self._past_errors(before) for before in reversed(self.tally.cuts_before(cut, _PERIODS_FOR_ERRORS))]
        return ErrorTable(earlier, self._estimate(cut))

    def _find_past_errors(self, cut: int) -> PastErrors:
        estimate = self._estimate(cut)
        errors = estimate.error(self.tally.happened(cut, self.unit)[: len(estimate.mean)])
        return PastErrors(errors.clip(-1e30, 1e30).astype(np.float32), estimate.rows.astype(np.float32))

    def _find_sample(self, cut: int) -> Sample:
        mean = self._means.at(cut)
        by_size = np.argsort(-mean.astype(np.float32), kind="stable")
        groups = np.concatenate([by_size[:_LARGEST], by_size[_LARGEST :: 1 + len(by_size) // _OTHERS]])
        return Sample(groups, mean[groups], self.tally.happened(cut, "rows")[groups])

    def _find_rows(self, cut: int) -> Estimate:
        earlier = [self._sample(before) for before in reversed(self.tally.cuts_before(cut, _PERIODS_FOR_VARIANCE))]
        mean = self._means.at(cut)
        # However steady others are, a group that has been quiet may have a row, and a newcomer's level is not known.
        first_steps = self.tally.history.facts.time[self.tally.groups.first_fact[: len(mean)]].astype(np.int64)
        youth = self.tally.period / (cut + 1 - first_steps) - self.tally.period / (cut + 1 - self.tally.history.first)
        unforeseen = _STRAY_ROWS * (1 - mean).clip(min=0) + (mean * youth.clip(max=_MOST_YOUTH)) ** 2
        deviation = np.sqrt(variance(mean, earlier) + unforeseen)
        return Estimate(mean, deviation, deviation / (mean + _PART_OF_A_ROW), mean)

    def _find_estimate(self, cut: int) -> Estimate:
        rows = self._rows(cut)
        if self._amounts is None:
            return rows
        # This is the variance of a sum of a random number of random amounts.
        one_row = self._amounts.at(cut)
        deviation = np.sqrt((rows.mean + _STRAY_ROWS) * one_row.variance + (one_row.mean * rows.deviation) ** 2 + 1e-24)
        size = (rows.mean + _PART_OF_A_ROW) * one_row.size + 1e-12
        skew = np.maximum(deviation / size * one_row.one_sidedness, _LEAST_SKEW)
        return Estimate(rows.mean * one_row.mean, deviation, skew, rows.mean * (one_row.size > 0))

    def _find_outcomes(self, cut: int) -> Outcomes:
        groups = self._sample(cut).groups
        inputs = Inputs.of(self.smoothing(cut), groups)
        return Outcomes(cut, inputs, self.tally.waits(cut)[groups], np.ones(len(groups)))

    def _chances(self, cut: int) -> Doubles:
        earlier = [self._outcomes(before) for before in self.tally.cuts_before(cut, _PERIODS_FOR_CHANCES)]
        past = self.smoothing(cut)
        inputs = Inputs.of(past, np.arange(past.size))
        rates = Rates(earlier, cut, self.tally.horizons, inputs.of_window(0).shape[1])
        return chances_by_horizon(rates.log_rates(inputs))
