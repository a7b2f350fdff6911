"""Which groups had far more, or far less, than the forecast made at the period's start."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, stdtr
from scipy.stats import false_discovery_control

from stoke_apps.forecasting.counts.forecaster import CountForecaster, Counts
from stoke_common.arrays import Bools, Doubles, Ints

FALSE_DISCOVERY_RATE = 0.05  # which is also the chance that a steady log has any flag
_LARGE = 20  # rows. A larger group gets no more weight in the multiple-testing correction.
_LEAST_VARIANCE = 1.1  # times the mean: a count is never taken as steadier than rows that come at random
_PERIODS_READ = 16


class Flagged(NamedTuple):
    """The most unusual first."""

    groups: Ints
    seen: Doubles
    expected: Doubles
    low: Doubles
    high: Doubles
    p: Doubles


def surges_and_silences(forecaster: CountForecaster, cut: int) -> tuple[Flagged, Flagged]:
    """Of the period after the cut. Of a group that is new in it, nothing was expected."""
    tally, counts = forecaster.tally, forecaster.at(cut)
    known, looked_at = len(counts.expected), int(tally.groups.number_as_of(cut + tally.period))
    seen = tally.happened(cut, forecaster.unit)[:looked_at]
    at_least, at_most = _tails(forecaster, cut, counts, seen[:known])
    at_least = np.append(at_least, _of_newcomers(forecaster, cut, seen[known:]))
    at_most = np.append(at_most, np.ones(looked_at - known))
    forecast = [np.pad(values, (0, looked_at - known)) for values in (counts.expected, counts.low, counts.high)]

    size = np.pad(np.minimum(counts.rows, _LARGE), (0, looked_at - known))
    is_significant = _benjamini_hochberg(np.stack([at_least, at_most]), size)

    def flagged(p: Doubles, is_flagged: Bools) -> Flagged:
        groups = np.flatnonzero(is_flagged)
        groups = groups[np.lexsort((-np.abs(seen - forecast[0])[groups], p[groups]))]
        return Flagged(groups, *(values[groups] for values in (seen, *forecast, p)))

    return flagged(at_least, is_significant[0]), flagged(at_most, is_significant[1])


def _benjamini_hochberg(p: Doubles, size: Doubles) -> Bools:
    """[tails, groups]. It is weighted by each group's `size`, so that thousands of tiny ones do not drown the rest."""
    weight = 0.2 + 0.8 * len(size) * size / max(size.sum(), 1e-12)  # its mean is 1
    adjusted: Doubles = false_discovery_control(np.minimum(p / weight, 1), axis=None).reshape(p.shape)
    return adjusted <= FALSE_DISCOVERY_RATE


def _tails(forecaster: CountForecaster, cut: int, counts: Counts, seen: Doubles) -> tuple[Doubles, Doubles]:
    """The chances of at least, and of at most, what was seen."""
    tally, variance = forecaster.tally, counts.variance
    periods = len(tally.cuts_before(cut, _PERIODS_READ)) + 1
    variance = variance * (1 + 1 / periods)  # it is itself an estimate
    if forecaster.unit == "rows":
        mean = np.maximum(counts.expected, 1 / periods)
        return negative_binomial_tails(seen, mean, np.maximum(variance, mean * (_LEAST_VARIANCE + 1 / periods)))
    history, so_far = tally.history, tally.history.count_as_of(cut)
    amounts = np.sort(history.amounts[:so_far])
    deviations = (seen - counts.expected) / np.sqrt(variance)
    at_least, at_most = stdtr(4, -deviations), stdtr(4, deviations)
    if amounts[amounts < 0].sum() > -0.05 * amounts.sum():  # a few refunds aside, it is a sum of positive amounts
        mean = np.maximum(counts.expected, 0.1 * np.sqrt(variance))
        variance = np.maximum(variance, mean**2 / np.maximum(counts.rows, 1))
        one_row = variance / (2 * mean)  # about, were their sizes exponential
        at_least, at_most = negative_binomial_tails(seen.clip(0) / one_row, mean / one_row, 2 * mean / one_row)
    # One large amount, such as the log has had before, could explain a surge by itself.
    as_large = len(amounts) - np.searchsorted(amounts, seen - counts.expected)
    return np.maximum(at_least, np.minimum(1, counts.rows * as_large / history.rows[:so_far].sum())), at_most


def _of_newcomers(forecaster: CountForecaster, cut: int, seen: Doubles) -> Doubles:
    """The chance of at least so much, to judge by the first periods of the groups before them."""
    tally = forecaster.tally
    earlier = [
        tally.happened(own, forecaster.unit)[slice(*tally.groups.number_as_of(np.array([own, own + tally.period])))]
        for own in tally.cuts_before(cut, _PERIODS_READ)
    ]
    so_far = np.abs(tally.values(forecaster.unit)[: tally.history.count_as_of(cut)])
    one_row = max(so_far.sum() / tally.history.rows[: len(so_far)].sum(), 1e-12)
    sizes = np.append(np.abs(np.concatenate([np.empty(0), *earlier])) / one_row, [1, 5])  # in case there were few
    variance = max(float(np.mean(sizes**2)), 2 * sizes.mean())
    return negative_binomial_tails(seen.clip(0) / one_row, np.array(sizes.mean()), np.array(variance))[0]


def negative_binomial_tails(seen: Doubles, mean: Doubles, variance: Doubles) -> tuple[Doubles, Doubles]:
    """The chances of at least, and of at most, `seen`. The variance must be above the mean."""
    shape, ratio = mean**2 / (variance - mean), mean / variance
    at_least = np.where(seen > 0, betainc(np.maximum(seen, 1e-9), shape, 1 - ratio), 1)
    return at_least, betainc(shape, seen + 1, ratio)
