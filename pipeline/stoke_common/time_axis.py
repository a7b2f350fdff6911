"""What a step of `time` means."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoke_common import limits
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
        """Return the steps in a week: 0 if a step is longer, and None for plain numbers of an unknown unit."""
        return _STEPS_IN_A_WEEK.get(self.unit)

    def label(self, step: int) -> str:
        """Return how `step` is written: as a date, or as a number of the input's own."""
        if isinstance(self.origin, int):
            return str(self.origin + int(step) * self.stride)
        return str(self.start_of(int(step)))

    def start_of(self, steps: Ints | int) -> NDArray[np.datetime64]:
        """Return when each of these steps begins, on an axis of dates."""
        code, multiple = CALENDAR_UNITS[self.unit]
        since_origin = np.asarray(steps, np.int64) * multiple
        return np.asarray(np.array(self.origin, f"datetime64[{code}]") + since_origin.astype(f"timedelta64[{code}]"))

    def moments(self, steps: Ints) -> Ints:
        """Return when each step begins, whatever the origin: in seconds since 1970, or in the input's own numbers."""
        if isinstance(self.origin, int):
            return self.origin + steps.astype(np.int64) * self.stride
        return self.start_of(steps).astype("datetime64[s]").astype(np.int64)

    @property
    def grid(self) -> str:
        """Return a name for where its steps begin and end.

        Facts on two axes compare only if those have the same grid.
        """
        if isinstance(self.origin, int):
            return f"{self.stride} numbers from {self.origin % self.stride}"
        return self.unit

    def step_labelled(self, text: str) -> int | None:
        """Return the step whose `label` is exactly this text, if there is one."""
        if not re.fullmatch(r"-?[0-9]{1,18}(-[0-9]{2}(-[0-9]{2}(T[0-9]{2}(:[0-9]{2}){0,2})?)?)?", text):
            return None
        try:
            if isinstance(self.origin, int):
                step = (int(text) - self.origin) // self.stride
            else:
                code, multiple = CALENDAR_UNITS[self.unit]
                since_origin = np.array(text, f"datetime64[{code}]") - self.start_of(0)
                step = int(since_origin.astype(np.int64)) // multiple
        except (ValueError, OverflowError):
            return None
        return step if abs(step) < limits.TIME_STEPS and self.label(step) == text else None

    def last_label(self, step: int) -> str:
        """Do as `label`, for a step that ends a span. A week is then written as its Sunday."""
        if self.unit == "week":
            return str(np.datetime64(self.label(step)) + np.timedelta64(6, "D"))
        return self.label(step)
