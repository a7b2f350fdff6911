"""The rhythm of the day, the week, the month and the year, as learned from the rows before a cut.

*Activity* is time as the log feels it. An average step has 1, and a Saturday in a log of working days has nearly none.
A rhythm is worked out on *bins*, which are hours where the steps are finer, and otherwise the steps themselves.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from stoke_common.arrays import Bools, Doubles, Ints
from stoke_common.time_axis import TimeAxis
from stoke_train.counting.history import History

_STEPS_IN_AN_HOUR = {"second": 3600, "minute": 60, "hour": 1}
_SECONDS_IN_A_DAY = 86_400
_MOST_BINS = 20_000  # before a cut, and after it. Further off, every step counts as an average one.
_TURNS_READ, _FEWEST_TURNS = 26, 3
_SIGNIFICANCE = 0.003  # the level of the F-test that a cycle must pass
_PRIOR_ROWS = 0.1  # keeps a phase that has had no row above 0


class Cycle(NamedTuple):
    """Where each of some bins lies in a cycle such as the week: in which week, and on which of its days."""

    turn: Ints
    phase: Ints

    def of(self, bins: slice) -> "Cycle":
        return Cycle(self.turn[bins], self.phase[bins])


class Calendar:
    """The cycles that an axis has. Plain numbers have none, unless they are days."""

    def __init__(self, axis: TimeAxis) -> None:
        self._axis, self.steps_per_bin = axis, _STEPS_IN_AN_HOUR.get(axis.unit, 1)
        self.steps_before_origin = 0  # of the first bin
        if axis.unit in ("second", "minute"):
            self.steps_before_origin = int(np.datetime64(str(axis.origin)).astype(np.int64)) % self.steps_per_bin

    def bin_of(self, step: Ints | int) -> Ints:
        return np.asarray((np.int64(step) + self.steps_before_origin) // self.steps_per_bin)

    def cycles(self, bins: Ints) -> list[Cycle]:
        """The shortest first."""
        origin, unit = self._axis.origin, self._axis.unit
        if isinstance(origin, int):
            return [Cycle(*np.divmod(bins, 7))] if unit == "day" or self._axis.stride == _SECONDS_IN_A_DAY else []
        if unit == "month":
            return [Cycle(*np.divmod(np.datetime64(origin, "M").astype(np.int64) + bins, 12))]
        if unit == "day":
            return _of_days(np.datetime64(origin, "D").astype(np.int64) + bins)
        if unit in _STEPS_IN_AN_HOUR:
            day, hour = np.divmod(np.datetime64(origin).astype("datetime64[h]").astype(np.int64) + bins, 24)
            return [Cycle(day, hour), *_of_days(day)]
        return []


def _of_days(days: Ints) -> list[Cycle]:
    """The week and the month, for days since 1970. The last day of every month has one phase."""
    dates = days.astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    is_last = (dates + 1).astype("datetime64[M]") != months
    day_of_month = np.where(is_last, 30, (dates - months).astype(np.int64))
    return [Cycle(*np.divmod(days, 7)), Cycle(months.astype(np.int64), day_of_month)]


class Rhythm:
    """As of a cut. It speaks of the steps from the history's first to `ahead` after the cut."""

    def __init__(self, calendar: Calendar, history: History, cut: int, ahead: int) -> None:
        self._first, self._cut = history.first, cut
        now = int(calendar.bin_of(cut))
        first_bin = max(int(calendar.bin_of(history.first)), now - _MOST_BINS)
        bins = np.arange(first_bin, min(int(calendar.bin_of(cut + ahead)), now + _MOST_BINS) + 1)
        self._edges = np.append(bins, bins[-1] + 1) * calendar.steps_per_bin - calendar.steps_before_origin
        self.cycles, self._factor = calendar.cycles(bins), np.ones(len(bins))
        seen = history.count_as_of(cut)
        self.first_fact = int(np.searchsorted(history.facts.time[:seen], self._edges[0]))
        self._bin_of_fact = calendar.bin_of(history.facts.time[self.first_fact : seen]) - first_bin
        rows = np.bincount(self._bin_of_fact, history.rows[self.first_fact : seen], now - first_bin + 1).astype(
            np.float64
        )
        past, steps = slice(len(rows)), self._steps_in_bins(history.first, cut)
        for cycle in self.cycles:
            self._factor *= _factors(cycle.of(past), rows, (self._factor * steps)[past])[cycle.phase]

    def _steps_in_bins(self, first: int, last: int) -> Ints:
        return np.asarray(np.diff(self._edges.clip(first, last + 1)))

    def activity(self, first: int, last: int) -> float:
        """Of these steps together."""
        return last - first + 1 + float((self._factor - 1) @ self._steps_in_bins(first, last))

    def decayed_activity(self, half_life: float) -> float:
        """Of all steps up to the cut, each halved for every `half_life` steps of its age."""
        ages = self._cut + 1 - self._edges.clip(self._first, self._cut + 1)
        in_bins = -np.diff(decayed_steps(ages, half_life))
        return float(decayed_steps(self._cut + 1 - self._first, half_life) + (self._factor - 1) @ in_bins)

    def like(self, cycle: Cycle, first: int, last: int) -> tuple[Bools, float]:
        """Which facts, from `first_fact` to the cut, lie in the same phases as these steps.

        With them comes the share of that time's activity that lies in those phases.
        """
        is_like = np.isin(cycle.phase, cycle.phase[self._steps_in_bins(first, last) > 0])
        activity = self._factor * self._steps_in_bins(self._first, self._cut)
        return is_like[self._bin_of_fact], float(activity[is_like].sum() / activity.sum())


