"""The rhythm of the day, the week, the month and the year, as learned from the rows before a cut.

*Activity* is time as the log feels it. An average step has 1, and a Saturday in a log of working days has nearly none.
A rhythm is worked out on *bins*, which are hours where the steps are finer, and otherwise the steps themselves.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from stoke_apps.forecasting.gaps import Clock
from stoke_common.arrays import Bools, Doubles, Ints
from stoke_common.time_axis import TimeAxis
from stoke_train.counting.history import History

_STEPS_IN_AN_HOUR = {"second": 3600, "minute": 60, "hour": 1}
_SECONDS_IN_A_DAY = 86_400
_DAYS_IN_A_YEAR = 365
_MOST_BINS = 20_000  # before a cut, and after it. Further off, every step counts as an average one.
_TURNS_READ = 26
_FEWEST_TURNS = 3
_SIGNIFICANCE = 0.003  # the level of the F-test that a cycle must pass
_PRIOR_ROWS = 0.1  # keeps a phase that has had no row above 0


class Cycle(NamedTuple):
    """Where each of some bins lies in a cycle such as the week: in which week, and on which of its days."""

    turn: Ints
    phase: Ints
    steps: float  # in one turn, about

    def of(self, bins: slice | Bools) -> "Cycle":
        """Return the cycle for some of its bins. Their turns are numbered anew, so that a gap has none."""
        return Cycle(np.unique(self.turn[bins], return_inverse=True)[1], self.phase[bins], self.steps)


class Calendar:
    """The cycles that an axis has. Plain numbers have none, unless they are days."""

    def __init__(self, axis: TimeAxis, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self._axis = axis
        self._steps_per_bin = _STEPS_IN_AN_HOUR.get(axis.unit, 1)
        self._steps_before_origin = 0  # of the first bin
        if axis.unit in ("second", "minute"):
            self._steps_before_origin = int(axis.start_of(0).astype(np.int64)) % self._steps_per_bin

    def bin_of(self, step: int) -> int:
        """Return the bin of a recorded step."""
        return (self.clock.real(step) + self._steps_before_origin) // self._steps_per_bin

    def first_steps(self, bins: Ints) -> Ints:
        """Return the recorded step with which each bin begins."""
        return self.clock.recorded(bins * self._steps_per_bin - self._steps_before_origin)

    def cycles(self, bins: Ints) -> list[Cycle]:
        """Return the cycles of these bins, the shortest first."""
        origin = self._axis.origin
        unit = self._axis.unit
        if isinstance(origin, int):
            is_in_days = unit == "day" or self._axis.stride == _SECONDS_IN_A_DAY
            return [Cycle(*np.divmod(bins, 7), 7)] if is_in_days else []
        if unit == "month":
            return [_year(self._axis.start_of(bins), 12)]
        if unit == "week":
            return [_year(self._axis.start_of(bins), _DAYS_IN_A_YEAR / 7)]
        if unit == "day":
            return _of_days(self._axis.start_of(bins), 1)
        if unit in _STEPS_IN_AN_HOUR:
            hours = self._axis.start_of(0).astype("datetime64[h]").astype(np.int64) + bins
            day, hour = np.divmod(hours, 24)
            steps_in_a_day = 24 * self._steps_per_bin
            return [Cycle(day, hour, steps_in_a_day), *_of_days(day.astype("datetime64[D]"), steps_in_a_day)]
        return []


def _of_days(dates: NDArray[np.datetime64], steps_in_a_day: int) -> list[Cycle]:
    """Return the week, the month and the year. The last day of every month has one phase."""
    months = dates.astype("datetime64[M]")
    is_last = (dates + np.timedelta64(1, "D")).astype("datetime64[M]") != months
    day_of_month = np.where(is_last, 30, (dates - months).astype(np.int64))
    steps_in_a_year = _DAYS_IN_A_YEAR * steps_in_a_day
    return [
        Cycle(*np.divmod(dates.astype(np.int64), 7), 7 * steps_in_a_day),
        Cycle(months.astype(np.int64), day_of_month, steps_in_a_year / 12),
        _year(dates, steps_in_a_year),
    ]


def _year(dates: NDArray[np.datetime64], steps: float) -> Cycle:
    """Return the cycle of the year, whose phases are the months."""
    return Cycle(*np.divmod(dates.astype("datetime64[M]").astype(np.int64), 12), steps)


class Rhythm:
    """The rhythm as of a cut. It speaks of the steps from the history's first to `ahead` after the cut."""

    def __init__(self, calendar: Calendar, history: History, cut: int, ahead: int) -> None:
        self._first = history.first
        self._cut = cut
        self._decayed: dict[float, float] = {}  # by half-life
        now = calendar.bin_of(cut)
        first_bin = max(calendar.bin_of(history.first), now - _MOST_BINS)
        last_bin = min(calendar.bin_of(cut + ahead), now + _MOST_BINS)
        bins = np.arange(first_bin, last_bin + 2)
        edges = calendar.first_steps(bins)
        is_recorded = np.diff(edges) > 0
        self._edges = np.unique(edges)
        self.cycles = [cycle.of(is_recorded) for cycle in calendar.cycles(bins[:-1])]

        self._past = slice(int(np.searchsorted(self._edges, cut, "right")))  # the bins up to the cut
        times = history.as_of(cut).time
        first_facts = np.searchsorted(times, self._edges[: self._past.stop + 1].clip(max=cut + 1).astype(times.dtype))
        self.first_fact = int(first_facts[0])
        self._facts_in_bin = np.diff(first_facts)
        bin_of_fact = self._for_each_fact(np.arange(self._past.stop))
        rows = np.bincount(bin_of_fact, history.rows[self.first_fact : len(times)], self._past.stop).astype(np.float64)

        self._factor = np.ones(len(self._edges) - 1)
        steps = self._steps_in_bins(history.first, cut)
        for cycle in self.cycles:
            if self.has_come_round(cycle):
                self._factor *= _factors(cycle.of(self._past), rows, (self._factor * steps)[self._past])[cycle.phase]

    def _for_each_fact(self, of_bins: NDArray[Any]) -> NDArray[Any]:
        """Give the facts from `first_fact` to the cut the values of their bins."""
        return np.repeat(of_bins[self._past], self._facts_in_bin)

    def _steps_in_bins(self, first: int, last: int) -> Ints:
        return np.asarray(np.diff(self._edges.clip(first, last + 1)))

    def has_come_round(self, cycle: Cycle) -> bool:
        """Say whether the past is long enough for the coming step to have been seen one turn ago."""
        return self._cut + 1 - self._first >= cycle.steps

    def activity(self, first: int, last: int) -> float:
        """Return the activity of the steps from `first` to `last`, added up."""
        first_bin = max(int(np.searchsorted(self._edges, first, "right")) - 1, 0)
        end_bin = int(np.searchsorted(self._edges, last, "right"))
        steps = np.diff(self._edges[first_bin : end_bin + 1].clip(first, last + 1))
        return last - first + 1 + float((self._factor[first_bin:end_bin] - 1) @ steps)

    def decayed_activity(self, half_life: float) -> float:
        """Return the activity of all steps up to the cut, each halved for every `half_life` steps of its age."""
        if half_life not in self._decayed:
            ages = self._cut + 1 - self._edges.clip(self._first, self._cut + 1)
            in_bins = -np.diff(decayed_steps(ages, half_life))
            without_rhythm = decayed_steps(self._cut + 1 - self._first, half_life)
            # Over a long span, `@` would wake the threads of BLAS, which takes far longer than this sum.
            self._decayed[half_life] = float(without_rhythm + ((self._factor - 1) * in_bins).sum())
        return self._decayed[half_life]

    def like(self, cycle: Cycle, first: int, last: int) -> tuple[Bools, float] | None:
        """Say which facts, from `first_fact` to the cut, lie in the same phases as these steps.

        With them comes the share of that time's activity that lies in those phases. Where the cycle has nothing to
        say, since it has not come round or the steps have all its phases, the answer is None.
        """
        if not self.has_come_round(cycle):
            return None
        is_like = np.isin(cycle.phase, cycle.phase[self._steps_in_bins(first, last) > 0])
        activity = self._factor * self._steps_in_bins(self._first, self._cut)
        share = float(activity[is_like].sum() / activity.sum())
        return (self._for_each_fact(is_like), share) if 0 < share < 1 else None

    def turn_weights(self, cycle: Cycle, half_life: float) -> Doubles:
        """Weigh the facts from `first_fact` to the cut by their age in whole turns, so that no phase counts more.

        The half-life is in turns. What is left over before the first whole turn has no weight.
        """
        now = self._past.stop - 1
        turns_ago = cycle.turn[now] - cycle.turn - (cycle.phase > cycle.phase[now])
        whole_turns = max((self._cut + 1 - max(self._first, self._edges[0])) // cycle.steps, 1)
        weights: Doubles = self._for_each_fact((turns_ago < whole_turns) * 0.5 ** (turns_ago.clip(min=0) / half_life))
        return weights


def decayed_steps(count: Ints | int, half_life: float) -> Doubles:
    """Return the sum of the weights of the latest `count` steps."""
    if half_life == math.inf:
        return np.asarray(count, np.float64)
    rate = math.log(2) / half_life
    return np.asarray(np.expm1(-rate * np.asarray(count, np.float64)) / math.expm1(-rate))


def _factors(cycle: Cycle, rows: Doubles, activity: Doubles) -> Doubles:
    """Return, by phase, how many times busier it is than `activity` says.

    All are 1 unless the turns agree on a rhythm.
    """
    phases = 31
    turns_ago = cycle.turn[-1] - cycle.turn
    is_read = turns_ago <= _TURNS_READ
    cell = turns_ago[is_read] * phases + cycle.phase[is_read]

    def by_turn_and_phase(values: Doubles) -> Doubles:
        sums = np.bincount(cell, weights=values[is_read], minlength=(_TURNS_READ + 1) * phases)
        return sums.reshape(-1, phases).astype(np.float64)

    seen = by_turn_and_phase(rows)
    exposure = by_turn_and_phase(activity)
    has_rows = seen.any(axis=1)
    if has_rows.sum() < _FEWEST_TURNS:
        return np.ones(phases)
    seen = seen[has_rows]
    exposure = exposure[has_rows]
    size = seen.sum(axis=1, keepdims=True)
    seen *= np.minimum(1, np.median(size) / size)  # so that one burst makes no rhythm
    expected = exposure * seen.sum(axis=1, keepdims=True) / exposure.sum(axis=1, keepdims=True)

    def misfit(observed: Doubles, wanted: Doubles) -> float:
        return float(((observed - wanted)[wanted > 0] ** 2 / wanted[wanted > 0]).sum())

    # An analysis of variance: do the phases differ by more than one phase does from turn to turn?
    between = misfit(seen.sum(axis=0), expected.sum(axis=0))
    free_between = int(exposure.any(axis=0).sum()) - 1
    within = misfit(seen, expected) - between
    free_within = int(np.count_nonzero(exposure)) - len(exposure) - free_between
    if min(free_between, free_within) < 1:
        return np.ones(phases)
    ratio = between / free_between / max(within / free_within, 1e-9)
    if fdtrc(free_between, free_within, ratio) > _SIGNIFICANCE:
        return np.ones(phases)
    factors: Doubles = (seen.sum(axis=0) + _PRIOR_ROWS) / (expected.sum(axis=0) + _PRIOR_ROWS)
    return factors
