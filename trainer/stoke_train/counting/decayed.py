"""Exponentially decayed counts: a fact counts half as much for every half-life of its age.

`DecayedCounts` has every group's count at one cut, and `running_counts` has one group's count at each of its facts.
"""

from functools import cached_property
from typing import Literal

import numpy as np

from stoke_common.arrays import Bools, Doubles, Ints, changes
from stoke_train.counting.history import Groups, History

# What is counted of a group: its rows, their amounts, or the steps or the periods in which it has any row.
Unit = Literal["rows", "amounts", "steps", "periods"]
_MOST_HALF_LIVES = 900  # a weight stays above 0, so that a very old fact is still ahead of none


def _decay(age: Doubles, half_life: float) -> Doubles:
    return np.exp2(-np.minimum(age / half_life, _MOST_HALF_LIVES))


class DecayedCounts:
    """A history as of a cut. Ages and half-lives count in periods of `period` steps."""

    def __init__(self, history: History, cut: int, period: int) -> None:
        self.history = history
        self.cut = cut
        self.period = period
        self.facts = history.as_of(cut)
        self._weights: dict[float, Doubles] = {}
        self._sums: dict[tuple[Groups, Unit, float], Doubles] = {}
        self._firsts: dict[Groups, Bools] = {}

    @cached_property
    def age(self) -> Doubles:
        """Return the age of each fact up to the cut."""
        age: Doubles = (self.cut - self.facts.time.astype(np.float64)) / self.period
        return age

    @cached_property
    def _steps(self) -> tuple[Ints, Ints]:
        """Return the first fact of each step that has any, and how many it has."""
        firsts = np.flatnonzero(changes([self.facts.time]))
        return firsts, np.diff(firsts, append=len(self.facts))

    @cached_property
    def _end_of_period_before(self) -> Ints:
        """Return, for each fact, the last step of the period before its own."""
        firsts, sizes = self._steps
        periods_back = (self.cut - self.facts.time[firsts].astype(np.int64)) // self.period
        return np.repeat(self.cut - (periods_back + 1) * self.period, sizes)

    def weights(self, half_life: float) -> Doubles:
        """Return the weight of each fact up to the cut."""
        if half_life not in self._weights:
            firsts, sizes = self._steps
            self._weights[half_life] = np.repeat(_decay(self.age[firsts], half_life), sizes)
        return self._weights[half_life]

    def is_first_in_period(self, groups: Groups) -> Bools:
        """Return whether each fact is the first of its group in its period. Periods are counted back from the cut."""
        if groups not in self._firsts:
            self._firsts[groups] = groups.previous_step[: len(self.facts)] <= self._end_of_period_before
        return self._firsts[groups]

    def sums(self, groups: Groups, half_life: float, unit: Unit = "steps") -> Doubles:
        """Return the decayed count of each group so far, and then a 0 for any other."""
        key = (groups, unit, half_life)
        size = int(groups.number_as_of(self.cut)) + 1
        seen = len(self.facts)
        if key not in self._sums:
            if unit == "periods":
                first = np.flatnonzero(self.is_first_in_period(groups))
                weights = _decay(np.floor(self.age[first]), half_life)
                self._sums[key] = np.bincount(groups.of_fact[first], weights, size).astype(np.float64, copy=False)
            elif unit == "steps":
                self._sums[key] = groups.sums(self.weights(half_life), size)
            else:
                values = self.history.rows if unit == "rows" else self.history.amounts
                self._sums[key] = groups.sums(self.weights(half_life) * values[:seen], size)
        return self._sums[key]


def running_counts(time: Ints, is_first: Bools, half_lives: Doubles) -> Doubles:
    """Return [facts, half-lives]: the decayed count of each fact's group, up to and with it.

    A group's facts lie together in order of time, and `is_first` marks where it starts. Half-lives are in steps.
    """
    counts = np.ones((len(time), len(half_lives)))
    starts = np.flatnonzero(is_first)
    place_in_group = np.arange(len(time)) - np.repeat(starts, np.diff(starts, append=len(time)))
    # This is a prefix sum, in which each round doubles the number of facts that a sum covers.
    reach = 1
    facts = np.flatnonzero(place_in_group)
    while len(facts):
        earlier = facts - reach
        added = np.exp2((time[earlier] - time[facts])[:, None] / half_lives)
        added *= counts.take(earlier, axis=0)
        added += counts.take(facts, axis=0)
        counts[facts] = added
        reach *= 2
        facts = facts[place_in_group[facts] >= reach]
    return counts
