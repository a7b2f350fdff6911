"""One table of past standardised errors. It gives a forecast its interval, and a review its p-value. G groups.

An error is standardised twice: by a first guess of its size, and then by how the group's own earlier errors compared
with such guesses. So the errors of all groups are alike, and can be counted together.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from stoke_common.arrays import Bools, Doubles, Floats

HELD = 0.8  # how often an interval should hold the truth

_HALF_LIFE = 8  # of a period's weight in a group's own scale
_MEAN_SIZE = 0.8  # of a standard normal error
_LARGEST = 3  # times its scale: no error counts for more in that scale
_GUESS_IS_WORTH = 6  # periods, unless the group's own errors plainly differ from it
_MOST_SHRUNK = 1.5  # The log of a scale moves towards the guess by at most this, over the root of its periods.

_PERIODS_COUNTED = 24  # Those before them only teach each group's scale.
_LATEST = 8  # periods. Where they have enough errors, an interval goes by those alone.
_SIZES = (0.3, 1.5, 5, 20)  # expected rows. Groups between two of these share their errors.
_FIRST_LARGE_SIZE = 2
_NO_SIZE = -100  # of a cell without an error
# Where groups of one size have fewer errors than this, those of the next sizes are counted too.
_ENOUGH_FOR_AN_INTERVAL = 60
_ENOUGH_FOR_A_TAIL = 300
_FEWEST = 10  # errors. Those of Student's t stand in for the ones that a short past lacks.
_IN_THE_TAIL = 32  # errors, to which a tail is fitted
_OUTLIERS = 4  # The tail may pass over so many errors, such as another group's typing errors, and no more.
_LEAST_EXCESS = 0.3  # The mean excess of a normal tail is about this. No tail is taken to be lighter.


class Estimate(NamedTuple):
    """What is expected of each group in one period, with a first guess of how far off that may be. [G] each."""

    mean: Doubles
    deviation: Doubles
    skew: Doubles  # the deviation over the size of a sum whose parts have one sign, and towards 0 where they cancel
    rows: Doubles

    @property
    def direction(self) -> Doubles:
        """Return 1 or -1: the way in which there is more.

        An error counts that way, so debits are treated as credits are.
        """
        return np.where(self.mean < 0, -1.0, 1.0)

    def error(self, seen: Doubles) -> Doubles:
        """Return the error of what was seen, in deviations.

        It is measured between cube roots, which make a skewed sum nearly normal (Wilson and Hilferty).
        """
        deviations = self.direction * (seen - self.mean) / self.deviation
        ratio = 1 + self.skew * deviations
        error: Doubles = 3 * (np.cbrt(ratio) - 1) / self.skew
        return error

    def value(self, error: Doubles) -> Doubles:
        """Return what would have to be seen for this error."""
        ratio = (1 + error * self.skew / 3) ** 3
        value: Doubles = self.mean + self.direction * self.deviation * (ratio - 1) / self.skew
        return value


class PastErrors(NamedTuple):
    """The errors of one earlier period, for the groups that there were then."""

    errors: Floats
    rows: Floats  # expected. A group whose error says nothing has 0.


class Rarity(NamedTuple):
    """How rare some errors are, each on its own side. [G] each."""

    counted: Doubles  # the share of earlier errors that were as large, with the error itself as one of them
    smoothed: Doubles  # the same, with a curve in place of the largest. It also orders errors beyond all of them.


class ErrorTable:
    """The `earlier` periods are in order of time. Each is standardised by those before it, as the `coming` one is."""

    def __init__(self, earlier: Sequence[PastErrors], coming: Estimate) -> None:
        self._coming = coming
        group_scales = _GroupScales(len(coming.mean))
        for period in earlier[:-_PERIODS_COUNTED]:
            group_scales.take_in(period)
        counted = earlier[-_PERIODS_COUNTED:]
        # The table has a row for each earlier period, and a column for each group.
        self._errors = np.zeros((len(counted), len(coming.mean)), np.float32)
        self._sizes = np.full(self._errors.shape, _NO_SIZE, np.int8)
        for row, period in enumerate(counted):
            groups = len(period.errors)
            self._errors[row, :groups] = group_scales.take_in(period)
            self._sizes[row, :groups] = np.where(period.rows > 0, np.digitize(period.rows, _SIZES), _NO_SIZE)
        self._scale = group_scales.scales(len(coming.mean)).astype(np.float64)

    def _like_sized(self, enough: int, mixes_small_and_large: bool) -> Iterator[tuple[Bools, Bools]]:
        """Yield the coming period's groups of each size, with the cells of the table that speak for them.

        A small group mostly has no row, so its usual errors are unlike those of a large one.
        """
        sizes = np.digitize(self._coming.rows, _SIZES)
        for size in np.unique(sizes).tolist():
            for reach in range(len(_SIZES) + 1):
                cells = abs(self._sizes - size) <= reach
                if not mixes_small_and_large:
                    cells &= (self._sizes < _FIRST_LARGE_SIZE) == (size < _FIRST_LARGE_SIZE)
                if np.count_nonzero(cells) >= enough:
                    break
            yield sizes == size, cells

    def interval(self, may_be_empty: Bools) -> tuple[Doubles, Doubles]:
        """Return each group's low end and its high end, with the mean between them.

        The interval of a group that `may_be_empty` reaches to 0. It can hardly miss on that side, so the other ends
        take up its share of the misses.
        """
        ends = np.empty((2, len(self._scale)))
        for groups, cells in self._like_sized(_ENOUGH_FOR_AN_INTERVAL, mixes_small_and_large=False):
            if np.count_nonzero(cells[-_LATEST:]) >= _ENOUGH_FOR_A_TAIL:
                cells[:-_LATEST] = False
            tail = (1 - HELD) / (2 - may_be_empty[groups].mean())
            below, above = np.quantile(_filled_up(self._errors[cells]), [tail, 1 - tail], method="weibull")
            ends[:, groups] = [[min(below, 0)], [max(above, 0)]]
        less, more = self._coming.value(ends * self._scale)
        candidates = np.stack([less, more, np.where(may_be_empty, 0, less)])
        return candidates.min(axis=0), candidates.max(axis=0)

    def rarity(self, seen: Doubles) -> Rarity:
        standardised = self._coming.error(seen) / self._scale
        tails = np.empty((2, len(seen)))
        for groups, cells in self._like_sized(_ENOUGH_FOR_A_TAIL, mixes_small_and_large=True):
            errors = self._errors[cells]
            for side in (1, -1):
                on_this_side = groups & ((standardised >= 0) == (side == 1))
                tails[:, on_this_side] = rarity_among(side * errors, side * standardised[on_this_side])
        return Rarity(*tails)


def rarity_among(earlier: Floats, values: Doubles) -> Rarity:
    """Say how rare it is to be at least as large as each of the values."""
    counted = _share_as_large(np.sort(earlier), values)
    ordered = np.sort(_filled_up(earlier))
    count = max(min(_IN_THE_TAIL, int(np.count_nonzero(ordered > 0)) * 2 // 3), _FEWEST // 3)
    start = ordered[-count - 1]
    excesses = ordered[-count:] - start
    usual_excess = max(float(np.median(excesses)), _LEAST_EXCESS)
    mean_excess = max(float(excesses.clip(max=4 * usual_excess).mean()), _LEAST_EXCESS)

    # The tail is exponential. Its rate is known from so few cases that the forecast of it is Lomax's distribution.
    beyond = (1 + (values - start).clip(min=0) / (count * mean_excess)) ** -count
    tail = beyond * (count + 1) / (len(ordered) + 1)
    share = _share_as_large(ordered, values)
    but_for_outliers = share - (_OUTLIERS + 1) / (len(ordered) + 1)
    return Rarity(counted, np.where(values > start, np.maximum(tail, but_for_outliers), share))


def _share_as_large(ordered: Floats, values: Doubles) -> Doubles:
    as_large = len(ordered) - np.searchsorted(ordered, values.astype(np.float32) - np.float32(1e-4))
    return (as_large + 1) / (len(ordered) + 1)


def _filled_up(errors: Floats) -> Floats:
    lacking = max(_FEWEST - len(errors), 0)
    stand_ins = stdtrit(4, (np.arange(lacking) + 0.5) / max(lacking, 1))
    return np.concatenate([errors, stand_ins], dtype=np.float32)


class _GroupScales:
    """How large each group's errors have been, as a multiple of the first guess. One huge error changes that little."""

    def __init__(self, groups: int) -> None:
        self._sizes = np.ones(groups, np.float32)  # Each starts as after one period whose error was as guessed.
        self._periods = np.ones(groups, np.float32)

    def scales(self, groups: int) -> Floats:
        """Return the scales of the first so many groups."""
        periods = self._periods[:groups]
        log_scale = np.log(self._sizes[:groups] / periods)
        towards_guess = log_scale * _GUESS_IS_WORTH / (_GUESS_IS_WORTH + periods)
        most = _MOST_SHRUNK / np.sqrt(periods)
        scales: Floats = np.exp(log_scale - towards_guess.clip(-most, most))
        return scales

    def take_in(self, period: PastErrors) -> Floats:
        """Learn from one more period, and return its errors over the scales as they were before it."""
        groups = len(period.errors)
        scales = self.scales(groups)
        size = np.minimum(abs(period.errors), _LARGEST * scales) / _MEAN_SIZE
        weight = period.rows.clip(max=1)  # An empty period says little where it was expected.
        decay = np.exp2(-weight / _HALF_LIFE)
        self._sizes[:groups] = decay * self._sizes[:groups] + weight * size
        self._periods[:groups] = decay * self._periods[:groups] + weight
        return period.errors / scales
