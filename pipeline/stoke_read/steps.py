"""Times to whole steps on an axis."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stoke_common import limits
from stoke_common.arrays import Ints
from stoke_common.console import NeedsFlags, StokeError, counted, log
from stoke_common.time_axis import CALENDAR_UNITS, TimeAxis
from stoke_read import dates
from stoke_read.bare_numbers import check_are_hours, outliers
from stoke_read.options import ReadOptions
from stoke_read.table import Table, where
from stoke_read.times import UNITS, BadTimes, Times, read_times
from stoke_read.zones import AS_WRITTEN

_MONDAY = 4  # days from 1970-01-01 to the first Monday
_COARSE = {"month": dates.MONTH, "year": dates.YEAR}
_FEW = 0.2
_YEAR_0 = -1970 * 365 * 86_400
_SECONDS_IN = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def times_and_axis(tables: list[Table], options: ReadOptions) -> tuple[Times, TimeAxis]:
    granularity = options.granularity
    is_exact = granularity is None and options.keeps_exact_times
    zone = options.time_zone or _default_zone("second" if is_exact else granularity)
    times = read_times(tables, options.time_formats, zone, options.latest_year)
    if options.time_zone and (times.offsets is None or times.offsets.is_null().all()):
        log.warning("--time-zone has no effect: the times name no zone, and are taken as they are written.")
    if is_exact and times.calendar:
        granularity = exact_unit(times)
    if granularity is None and "end" in tables[0].frame:
        granularity = _unit_of_intervals(tables, times, options)
    return times, _choose_axis(tables, times, granularity)


def _unit_of_intervals(tables: list[Table], times: Times, options: ReadOptions) -> str | None:
    """Return a finer unit than that of the vaguest bound, if few are so vague. Those then stand for all their steps."""
    precision = times.precision
    if precision is None or precision.min() == precision.max() or times.values.min() < _YEAR_0:
        return None
    vaguest = times.text.filter(precision == precision.max())
    bounds = pl.concat(table.frame[column].cast(pl.String) for table in tables for column in ("time", "end"))
    count = int(bounds.is_in(vaguest.implode()).sum())
    finer = UNITS[precision[precision < precision.max()].max()]
    is_unrolled = options.intervals in ("span", "ends")  # where a finer unit would make many times the facts
    if count < _FEW * int(bounds.is_in(times.text.implode()).sum()) and not is_unrolled:
        return finer
    log.warning(
        "%s: %r names only a %s, among %s of that kind. So every step is one. --granularity %s keeps the finer dates.",
        where(tables, vaguest[0], "time", "end"),
        vaguest[0],
        times.unit,
        counted(count, "bound"),
        finer,
    )
    return None


def _default_zone(unit: str | None) -> str:
    """Return the zone in which steps count.

    A date is the one that is written. Shorter steps count in UTC, where all clocks keep their order.
    """
    return "UTC" if unit in ("second", "minute", "hour") else AS_WRITTEN


def _unit_of_dates(times: Times) -> str:
    """Return the unit that some dates suggest.

    Dates that are all the first day of a month or a year, or all the last, stand for the whole of it.
    """
    days = np.unique(times.values // _SECONDS_IN["day"]).astype("datetime64[D]")
    if len(days) <= 2:
        return "day"
    for unit, code in (("year", "Y"), ("month", "M")):
        if any((ends.astype(f"datetime64[{code}]") == ends).all() for ends in (days, days + np.timedelta64(1, "D"))):
            return unit
    return "day"


def _choose_axis(tables: list[Table], times: Times, granularity: str | None) -> TimeAxis:
    unit = times.unit
    stride = times.stride
    if granularity is None and unit == "day":
        if times.calendar:
            unit = _unit_of_dates(times)
        else:
            check_are_hours(tables, times.text, times.values)
    if granularity is not None and granularity != unit:
        if times.calendar and granularity in CALENDAR_UNITS:
            unit = granularity
        elif not times.calendar and granularity.isdecimal() and 0 < int(granularity) < 10**18:
            unit = "step"
            stride = int(granularity)
        elif times.calendar:
            raise StokeError(f"--granularity {granularity}: for dates, choose from {', '.join(CALENDAR_UNITS)}.")
        else:
            raise StokeError(
                f"--granularity {granularity}: the times are plain numbers, so give how many make a step, such as 7. "
                "If they are Unix seconds, add --time-format unix."
            )
    if granularity is None and not times.calendar:
        stride = max(stride, _stride_that_fits(times))
    origin: str | int = int(times.values.min())
    if times.calendar:
        first = times.values.min().astype("datetime64[s]").astype(f"datetime64[{CALENDAR_UNITS[unit][0]}]")
        if unit == "week":
            first -= np.timedelta64((first.astype(np.int64) - _MONDAY) % 7, "D")
        origin = str(first)
    axis = TimeAxis(origin, unit, 0, stride)
    if "end" not in tables[0].frame:
        _check_precision(tables, times, granularity)
    _warn_of_outliers(tables, times, axis)
    steps = int(to_steps(times, axis, last="end" in tables[0].frame).max()) + 1
    limits.check("time steps", steps, limits.TIME_STEPS, "Look for a mistyped time, or choose a coarser --granularity.")
    return TimeAxis(origin, unit, steps, stride)


def _stride_that_fits(times: Times) -> int:
    """Return 1, unless plain numbers span too many steps: then their common divisor, which loses nothing."""
    since_first = times.values - times.values.min()
    return int(np.gcd.reduce(since_first)) if since_first.max() >= limits.TIME_STEPS else 1


def exact_unit(times: Times) -> str:
    """Return the unit that some dates suggest or, where they have a time of day, the coarsest that spells them all."""
    unit = next(unit for unit, seconds in _SECONDS_IN.items() if not (times.values % seconds).any())
    return times.unit if unit == "day" else unit


def lost_order(times: Times, axis: TimeAxis) -> str | None:
    """Return what to tell someone who forecasts, if times that differ share a step."""
    if len(np.unique(to_steps(times, axis))) == len(np.unique(times.values)):
        return None
    span = int(np.ptp(times.values))
    if not times.calendar:
        finest = str(max(_stride_that_fits(times), span // limits.TIME_STEPS + 1))
    else:
        finest = exact_unit(times)
        while span // _SECONDS_IN.get(finest, span) >= limits.TIME_STEPS:
            finest = "minute" if finest == "second" else "hour"
    if finest in (axis.unit, str(axis.stride)):
        return None  # no flag would keep more
    return (
        f"The times are finer than the unit ({axis.unit_in_words}), so the order of events within a step is lost, and "
        f"a forecast sees nothing of its own step. --granularity {finest} keeps the order."
    )


def _check_precision(tables: list[Table], times: Times, granularity: str | None) -> None:
    """Ask if only some of the dates are vague.

    A few vague dates neither coarsen all others unasked, nor pass for the first day of their month or year.
    """
    precision = times.precision
    if precision is not None and precision.max() > max(precision.min(), _COARSE.get(granularity or "", 0)):
        value = times.text[int(precision.argmax())]
        unit = "year" if precision.max() == dates.YEAR else "month"
        raise NeedsFlags(
            f"{where(tables, value, 'time')}: {value!r} names only a {unit}, and other times are finer. Mend it, name "
            f"it in --missing, or add --granularity {unit}.",
            granularity=unit,
        )


def _warn_of_outliers(tables: list[Table], times: Times, axis: TimeAxis) -> None:
    steps = to_steps(times, axis)
    far = outliers(steps, 100 if times.calendar else 1000)
    if times.calendar:
        far = np.intersect1d(far, outliers(times.values, 2 * 365 * 86400))
    if len(far):
        value = times.text[int(far[0])]
        others = f", like {len(far) - 1} more," if len(far) > 1 else ""
        log.warning(
            "%s: the time %s%s lies far from the others, so the data has %s steps. Is it mistyped?",
            where(tables, value, "time", "end"),
            value,
            others,
            f"{int(steps.max()) + 1:,}",
        )


def to_steps(times: Times, axis: TimeAxis, last: bool = False) -> Ints:
    """Return each time's step. For a date that names only a month or a year, that is its first step, or its `last`."""
    if isinstance(axis.origin, int):
        return (times.values - axis.origin) // axis.stride
    moments = _last_seconds(times) if last else times.values.astype("datetime64[s]")
    code, multiple = CALENDAR_UNITS[axis.unit]
    kind = f"datetime64[{code}]"
    steps: Ints = (moments.astype(kind) - np.array(axis.origin, kind)).astype(np.int64)
    return steps // multiple


