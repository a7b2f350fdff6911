"""Times in which a whole log is silent far beyond its habit. Their rows are missing, and are not read as zeros.

A forecast counts in *recorded* steps, which are the real ones with the gaps taken out. Only the calendar and what is
shown to a user go by real steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Ints

_HABIT = 3  # A silence is a habit once there have been so many as long.
_BEYOND_HABIT = 3  # times as long
_FEWEST_SILENCES = 8  # to tell a habit from
_MOST_BY_CHANCE = 0.01


class Gap(NamedTuple):
    """The first and the last real step of a time without any row."""

    first: int
    last: int


def find_gaps(times: Ints, end: int, week: int | None) -> list[Gap]:
    """Return the gaps of a log with rows at these times, up to the step `end`. The last may reach that step.

    `week` is the number of steps in a week, where that is known.
    """
    steps = np.append(np.unique(times[times <= end]).astype(np.int64), end + 1)
    distances = np.diff(steps)
    if len(distances) < _FEWEST_SILENCES:
        return []
    span = int(distances.sum())
    habit = np.sort(distances)[-_HABIT]
    if week and span < _HABIT * week:
        habit = max(habit, week // 7)  # Nights and weekends have not had the time to become a habit.

    # In a sparse log, rows that come at random leave long silences too.
    share_with_rows = len(distances) / (span - distances + 2)
    by_chance = len(distances) * (1 - share_with_rows) ** (distances - 1)
    is_gap = (distances > _BEYOND_HABIT * habit) & (by_chance < _MOST_BY_CHANCE)
    return [Gap(int(steps[at]) + 1, int(steps[at + 1]) - 1) for at in np.flatnonzero(is_gap)]


class Clock:
    """Turns real steps into recorded ones, and back."""

    def __init__(self, left_out: Sequence[Gap] = ()) -> None:
        self.left_out = list(left_out)

    def recorded(self, real: Ints | int) -> Ints:
        """Return the recorded step of a real one. A step within a gap gets the number of the first step after it."""
        steps = np.asarray(real, np.int64)
        for gap in reversed(self.left_out):
            steps = steps - (steps - gap.first).clip(0, gap.last + 1 - gap.first)
        return np.asarray(steps)

    def real(self, recorded: int) -> int:
        step = int(recorded)
        for gap in self.left_out:
            if step >= gap.first:
                step += gap.last + 1 - gap.first
        return step
