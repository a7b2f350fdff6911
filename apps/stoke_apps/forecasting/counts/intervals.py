"""Intervals that should hold the truth four times in five. Earlier periods are in order of time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaincinv, ndtri, stdtrit

from stoke_common.arrays import Bools, Doubles, Ints

HELD = 0.8  # how often an interval should hold the truth
_TAIL = (1 - HELD) / 2
_SIZES = (0.3, 1.5, 5, 20)  # expected rows. Groups between two of these share the shape of their errors.
_TAILS = np.linspace(0.01, 0.4, 40)
_USUAL_ERRORS = stdtrit(4, (np.arange(6) + 0.5) / 6)  # they stand in for the errors that a short past lacks
_FEWEST_TO_ADJUST = 100
_STEP, _SOFTNESS = 0.25, 0.05  # of the log of a width: how far a miss moves it, and how near a miss counts in part
_SHARED_STEP, _HALF_SHARED = 1.0, 10  # how far it moves if all groups miss, and for how many groups half as far
_FEWEST_ROWS_TRACKED = 3
_SHAPES = np.geomspace(1e-3, 1e9, 600)  # of a gamma distribution, with its quantiles as standardised errors
_GAMMA_ERRORS = [(gammaincinv(_SHAPES, share) - _SHAPES) / np.sqrt(_SHAPES) for share in (_TAIL, 1 - _TAIL)]

Interval = tuple[Doubles, Doubles]  # each group's low end, and its high end


class Spread(NamedTuple):
    """Some groups' estimates, with all that their intervals depend on."""

    mean: Doubles
    deviation: Doubles
    rows: Doubles
    is_positive: Bools

    def take(self, groups: Ints | Bools) -> "Spread":
        return Spread(self.mean[groups], self.deviation[groups], self.rows[groups], self.is_positive[groups])

    def between(self, below: Doubles | float, above: Doubles | float) -> Interval:
        """From one standardised error to another. It always holds the mean."""
        return self.mean + np.minimum(below, 0) * self.deviation, self.mean + np.maximum(above, 0) * self.deviation


class Bounds(NamedTuple):
    """What every value so far has been, of all groups or of each, and so what the ends of an interval are."""

    whole: Bools | bool
    never_negative: Bools | bool

    def rounded(self, interval: Interval, mean: Doubles) -> Interval:
        low, high = interval
        low = np.where(self.whole, np.minimum(low.round(), np.floor(mean)), low)
        high = np.where(self.whole, np.maximum(high.round(), np.ceil(mean)), high)
        return np.where(self.never_negative, np.maximum(low, np.minimum(mean, 0)), low) + 0.0, high + 0.0  # no -0.0


def by_size(
    earlier: Sequence[Spread], truths: Sequence[Doubles], samples: Sequence[Ints], bounds: Bounds
) -> Callable[[Spread], Interval]:
    """For rows: among groups of like size, the quantiles of the errors that would have held most nearly HELD.

    Rounding, and the many periods without a row, would make plain quantiles hold the truth too often.
    """
    parts = [
        np.stack([*own.take(rows), truth[rows]]) for own, truth, rows in zip(earlier, truths, samples, strict=True)
    ]
    *columns, truth = np.concatenate([np.empty((5, 0)), *parts], axis=1)
    everyone, ends = Spread(*columns), np.empty((len(_SIZES) + 1, 2))
    for size in range(len(ends)):
        is_like = np.digitize(everyone.rows, _SIZES) == size
        like, true = everyone.take(is_like), truth[is_like]
        errors = np.concatenate([(true - like.mean) / like.deviation, _USUAL_ERRORS])
        tails = _TAILS if len(true) >= _FEWEST_TO_ADJUST else np.array([_TAIL])
        tried, best = np.quantile(errors, [tails, 1 - tails], method="weibull").T, 0
        if len(tails) > 1:
            rounded = (bounds.rounded(like.between(*own), like.mean) for own in tried)
            held = np.array([np.mean((low <= true) & (true <= high)) for low, high in rounded])
            best = int(np.argmin(abs(held - HELD) + 0.01 * abs(tails - _TAIL)))
        ends[size] = tried[best]
    return lambda spread: spread.between(*ends[np.digitize(spread.rows, _SIZES)].T)


def of_amounts(spread: Spread) -> Interval:
    """By a gamma distribution, or by a normal one where amounts have both signs."""
    shape = (spread.mean / spread.deviation) ** 2
    below, above = (np.interp(shape, _SHAPES, errors) for errors in _GAMMA_ERRORS)
    return spread.between(
        np.where(spread.is_positive, below, ndtri(_TAIL)), np.where(spread.is_positive, above, -ndtri(_TAIL))
    )


def tracked(
    interval_of: Callable[[Spread], Interval],
    coming: Spread,
    earlier: Sequence[Spread],
    truths: Sequence[Doubles],
    *,
    may_be_empty: Bools,
    slack: float,
    fewest_to_share: int,
) -> Interval:
    """Online conformal prediction: a miss widens a group's interval, and a hit narrows it a little.

    The two are in the ratio at which the width comes to rest where the interval holds the truth HELD of the time. In a
    period with `fewest_to_share` groups or more, each also has one vote on the width of all. The interval of a group
    that `may_be_empty` has 0. `slack` is how far past its end one reaches, once it is rounded.
    """
    log_width = np.zeros(len(coming.mean))
    for then, truths_then in zip(earlier, truths, strict=True):
        groups = np.flatnonzero(then.rows >= _FEWEST_ROWS_TRACKED)
        then, truth = then.take(groups), truths_then[groups]
        low, high = interval_of(then)
        reach = np.where(truth < then.mean, then.mean - low, high - then.mean)
        needed = np.log(np.maximum(abs(truth - then.mean) - slack, 1e-200) / (reach + 1e-9 * then.deviation))
        is_towards_zero = may_be_empty[groups] & (truth * (then.mean - truth) >= 0)
        missed = expit((needed - log_width[groups]) / _SOFTNESS) * ~is_towards_zero
        votes = missed - (1 - HELD)
        log_width[groups] += _STEP * votes
        if len(groups) >= fewest_to_share:
            log_width += _SHARED_STEP * votes.sum() / (len(groups) + _HALF_SHARED)
    low, high = (coming.mean + np.exp(log_width) * (end - coming.mean) for end in interval_of(coming))
    return np.where(may_be_empty, low.clip(max=0), low), np.where(may_be_empty, high.clip(min=0), high)
