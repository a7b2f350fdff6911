"""How far the truth may lie from what is expected, as learned from the errors of the periods before."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import stdtrit

from stoke_common.arrays import Doubles, Ints

HELD = 0.8  # how often an interval should hold the truth
_OWN_HALF_LIFE, _POOLED_PERIODS = 8, 6  # a group's own errors are weighed against so many periods of everyone's
_FIRST_GUESS = np.array([0.1, 1.5, 0.02])  # the weights of `Estimate.variance_terms`
_GUESS_IS_WORTH = 3  # errors
_SIZES = (0.3, 1.5, 5, 20)  # expected rows. Groups between two of these share the shape of their errors.
_TAILS = np.linspace(0.01, 0.4, 40)
_USUAL_ERRORS = stdtrit(4, (np.arange(6) + 0.5) / 6)  # they stand in for the errors that a short past lacks
_FEWEST_TO_ADJUST = 100


class Estimate(NamedTuple):
    """Of each group at one cut."""

    mean: Doubles
    rows: Doubles  # expected
    row_square: Doubles  # the mean square of one row's amount, or 1 where rows are counted

    def take(self, groups: Ints) -> "Estimate":
        return Estimate(*(column[groups] for column in self))

    def variance_terms(self) -> Doubles:
        """[groups, 3]: of a row that comes out of nowhere, of rows that come at random, and of a level that drifts."""
        return np.stack([self.row_square, self.row_square * self.rows, self.mean**2], axis=1)


class Errors(NamedTuple):
    """Of one earlier period."""

    estimate: Estimate
    truth: Doubles
    sample: Ints  # the groups that everyone learns from


def variance(estimate: Estimate, earlier: Sequence[Errors]) -> Doubles:
    """That of any group of its size, times how far its own errors were from that. `earlier` is latest first."""
    weights = _term_weights(earlier)
    pooled = estimate.variance_terms() @ weights + 1e-12
    found, foreseen = _POOLED_PERIODS * pooled, _POOLED_PERIODS * pooled
    for age, period in enumerate(earlier):
        weight, groups = 0.5 ** (age / _OWN_HALF_LIFE), slice(len(period.truth))
        found[groups] += weight * (period.truth - period.estimate.mean) ** 2
        foreseen[groups] += weight * period.estimate.variance_terms() @ weights
    own: Doubles = pooled * found / foreseen
    return own


def _term_weights(earlier: Sequence[Errors]) -> Doubles:
    """By least squares, with each squared error set against the variance that it was given."""
    weights = _FIRST_GUESS
    if not earlier:
        return weights
    terms = np.concatenate([own.estimate.take(own.sample).variance_terms() for own in earlier])
    squares = np.concatenate([(own.truth - own.estimate.mean)[own.sample] ** 2 for own in earlier])
    trust = len(squares) / (len(squares) + _GUESS_IS_WORTH)
    for _ in range(3):
        given = terms @ weights + 1e-12
        weights = trust * nnls(terms / given[:, None], squares / given)[0] + (1 - trust) * _FIRST_GUESS
    return weights


class Spread(NamedTuple):
    """Some groups' estimates, with all that their intervals depend on."""

    mean: Doubles
    deviation: Doubles
    rows: Doubles


class Bounds(NamedTuple):
    """What every value so far has been, and so what the ends of an interval are."""

    whole: bool
    never_negative: bool

    def interval(self, spread: Spread, errors: Doubles, tail: float) -> tuple[Doubles, Doubles]:
        """It leaves out this share of the standardised `errors` on each side, and always holds the mean."""
        below, above = np.quantile(errors, [tail, 1 - tail], method="weibull")
        low, high = spread.mean + min(below, 0) * spread.deviation, spread.mean + max(above, 0) * spread.deviation
        if self.whole:
            low, high = np.minimum(low.round(), np.floor(spread.mean)), np.maximum(high.round(), np.ceil(spread.mean))
        return (np.maximum(low, 0) if self.never_negative else low) + 0.0, high + 0.0  # no -0.0


def intervals(coming: Spread, earlier: Spread, truth: Doubles, bounds: Bounds) -> tuple[Doubles, Doubles]:
    """Among groups of like size, those that would have held the `truth` of the `earlier` ones most nearly HELD.

    Rounding, and the many periods without a row, would make plain quantiles hold it too often.
    """
    low, high = np.empty(len(coming.mean)), np.empty(len(coming.mean))
    size_now, size_then = np.digitize(coming.rows, _SIZES), np.digitize(earlier.rows, _SIZES)
    for size in np.unique(size_now):
        now, then = size_now == size, size_then == size
        like, true = Spread(*(column[then] for column in earlier)), truth[then]
        errors = np.sort(np.concatenate([(true - like.mean) / like.deviation, _USUAL_ERRORS]))
        tail = (1 - HELD) / 2
        if len(true) >= _FEWEST_TO_ADJUST:
            tried = (bounds.interval(like, errors, tail) for tail in _TAILS)
            held = np.array([np.mean((least <= true) & (true <= most)) for least, most in tried])
            tail = _TAILS[np.argmin(np.abs(held - HELD) + 0.01 * np.abs(_TAILS - tail))]
        low[now], high[now] = bounds.interval(Spread(*(column[now] for column in coming)), errors, tail)
    return low, high