def decayed_steps(count: Ints | int, half_life: float) -> Doubles:
    """The sum of the weights of the latest `count` steps."""
    if half_life == math.inf:
        return np.asarray(count, np.float64)
    rate = math.log(2) / half_life
    return np.asarray(np.expm1(-rate * np.asarray(count, np.float64)) / math.expm1(-rate))


def _factors(cycle: Cycle, rows: Doubles, activity: Doubles) -> Doubles:
    """By phase: how many times busier it is than `activity` says. All are 1 unless the turns agree on a rhythm."""
    phases, back = 31, cycle.turn[-1] - cycle.turn
    read = back <= _TURNS_READ

    def by_turn_and_phase(values: Doubles) -> Doubles:
        cells = np.bincount(back[read] * phases + cycle.phase[read], values[read], (_TURNS_READ + 1) * phases)
        return cells.reshape(-1, phases).astype(np.float64)

    seen, room = by_turn_and_phase(rows), by_turn_and_phase(activity)
    has_rows = seen.any(axis=1)
    if has_rows.sum() < _FEWEST_TURNS:
        return np.ones(phases)
    seen, room = seen[has_rows], room[has_rows]
    size = seen.sum(axis=1, keepdims=True)
    seen *= np.minimum(1, np.median(size) / size)  # so that one burst makes no rhythm
    expected = room * seen.sum(axis=1, keepdims=True) / room.sum(axis=1, keepdims=True)

    def misfit(found: Doubles, wanted: Doubles) -> float:
        return float(((found - wanted)[wanted > 0] ** 2 / wanted[wanted > 0]).sum())

    # An analysis of variance: do the phases differ by more than one phase does from turn to turn?
    between, free_between = misfit(seen.sum(axis=0), expected.sum(axis=0)), int(room.any(axis=0).sum()) - 1
    within, free_within = misfit(seen, expected) - between, int(np.count_nonzero(room)) - len(room) - free_between
    if min(free_between, free_within) < 1:
        return np.ones(phases)
    ratio = between / free_between / max(within / free_within, 1e-9)
    if fdtrc(free_between, free_within, ratio) > _SIGNIFICANCE:
        return np.ones(phases)
    factors: Doubles = (seen.sum(axis=0) + _PRIOR_ROWS) / (expected.sum(axis=0) + _PRIOR_ROWS)
    return factors
