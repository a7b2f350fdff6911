"""The grid that the times so far lie on. Ages count in its steps, so that multiplying every time changes no feature."""

import math
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Ints, changes
from stoke_common.facts import Facts
from stoke_prep.indexing.queries import QueryColumns


class Grid(NamedTuple):
    """Up to step `last`, every fact is a whole number of strides after step `origin`."""

    origin: int
    stride: int
    last: int

    def week(self, steps: int | None) -> int:
        """Return the fewest strides that make whole weeks of so many steps.

        Of an unknown unit, a stride is taken as a day.
        """
        return 7 if steps is None else steps // math.gcd(steps, self.stride)

    def facts(self, facts: Facts) -> Facts:
        facts = facts[facts.time <= self.last]
        return Facts(facts.subject, facts.relation, facts.object, (facts.time - self.origin) // self.stride)

    def queries(self, queries: QueryColumns) -> QueryColumns:
        """Return the queries on this grid.

        A query between two points of the grid is at the later one, and its cut at the earlier.
        """
        return queries._replace(
            time=-((self.origin - queries.time) // self.stride),
            cut=(queries.cut - self.origin) // self.stride,
            left_out_time=(queries.left_out_time - self.origin) // self.stride,
        )


def grids_of(time: Ints) -> list[Grid]:
    """Return the grids of some times.

    Each in turn holds for the cuts up to its `last`, and the final one for all later cuts too.

    The stride is the greatest common divisor of the gaps so far. In most data it is 1 after a few steps.
    """
    steps = np.unique(time).astype(np.int64)
    strides = np.maximum(np.gcd.accumulate(steps - steps[0]), 1)
    starts = np.flatnonzero(changes([strides]))
    lasts = [*(steps[starts[1:]] - 1), steps[-1]]
    return [
        Grid(int(steps[0] % stride), int(stride), int(last))
        for stride, last in zip(strides[starts], lasts, strict=True)
    ]
