"""What one row of a group amounts to. G groups.

Amounts have heavy tails, so no group's may spoil another's figures. All here is worked out from the group's own rows,
but for two things that are learned from many groups at once, and on which each has a bounded influence.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from stoke_apps.forecasting.counts.experts import Record, log_likelihoods, posterior
from stoke_apps.forecasting.counts.smoothing import Smoothing, Tally
from stoke_apps.forecasting.rhythm import Cycle
from stoke_common.arrays import Doubles, Ints

_PRIORS = {16: 0.4, math.inf: 0.25, 4: 0.2, 1: 0.1, 1 / 4: 0.05}  # of a group's own mean, by its half-life
_PRIOR_OF_A_RHYTHM = 0.05
_OF_ALL = (1, 8)  # the half-lives of the mean of all groups
_ROWS_OF_ALL = (3, 30)  # a group's own mean is also shrunk towards that one, as if it had so many such rows
_PRIOR_OF_ALL = 0.1  # of each forecast that reads the mean of all groups
_FEWEST_TO_POOL = 50  # groups
_PERIODS_READ = 16
_SPREAD_HALF_LIFE = 32
_LEVEL_HALF_LIFE = 8  # periods, or half a turn of a cycle that is longer

_HABIT = 3  # An amount is a habit once so many steps have had one as large, and at least one step in `_RAREST_HABIT`.
_RAREST_HABIT = 150
_BEYOND_HABIT = 4  # times as large


class RowSizes(NamedTuple):
    """What is expected of one row of each group. [G] each."""

    mean: Doubles
    variance: Doubles  # about that mean
    size: Doubles  # the mean without its sign
    one_sidedness: Doubles  # 1 where all amounts have one sign, and 0 where they cancel

    def with_mean(self, mean: Doubles) -> "RowSizes":
        """Move to another mean, with a spread in proportion. The part that cancels is taken to stay as it is."""
        size = abs(mean) + self.size - abs(self.mean)
        return RowSizes(mean, self.variance * _ratio(size, self.size) ** 2, size, self.one_sidedness)


def typical(means: Doubles, rows: Doubles) -> float:
    """Return a row's amount, from each group's mean and rows. Extreme means and large groups count as the next do."""
    means = means[rows > 0]
    rows = rows[rows > 0]
    few = min(max(2, len(means) // 100), (len(means) - 1) // 2)
    ordered = np.sort(means)
    weights = np.minimum(rows, np.sort(rows)[-1 - max(few, len(rows) // 10)])
    return float(np.average(means.clip(ordered[few], ordered[-1 - few]), weights=weights))


class Amounts:
    """This forecasts the amount of one row of each group, at any cut."""

    def __init__(self, tally: Tally, smoothing: Callable[[int], Smoothing]) -> None:
        self._tally = tally
        self._smoothing = smoothing
        self._row_sizes = abs(tally.history.amounts) / tally.history.rows
        self._largest_first = np.lexsort((-self._row_sizes, tally.groups.of_fact))
        self._capped = lru_cache(2)(self._find_capped)
        self._forecasts = lru_cache(2)(self._find_forecasts)
        self._record = cache(self._find_record)

    def at(self, cut: int) -> RowSizes:
        forecasts = self._forecasts(cut)
        weights = self._weights(cut)
        return RowSizes._make((weights * figure[:, : weights.shape[1]]).sum(axis=1) for figure in forecasts)

    def _weights(self, cut: int) -> Doubles:
        """Return [G, K]: the weight of each forecast, by how it did for each group. Few groups use only their own."""
        records = [self._record(before) for before in reversed(self._tally.cuts_before(cut, _PERIODS_READ))]
        groups, forecasts = self._forecasts(cut).mean.shape
        likelihoods = log_likelihoods(records[::-1], (groups, forecasts))
        rhythms = len(self._smoothing(cut).rhythm.cycles)
        prior = np.array([*_PRIORS.values(), *[_PRIOR_OF_A_RHYTHM] * rhythms])
        if groups < _FEWEST_TO_POOL:
            return posterior(likelihoods[:, : len(prior)], prior)

        # The prior is learned by expectation-maximisation, in which each group has one vote.
        first_guess = prior = np.append(prior, np.full(forecasts - len(prior), _PRIOR_OF_ALL))
        sample = likelihoods[:: 1 + groups // 2000]
        for _ in range(10):
            prior = posterior(sample, prior).sum(axis=0) + _FEWEST_TO_POOL * first_guess
        return posterior(likelihoods, prior)

    def _find_capped(self, cut: int) -> Doubles:
        """Return the amount of each fact up to the cut. One that is far beyond its group's habit counts as that."""
        history = self._tally.history
        count = history.count_as_of(cut)
        group = self._tally.groups.of_fact[:count]
        sizes = self._row_sizes[:count]
        order = self._largest_first[self._largest_first < count]

        # Amounts of 0 are left out of the habit, or a group that mostly has those would have no others.
        steps = np.bincount(group)
        with_an_amount = np.bincount(group, sizes > 0).astype(np.int64)
        rank = np.minimum(_HABIT + with_an_amount // _RAREST_HABIT, with_an_amount // 2).clip(min=1)
        habit = sizes[order[steps.cumsum() - steps + rank - 1]][group]
        is_one_off = sizes > _BEYOND_HABIT * habit
        amounts = history.amounts[:count].copy()
        amounts[is_one_off] *= habit[is_one_off] / sizes[is_one_off]
        return amounts

    def _find_forecasts(self, cut: int) -> RowSizes:
        """Return K forecasts, as [G, K] for each figure."""
        past = self._smoothing(cut)
        amounts = self._capped(cut)
        rows = {life: past.sums("rows", life)[: past.size] for life in (*_PRIORS, *_OF_ALL)}
        sums = {life: self._tally.groups.sums(past.decayed.weights(life) * amounts, past.size) for life in rows}
        means = {life: sums[life] / rows[life] for life in rows}
        of_all = [np.full(past.size, typical(means[life], rows[life])) for life in _OF_ALL]
        shrunk = [(rows[16] * means[16] + count * of_all[-1]) / (rows[16] + count) for count in _ROWS_OF_ALL]
        usual = _described(past, amounts, past.decayed.weights(_SPREAD_HALF_LIFE))
        by_half_life = [usual.with_mean(means[life]) for life in _PRIORS]
        by_rhythm = [_by_rhythm(past, cycle, amounts, by_half_life[0]) for cycle in past.rhythm.cycles]
        forecasts = [*by_half_life, *by_rhythm, *map(usual.with_mean, [*of_all, *shrunk])]
        return RowSizes(*np.stack(forecasts, axis=2))

    def _find_record(self, cut: int) -> Record:
        """Say how each forecast would have done, had it been told the number of rows."""
        tally = self._tally
        forecasts, _, row_sizes, _ = self._forecasts(cut)
        size = len(forecasts)
        then = tally.history.places_after(cut, tally.period)
        truth = np.bincount(tally.groups.of_fact[then], self._capped(cut + tally.period)[then], size)[:size]
        rows = tally.happened(cut, "rows")[:size]
        errors = (truth[:, None] - rows[:, None] * forecasts) ** 2 / np.maximum(rows, 1)[:, None]
        # Errors are larger when amounts are. So that such periods do not decide alone, they are scaled down.
        by_rhythm = row_sizes[:, len(_PRIORS) : -len(_OF_ALL) - len(_ROWS_OF_ALL)].max(axis=1, initial=0)
        errors /= np.maximum(_ratio(by_rhythm, row_sizes[:, 0]), 1)[:, None] ** 2
        return Record(errors.clip(max=1e37).astype(np.float32), (rows > 0).astype(np.float32))


def _described(past: Smoothing, amounts: Doubles, weights: Doubles) -> RowSizes:
    """Describe each group's rows, from the latest facts. `weights` has a number for each of those."""
    read = slice(len(amounts) - len(weights), len(amounts))
    group = past.tally.groups.of_fact[read]
    rows = past.tally.history.rows[read]
    amounts = amounts[read]

    def sums(values: Doubles | Ints | float) -> Doubles:
        return np.bincount(group, weights * values, past.size).astype(np.float64)

    all_rows = sums(rows)
    mean = _ratio(sums(amounts), all_rows)
    size = _ratio(sums(abs(amounts)), all_rows)
    # One more step, with a spread as large as its amounts, stands in for what a short past has not shown.
    one_more = _ratio(sums(amounts**2 / rows), all_rows)
    variance = (sums((amounts - rows * mean[group]) ** 2 / rows) + one_more) / (sums(1.0) + 1)
    return RowSizes(mean, variance, size, _ratio(abs(mean), size))


def _by_rhythm(past: Smoothing, cycle: Cycle, amounts: Doubles, otherwise: RowSizes) -> RowSizes:
    """Describe each group's rows in the coming period's phases of a cycle, at the level of its latest turns."""
    like = past.like(cycle)
    if like is None:
        return otherwise
    is_like, _ = like
    in_phase = _described(past, amounts, is_like.astype(np.float64))
    half_life = max(0.5, _LEVEL_HALF_LIFE * past.tally.period / cycle.steps)
    lately = _described(past, amounts, past.rhythm.turn_weights(cycle, half_life))
    ever = _described(past, amounts, past.rhythm.turn_weights(cycle, math.inf))
    level = _ratio(lately.size, ever.size)
    is_known = (in_phase.size > 0) & (level > 0)
    return RowSizes(*np.where(is_known, in_phase.with_mean(in_phase.mean * level), otherwise))


def _ratio(above: Doubles, below: Doubles) -> Doubles:
    """Divide, and give 0 where there is nothing to divide by."""
    ratio: Doubles = np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
    return ratio
