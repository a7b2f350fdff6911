"""How a log ends. A forecast starts there, so it is spoilt by what a build would not mind."""

import re
from dataclasses import dataclass, replace

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.time_axis import TimeAxis
from stoke_read.steps import to_steps
from stoke_read.table import Table, where
from stoke_read.times import Times

_LATEST = 5000  # how many distinct times are looked at
_DAY = 86_400
# A last step is partly recorded if, in the steps before, more than this share of the times came later.
_PARTLY = {"day": 0.5, "week": 0.1, "month": 0.1, "year": 0.1}
_MOST_STRAYS = 3
_FEWEST_GAPS = 6


@dataclass(frozen=True)
class Ending:
    """Each text is a warning, or None."""

    has_dates_alone: bool = False  # and no time of day
    last_step_is_left_out: bool = False
    partly_recorded: str | None = None
    stray_time: str | None = None


def ending_of(tables: list[Table], times: Times, axis: TimeAxis) -> Ending:
    if "end" in tables[0].frame:
        return Ending()
    latest = np.argpartition(times.values, -min(_LATEST, len(times.values)))[-_LATEST:]
    latest = latest[np.argsort(times.values[latest])]
    recent = Times(times.text.gather(latest), times.values[latest], times.calendar, times.unit)
    steps = to_steps(recent, axis)
    is_partial = _is_partly_recorded(recent.values, steps, axis)
    return Ending(
        has_dates_alone=times.calendar and not (recent.values % _DAY).any(),
        last_step_is_left_out=is_partial and axis.unit != "day",
        partly_recorded=_partly_recorded(recent.text[-1], int(steps[-1]), axis) if is_partial else None,
        stray_time=_stray_time(tables, recent, steps, axis),
    )


def _is_partly_recorded(seconds: Ints, steps: Ints, axis: TimeAxis) -> bool:
    """Return whether the last step is only partly recorded.

    A log of working days that ends on a Friday has a whole last week.
    """
    before = steps < steps[-1]
    if isinstance(axis.origin, int) or axis.unit not in _PARTLY or not before.any():
        return False
    moments = seconds.astype("datetime64[s]")
    start, end = (axis.start_of(step).astype(moments.dtype) for step in (steps, steps + 1))
    since_start = moments - start
    until_end = end - moments
    is_later = (since_start > since_start[-1]) & (until_end < until_end[-1])  # both, since months differ in length
    return bool(is_later[before].mean() > _PARTLY[axis.unit])


def _partly_recorded(last_time: str, step: int, axis: TimeAxis) -> str:
    start = f"The last {axis.unit} is only partly recorded: the data ends at {last_time}."
    if axis.unit == "day":
        return f"{start} That lowers the forecast. --as-of {axis.last_label(step - 1)} leaves that day out."
    return f"{start} It is left out. If it is whole, add --as-of {axis.last_label(step)}."


def _stray_time(tables: list[Table], recent: Times, steps: Ints, axis: TimeAxis) -> str | None:
    """Return a warning of the last few steps, if they come after a far longer silence than the log has known."""
    distinct, first_time = np.unique(steps, return_index=True)
    gaps = np.diff(distinct)
    for strays in range(1, min(_MOST_STRAYS, len(gaps) - _FEWEST_GAPS) + 1):
        if gaps[-strays] > max(6, 4 * np.quantile(gaps[:-strays], 0.99)):
            value = recent.text[int(first_time[-strays])]
            before = axis.last_label(distinct[-strays - 1])
            return (
                f"{where(tables, value, 'time')}: the time {value} comes {gaps[-strays]:,} {axis.unit}s after the one "
                f"before it, and the forecast starts later still. If it is mistyped, mend it, or add --as-of {before}."
            )
    return None


def last_step_by(time: Times, axis: TimeAxis, ending: Ending) -> int:
    """Return the last step that has ended by this one time. A date alone, in it or in the data, means the whole day."""
    text = time.text[0]
    value = int(time.values[0])
    step = int(to_steps(time, axis)[0])
    if isinstance(axis.origin, int):
        return step if axis.unit == "day" else (value + 1 - axis.origin) // axis.stride - 1
    if text == axis.last_label(step) or time.unit == axis.unit != "day":
        return step
    is_whole_day = ending.has_dates_alone or (value % _DAY == 0 and not re.search(r":|T\d|\d{9}", text))
    just_after = replace(time, values=(time.values // _DAY + 1) * _DAY if is_whole_day else time.values + 1)
    return int(to_steps(just_after, axis)[0]) - 1
