"""Random draws that the kinds of invented graph share."""

import math
import random
from bisect import bisect
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from stoke_common.arrays import Floats

_Item = TypeVar("_Item")
Fact = tuple[int, int, int, int]


class Draws(random.Random):
    """Single draws, for which Python's generator is the quicker. `arrays` draws many."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)

    def scale(self, low: float, high: float) -> float:
        """Draw a number that is uniform in its logarithm."""
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def pick(self, cumulative: Sequence[float]) -> int:
        return min(bisect(cumulative, self.random() * cumulative[-1]), len(cumulative) - 1)

    def lately(self, items: Sequence[_Item], memory: float) -> _Item:
        """Return one of `items`.

        At a `memory` of 0 all are alike, and at 1 the k-th from the end weighs about 1 / k.
        """
        power = 1 - min(memory, 0.999)
        back = (1 + self.random() * ((len(items) + 1) ** power - 1)) ** (1 / power)
        return items[-min(int(back), len(items))]

    def geometric(self, mean: float) -> int:
        """Draw a geometric number, from 0."""
        return int(self.expovariate(math.log1p(1 / mean)))

    def popularity(self, size: int, tail: float) -> Floats:
        return self.arrays.permutation((np.arange(size) + self.uniform(1, 4)) ** -tail)

    def moods(self, steps: int, size: int, spread: float) -> Floats:
        """Return [steps, size]: positive weights that wander, at a quick pace and at a slow one."""
        keep = np.exp(-1 / np.array([[self.scale(1, 6)], [self.scale(15, 300)]]))
        noise = self.arrays.standard_normal((steps, 2, size), np.float32)
        for step in range(1, steps):
            noise[step] = keep * noise[step - 1] + np.sqrt(1 - keep**2) * noise[step]
        return np.exp(spread * (self.uniform(0.4, 1) * noise[:, 0] + self.uniform(0.4, 1) * noise[:, 1]))