def _last_seconds(times: Times) -> NDArray[np.datetime64]:
    """Return each date's moment. One that names only a month or a year gets the last second of that."""
    moments = times.values.astype("datetime64[s]")
    for unit, precision in _COARSE.items():
        is_vague = times.unit == unit if times.precision is None else times.precision == precision
        periods = moments.astype(f"datetime64[{CALENDAR_UNITS[unit][0]}]")
        following = (periods.astype(np.int64) + 1).astype(periods.dtype)
        ends = following.astype(moments.dtype) - np.timedelta64(1, "s")
        moments = np.where(is_vague, ends, moments)
    return moments


def times_on(axis: TimeAxis, tables: list[Table], forms: Sequence[str], zone: str | None) -> Times:
    """Return the times of `tables`, which must fit an axis that exists already."""
    latest_year = None
    if isinstance(axis.origin, int):
        forms = ["number"]
    else:  # a year of two digits is the one nearest to the data
        latest_year = 1970 + int(axis.start_of(axis.steps // 2).astype("datetime64[Y]").astype(np.int64)) + 50
    times = read_times(tables, forms, zone or _default_zone(axis.unit), latest_year, years=axis.unit == "year")
    if isinstance(axis.origin, str) and len(vague := _too_vague(times, axis, "end" in tables[0].frame)):
        cause = f"does not name a {axis.unit}. Write it like {axis.label(0)}."
        raise BadTimes(tables, {value: f"{value!r} {cause}" for value in vague})
    far = times.text.filter(abs(to_steps(times, axis)) >= limits.TIME_STEPS)
    if len(far):
        raise BadTimes(tables, {value: f"{value} is over {limits.TIME_STEPS:,} steps from the data." for value in far})
    return times


def _too_vague(times: Times, axis: TimeAxis, are_intervals: bool) -> pl.Series:
    """Return the times that name no single step of an axis of dates. An interval may end in a whole month or year."""
    if not times.calendar:
        return times.text
    if are_intervals or times.precision is None:
        return times.text.clear()
    return times.text.filter(times.precision > _COARSE.get(axis.unit, dates.DAY))
