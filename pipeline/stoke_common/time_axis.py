"""What a step of `time` means."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints

# Each calendar unit as a NumPy unit and a multiple of it. NumPy's own weeks start on Thursdays.
CALENDAR_UNITS = {
    "second": ("s", 1),
    "minute": ("m", 1),
    "hour": ("h", 1),
    "day": ("D", 1),
    "week": ("D", 7),
    "month": ("M", 1),
    "year": ("Y", 1),
}
_STEPS_IN_A_WEEK = {"second": 604_800, "minute": 10_080, "hour": 168, "day": 7, "week": 1, "month": 0, "year": 0}


@dataclass(frozen=True)
class TimeAxis:
    """Step `t` is `origin` plus `t` units.

    `origin` is an ISO date or date-time where the input has dates. Where it has plain numbers, `origin` is the
    smallest, and each step adds `stride` to it.
    """

    origin: str | int
    unit: str
    steps: int
    stride: int = 1

    @property
    def unit_in_words(self) -> str:
        return f"{self.unit} ({self.stride} in the input's numbers)" if self.stride > 1 else self.unit

    @property
    def week(self) -> int | None:
        """The steps in a week: 0 if a step is longer, and None for plain numbers of an unknown unit."""
        return _STEPS_IN_A_WEEK.get(self.unit)

    def label(self, step: int) -> str:
        """How `step` is written: as a date, or as a number of the input's own."""
        if isinstance(self.origin, int):
            return str(self.origin + int(step) * self.stride)
        return str(self.start_of(int(step)))

    def start_of(self, steps: Ints | int) -> NDArray[np.datetime64]:
        """When each of these steps begins, on an axis of dates."""
        code, multiple = CALENDAR_UNITS[self.unit]
        return np.asarray(np.array(self.origin, f"datetime64[{code}]") + steps * multiple)

    def last_label(self, step: int) -> str:
        """As `label`, for a step that ends a span. A week is then written as its Sunday."""
        return str(np.datetime64(self.label(step)) + 6) if self.unit == "week" else self.label(step)
