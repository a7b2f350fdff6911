"""What one row of a group amounts to. G groups.

Amounts have heavy tails, so no group's may spoil another's figures. All here is worked out from the group's own rows,
but for two things that are learned from many groups at once, and on which each has a bounded influence.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from stoke_apps.forecasting.counts.experts import Record, log_likelihoods, posterior
from stoke_apps.forecasting.counts.smoothing import Tally
from stoke_common.arrays import Bools, Doubles, changes
from stoke_train.counting.decayed import DecayedCounts

_OWN = {16: 0.4, math.inf: 0.25, 4: 0.2, 1: 0.1, 1 / 4: 0.05}  # the half-lives of a group's own mean, with their priors
_OF_ALL = (1, 8)  # the half-lives of the mean of all groups
_ROWS_OF_ALL = (3, 30)  # a group's own mean is also shrunk towards that one, as if it had so many such rows
FEWEST_TO_POOL = 50  # groups
_PERIODS_READ = 16
_ONE_OFF, _FEWEST_STEPS = 3, 8  # among so many steps of a group, none counts for more than so many times the next


class RowSizes(NamedTuple):
    """[G] each."""

    mean: Doubles
    variance: Doubles  # of one row about that mean
    rows: Doubles  # how many rows these rest on
    is_positive: Bools  # a few refunds aside


def typical(means: Doubles, rows: Doubles) -> float:
    """Of a row, from each group's mean and its rows. The extreme means and the largest groups count as the next do."""
    means, rows = means[rows > 0], rows[rows > 0]
    few = min(max(2, len(means) // 100), (len(means) - 1) // 2)
    ordered = np.sort(means)
    weights = np.minimum(rows, np.sort(rows)[-1 - max(few, len(rows) // 10)])
    return float(np.average(means.clip(ordered[few], ordered[-1 - few]), weights=weights))


class Amounts:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._largest_first = np.lexsort((-abs(tally.history.amounts), tally.groups.of_fact))
        self._capped, self._forecasts = lru_cache(2)(self._find_capped), lru_cache(2)(self._find_forecasts)
        self._record = cache(self._find_record)

    def at(self, cut: int) -> RowSizes:
        tally = self._tally
        records = [self._record(own) for own in reversed(tally.cuts_before(cut, _PERIODS_READ))][::-1]
        forecasts = self._forecasts(cut)
        likelihoods, prior = log_likelihoods(records, forecasts.shape), np.array(list(_OWN.values()))
        if (size := len(forecasts)) < FEWEST_TO_POOL:
            forecasts, likelihoods = forecasts[:, : len(prior)], likelihoods[:, : len(prior)]
        else:  # the prior is learned by expectation-maximisation, in which each group has one vote
            first_guess = prior = np.append(prior, np.full(forecasts.shape[1] - len(prior), 0.1))
            sample = likelihoods[:: 1 + size // 2000]
            for _ in range(10):
                prior = posterior(sample, prior).sum(axis=0) + FEWEST_TO_POOL * first_guess
        mean = (posterior(likelihoods, prior) * forecasts).sum(axis=1)

        amounts = self._capped(cut)
        rows, group = tally.history.rows[: len(amounts)].astype(np.float64), tally.groups.of_fact[: len(amounts)]
        weights = DecayedCounts(tally.history, cut, tally.period).weights(32)

        def sums(values: Doubles | float) -> Doubles:
            return tally.groups.sums(weights * values, size)

        # One more step, with a spread as large as its amounts, stands in for what a short past has not shown.
        steps, square = sums(1.0), sums(amounts**2 / rows) / sums(rows)
        variance = (sums((amounts - rows * mean[group]) ** 2 / rows) + square) / (steps + 1)
        return RowSizes(mean, variance, sums(rows), sums(amounts.clip(max=0)) > -0.05 * sums(amounts))

    def _find_capped(self, cut: int) -> Doubles:
        """The amount of each fact up to the cut. One that dwarfs all others of its group is not expected again."""
        history, of_fact = self._tally.history, self._tally.groups.of_fact
        amounts = history.amounts[: history.count_as_of(cut)].copy()
        order = self._largest_first[self._largest_first < len(amounts)]
        first = np.flatnonzero(changes([of_fact[order]]))
        first = first[np.diff(first, append=len(order)) >= _FEWEST_STEPS]
        most = _ONE_OFF * abs(amounts[order[first + 1]])
        largest = order[first[most > 0]]
        amounts[largest] = amounts[largest].clip(-most[most > 0], most[most > 0])
        return amounts

    def _find_forecasts(self, cut: int) -> Doubles:
        """[G, K]: of the amount of one row."""
        tally, amounts = self._tally, self._capped(cut)
        decayed, size = DecayedCounts(tally.history, cut, tally.period), int(tally.groups.number_as_of(cut))
        rows = {life: decayed.sums(tally.groups, life, "rows")[:size] for life in (*_OWN, *_OF_ALL)}
        own = {life: tally.groups.sums(decayed.weights(life) * amounts, size) / rows[life] for life in rows}
        of_all = [np.full(size, typical(own[life], rows[life])) for life in _OF_ALL]
        shrunk = [(rows[16] * own[16] + count * of_all[-1]) / (rows[16] + count) for count in _ROWS_OF_ALL]
        return np.stack([*(own[life] for life in _OWN), *of_all, *shrunk], axis=1)

    def _find_record(self, cut: int) -> Record:
        """How each forecast would have done, had it been told the number of rows."""
        tally, forecasts = self._tally, self._forecasts(cut)
        then, size = tally.history.places_after(cut, tally.period), len(forecasts)
        truth = np.bincount(tally.groups.of_fact[then], self._capped(cut + tally.period)[then], size)[:size]
        rows = tally.happened(cut, "rows")[:size]
        errors = (truth[:, None] - rows[:, None] * forecasts) ** 2 / np.maximum(rows, 1)[:, None]
        return Record(errors.clip(max=1e37).astype(np.float32), (rows > 0).astype(np.float32))
