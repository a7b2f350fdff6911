"""A history's facts as of a cut, each weighted by its age."""

from functools import cached_property

import numpy as np

from stoke_common.arrays import Bools, Doubles
from stoke_train.counting.history import Groups, History


class Fading:
    """Ages and half-lives count in periods of `period` steps. Each array has a value for every fact up to the cut."""

    def __init__(self, history: History, cut: int, period: int) -> None:
        self.history, self.cut, self.period, self.facts = history, cut, period, history.as_of(cut)
        self._weights: dict[float, Doubles] = {}

    @cached_property
    def age(self) -> Doubles:
        age: Doubles = (self.cut - self.facts.time.astype(np.float64)) / self.period
        return age

    def weights(self, half_life: float) -> Doubles:
        """The floor keeps a weight above 0, so that a very old fact is still ahead of none."""
        if half_life not in self._weights:
            self._weights[half_life] = np.exp2(-np.minimum(self.age / half_life, 900))
        return self._weights[half_life]

    def is_first_in_period(self, groups: Groups) -> Bools:
        """Of its group's facts. Periods are counted back from the cut."""
        period_of_previous = (self.cut - groups.previous_step[: len(self.facts)].astype(np.int64)) // self.period
        is_first: Bools = period_of_previous > self.age
        return is_first
