"""How far each group was from the forecast made at the period's start, and how often that had happened before."""

from typing import NamedTuple

import numpy as np
from scipy.stats import false_discovery_control

from stoke_apps.forecasting.counts.errors import HELD, Rarity, rarity_among
from stoke_apps.forecasting.counts.forecaster import CountForecaster
from stoke_apps.forecasting.counts.smoothing import PERIODS_SHOWN
from stoke_common.arrays import Bools, Doubles, Ints

FALSE_DISCOVERY_RATE = 0.05  # which is also the most that a steady log's chance of any flag should be
_LEAST_P_WITHIN_AN_INTERVAL = (1 - HELD) / 2
_LARGE = 20  # rows. A larger group gets no more weight in the multiple-testing correction.
_LEAST_WEIGHT = 0.2
_SHARE_FOR_NEWCOMERS = 0.05  # of all weight, where they are few
_NEWCOMERS_READ = 2000


class Movers(NamedTuple):
    """Groups, the most unusual first."""

    groups: Ints
    seen: Doubles
    expected: Doubles
    low: Doubles
    high: Doubles
    p: Doubles  # the share of like groups' earlier forecasts that were as far off, on the same side
    compared_periods: Ints  # the group's own earlier periods, as far as its timeline shows them
    as_extreme: Ints  # those of them with as much for a rise, and with as little for a fall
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
    """Return all groups, in the period after the cut. Of one that is new in it, nothing was expected."""
    tally = forecaster.tally
    counts = forecaster.at(cut)
    known = len(counts.expected)
    looked_at = int(tally.groups.number_as_of(cut + tally.period))
    seen = tally.happened(cut, forecaster.unit)[:looked_at]

    def with_newcomers(values: Doubles) -> Doubles:
        return np.pad(values, (0, looked_at - known))

    expected, low, high, rows = map(with_newcomers, (counts.expected, counts.low, counts.high, counts.rows))
    of_known = forecaster.error_table(cut).rarity(seen[:known])
    rarity = np.concatenate([of_known, _of_newcomers(forecaster, cut, seen[known:])], axis=1)
    # Most small groups have no row. Some of those errors must be the lowest of all, but that makes none of them rare.
    is_outside_interval = (seen < low) | (seen > high)
    counted, smoothed = np.where(is_outside_interval, rarity, rarity.clip(min=_LEAST_P_WITHIN_AN_INTERVAL))

    # Larger groups weigh more, so that thousands of tiny ones do not drown the rest. The weights' mean is about 1.
    size = np.minimum(rows, _LARGE)
    weight = _LEAST_WEIGHT + (1 - _LEAST_WEIGHT) * size / max(size.mean(), 1e-12)
    weight[known:] = np.clip(_SHARE_FOR_NEWCOMERS * looked_at / max(looked_at - known, 1), _LEAST_WEIGHT, 1)
    two_sided = 2 * smoothed / weight
    adjusted = two_sided * looked_at  # Under Bonferroni's correction, one group's amounts cannot change another's flag.
    if forecaster.unit == "rows":
        adjusted = false_discovery_control(two_sided.clip(max=1))
    significant = (adjusted <= FALSE_DISCOVERY_RATE) & is_outside_interval

    compared_periods, as_extreme = _beside_its_own_past(forecaster, cut, seen, np.where(seen > expected, 1, -1))
    every_mover = Movers(
        np.arange(looked_at), seen, expected, low, high, counted, compared_periods, as_extreme, significant
    )
    return every_mover.take(np.lexsort((-abs(seen - expected), two_sided, ~significant)))


def _beside_its_own_past(forecaster: CountForecaster, cut: int, seen: Doubles, side: Ints) -> tuple[Ints, Ints]:
    tally = forecaster.tally
    compared_periods = np.zeros(len(seen), np.int64)
    as_extreme = np.zeros(len(seen), np.int64)
    for before in tally.whole_periods_before(cut, PERIODS_SHOWN):
        groups = slice(int(tally.groups.number_as_of(before + tally.period)))
        then = tally.happened(before, forecaster.unit)[groups]
        compared_periods[groups] += 1
        as_extreme[groups] += side[groups] * (then - seen[groups]) >= -1e-9 * abs(then)
    return compared_periods, as_extreme


def _of_newcomers(forecaster: CountForecaster, cut: int, seen: Doubles) -> Rarity:
    """Return the p-values of the newcomers.

    A newcomer has no past. So it is set beside the first periods of the groups before it, whatever their signs.
    """
    tally = forecaster.tally
    past = tally.history.as_of(cut)
    group = tally.groups.of_fact[: len(past)]
    periods_ago = (cut - past.time.astype(np.int64)) // tally.period
    is_in_first_period = periods_ago == periods_ago[tally.groups.first_fact[group]]
    first_sums = np.bincount(group, tally.values(forecaster.unit)[: len(past)] * is_in_first_period)
    sizes = abs(first_sums[-_NEWCOMERS_READ:])
    usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    return rarity_among(np.log1p(sizes / usual).astype(np.float32), np.log1p(abs(seen) / usual))
