"""How far each group was from the forecast made at the period's start, and whether chance could explain that."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, stdtr
from scipy.stats import false_discovery_control

from stoke_apps.forecasting.counts.amounts import typical
from stoke_apps.forecasting.counts.forecaster import CountForecaster, Counts
from stoke_common.arrays import Bools, Doubles, Ints

FALSE_DISCOVERY_RATE = 0.05  # which is also the most that a steady log's chance of any flag should be
_LARGE = 20  # rows. A larger group gets no more weight in the multiple-testing correction.
_LEAST_VARIANCE = 1.1  # times the mean: a count is never taken as steadier than rows that come at random
_PERIODS_READ = 16


class Movers(NamedTuple):
    """Groups, the most unusual first. `p` is the chance of at least so much for a rise, and of at most for a fall."""

    groups: Ints
    seen: Doubles
    expected: Doubles
    low: Doubles
    high: Doubles
    p: Doubles
    significant: Bools

    def take(self, rows: Bools | Ints) -> "Movers":
        return Movers._make(column[rows] for column in self)

    @property
    def surges(self) -> "Movers":
        return self.take(self.significant & (self.seen > self.expected))

    @property
    def silences(self) -> "Movers":
        return self.take(self.significant & (self.seen < self.expected))


def movers(forecaster: CountForecaster, cut: int) -> Movers:
    """All groups, in the period after the cut. Of one that is new in it, nothing was expected."""
    tally, counts = forecaster.tally, forecaster.at(cut)
    known, looked_at = len(counts.expected), int(tally.groups.number_as_of(cut + tally.period))
    seen = tally.happened(cut, forecaster.unit)[:looked_at]
    at_least, at_most = _tails(forecaster, cut, counts, seen[:known])
    at_least = np.append(at_least, _of_newcomers(forecaster, cut, seen[known:]))
    at_most = np.append(at_most, np.ones(looked_at - known))
    forecast = [np.pad(values, (0, looked_at - known)) for values in (counts.expected, counts.low, counts.high)]

    # Larger groups weigh more, so that thousands of tiny ones do not drown the rest. The weights' mean is 1.
    size = np.pad(np.minimum(counts.rows, _LARGE), (0, looked_at - known))
    weighted = np.stack([at_least, at_most]) / (0.2 + 0.8 * looked_at * size / max(size.sum(), 1e-12))
    if forecaster.unit == "rows":
        adjusted = false_discovery_control(weighted.clip(max=1), axis=None).reshape(weighted.shape)
    else:  # Bonferroni's correction, under which one group's amounts cannot change another's flag
        adjusted = weighted * weighted.size
    side = ((seen <= forecast[0]).astype(int), np.arange(looked_at))
    p, significant = (
        np.stack([at_least, at_most])[side],
        (adjusted[side] <= FALSE_DISCOVERY_RATE) & (seen != forecast[0]),
    )
    order = np.lexsort((-abs(seen - forecast[0]), weighted[side], ~significant))
    expected, low, high = forecast
    return Movers(np.arange(looked_at), seen, expected, low, high, p, significant).take(order)


def _tails(forecaster: CountForecaster, cut: int, counts: Counts, seen: Doubles) -> tuple[Doubles, Doubles]:
    """The chances of at least, and of at most, what was seen."""
    tally, variance = forecaster.tally, counts.variance
    periods = len(tally.cuts_before(cut, _PERIODS_READ)) + 1
    variance = variance * (1 + 1 / periods)  # it is itself an estimate
    if forecaster.unit == "rows":
        mean = np.maximum(counts.expected, 1 / periods)
        return negative_binomial_tails(seen, mean, np.maximum(variance, mean * (_LEAST_VARIANCE + 1 / periods)))
    so_far = tally.history.count_as_of(cut)
    group, amounts = tally.groups.of_fact[:so_far], tally.history.amounts[:so_far]
    rows = np.bincount(group, tally.history.rows[:so_far], len(seen))
    deviations = (seen - counts.expected) / np.sqrt(variance)
    of_any_sign = stdtr(4, -deviations), stdtr(4, deviations)
    mean = np.maximum(counts.expected, 0.1 * np.sqrt(variance))
    one_row = np.maximum(variance / mean, mean / np.maximum(counts.rows, 1)) / 2  # about, were their sizes exponential
    if_positive = negative_binomial_tails(seen.clip(0) / one_row, mean / one_row, 2 * mean / one_row)
    at_least, at_most = np.where(counts.is_positive, if_positive, of_any_sign)
    # One large amount could explain a surge by itself: one such as the group has had, or one from the tail beyond its
    # largest. That tail is taken to fall with the cube of the amount.
    excess, largest = np.maximum(seen - counts.expected, 1e-300), np.zeros(len(seen))
    np.maximum.at(largest, group, amounts)
    as_large = np.bincount(group, amounts >= excess[group], len(seen)) + (
        largest / np.maximum(excess, largest)
    ) ** 3 * (excess > largest)
    return np.maximum(at_least, np.minimum(1, counts.rows * as_large / rows)), at_most


def _of_newcomers(forecaster: CountForecaster, cut: int, seen: Doubles) -> Doubles:
    """The chance of at least so much, to judge by the first periods of the groups before them."""
    tally = forecaster.tally
    earlier = [
        tally.happened(own, forecaster.unit)[slice(*tally.groups.number_as_of(np.array([own, own + tally.period])))]
        for own in tally.cuts_before(cut, _PERIODS_READ)
    ]
    so_far = tally.history.count_as_of(cut)
    sums, rows = (
        np.bincount(tally.groups.of_fact[:so_far], abs(tally.values(unit)[:so_far]))
        for unit in (forecaster.unit, "rows")
    )
    one_row = max(typical(sums / rows, rows.astype(np.float64)), 1e-12)
    sizes = np.append(np.abs(np.concatenate([np.empty(0), *earlier])) / one_row, [1, 5])  # in case there were few
    variance = max(float(np.mean(sizes**2)), 2 * sizes.mean())
    return negative_binomial_tails(seen.clip(0) / one_row, np.array(sizes.mean()), np.array(variance))[0]


def negative_binomial_tails(seen: Doubles, mean: Doubles, variance: Doubles) -> tuple[Doubles, Doubles]:
    """The chances of at least, and of at most, `seen`. The variance must be above the mean."""
    shape, ratio = mean**2 / (variance - mean), mean / variance
    at_least = np.where(seen > 0, betainc(np.maximum(seen, 1e-9), shape, 1 - ratio), 1)
    return at_least, betainc(shape, seen + 1, ratio)
