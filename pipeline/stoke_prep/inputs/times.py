"""Dates and numbers to whole steps of time."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stoke_common.arrays import Ints
from stoke_common.console import log
from stoke_prep.inputs import limits
from stoke_prep.inputs.table import Table, distinct, where
from stoke_prep.shards import StokeError
from stoke_prep.shards.time_axis import CALENDAR_UNITS, TimeAxis

_WHOLE = r"^[+-]?[0-9]{1,18}(\.0*)?$"
_ISO = (
    r"^(?<year>[0-9]{4})[-/](?<month>[0-9]{1,2})[-/](?<day>[0-9]{1,2})"
    r"(?:[T ](?<hour>[0-9]{1,2})(?::(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,][0-9]+)?)?)?"
    r" ?(?:Z|UTC|(?<sign>[+-])(?<hours_off>[0-9]{2}):?(?<minutes_off>[0-9]{2})?)?)?$"
)
# Dates without separators, or without a day: what they look like, how to make ISO of them, and their unit.
_COMPACT = (
    (r"^([12][0-9]{3})([01][0-9])([0-3][0-9])(?:\.0*)?$", "$1-$2-$3", "day"),
    (r"^([12][0-9]{3})([01][0-9])([0-3][0-9])T?([0-9]{2})([0-9]{2})([0-9]{2})Z?$", "$1-$2-$3 $4:$5:$6", "day"),
    (r"^([0-9]{4})-([0-9]{2})$", "$1-$2-01", "month"),
)
_SUGGESTED = [
    date + clock
    for date in (
        *(f"%{a}{mark}%{b}{mark}%{year}" for year in "yY" for mark in "/.-" for a, b in ("dm", "md")),
        *("%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y", "%Y.%m.%d"),
    )
    for clock in ("", " %H:%M", " %H:%M:%S")
]
_MONDAY = 4  # days from 1970-01-01 to the first Monday


@dataclass(frozen=True)
class Times:
    """The distinct times of some tables. `unit` is the one they suggest."""

    text: pl.Series
    values: Ints  # seconds since 1970 in UTC if `calendar`, else the numbers as written
    calendar: bool
    unit: str
    stride: int = 1


def read_times(tables: list[Table], time_format: str | None) -> Times:
    """`time_format` is a strftime pattern, "unix", "number", or None to take the form that most times have."""
    text = distinct(tables, "time")
    numbers = text.str.extract(_WHOLE, 0).str.extract(r"^[+-]?[0-9]+", 0).cast(pl.Int64)
    calendar, unit, stride, expected = True, "day", 1, "a date such as 2014-12-30"
    compact = [form for form in _COMPACT if _most(text.str.contains(form[0]))]
    if time_format == "unix" or (time_format is None and not compact and _most(numbers.is_between(10**8, 10**14))):
        parsed, expected = numbers // (1000 if _most(numbers > 10**11) else 1), "a Unix time"
        parsed = parsed.set(parsed.abs().fill_null(0) > 10**11, None)
    elif time_format not in (None, "number"):
        parsed, expected = _formatted(text, time_format), f"a time in the form {time_format}"
        if not any(code in time_format for code in ("%d", "%e", "%j", "%F", "%D", "%s", "%+", "%c", "%x", "%u", "%w")):
            unit = "month" if any(code in time_format for code in ("%m", "%b", "%B")) else "year"
    elif time_format is None and compact:
        pattern, iso, unit = compact[0]
        parsed = _iso(text.str.replace(pattern, iso))
        expected = "a date in the form of the others (if these are plain numbers, give --time-format number)"
    elif time_format == "number" or _most(numbers.is_not_null()):
        parsed, calendar, unit, expected = numbers, False, "step", "a whole number, as the other times are"
        years = time_format is None and numbers.is_between(1000, 2999).all()
        if time_format is None and (numbers % 24 == 0).all() and numbers.max() != 0 and (len(text) > 2 or not years):
            unit, stride = "day", 24
        elif years:
            parsed, calendar, unit = _iso(numbers.cast(pl.String) + "-01-01"), True, "year"
    else:
        parsed = _iso(text)
    if parsed.null_count():
        value = text.filter(parsed.is_null())[0]
        raise StokeError(f"{where(tables, value, 'time')}: {_why_not(text, value, expected)}")
    return Times(text, parsed.to_numpy(), calendar, unit, stride)


def _most(found: pl.Series) -> bool:
    return 2 * found.sum() > len(found)


def _iso(text: pl.Series) -> pl.Series:
    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64).fill_null(0)

    date = pl.concat_str("year", "month", "day", separator="-").str.to_date("%Y-%m-%d", strict=False)
    offset = (part("hours_off") * 3600 + part("minutes_off") * 60) * pl.when(pl.col("sign") == "-").then(-1).otherwise(
        1
    )
    seconds = date.cast(pl.Int64) * 86400 + part("hour") * 3600 + part("minute") * 60 + part("second") - offset
    sound = (part("hour") < 24) & (part("minute") < 60) & (part("second") <= 60) & (part("hours_off") < 24)
    return text.str.extract_groups(_ISO).struct.unnest().select(pl.when(sound).then(seconds)).to_series()


def _formatted(text: pl.Series, time_format: str) -> pl.Series:
    try:
        if "%" not in time_format:
            raise pl.exceptions.ComputeError("it has no % code")
        parsed = text.str.to_datetime(time_format, time_unit="ms", strict=False)
    except pl.exceptions.PolarsError as error:
        raise StokeError(
            f"--time-format {time_format} cannot be used: {error}. Give a pattern such as '%d/%m/%Y', unix or number."
        ) from error
    # %Y would read the year of 31/01/24 as 24 AD.
    return parsed.dt.epoch("s").set(parsed.dt.year().fill_null(0) < 100, None)


def _why_not(text: pl.Series, value: str, expected: str) -> str:
    if "#" in value:
        return (
            f"{value!r} is not a whole date. Dates with # come from data on intervals, not events; "
            "a row too narrow in a spreadsheet gives # too. Give each row one full date, or a year."
        )
    fitting = [form for form in _SUGGESTED if not _formatted(text.head(5000), form).null_count()]
    if not fitting:
        return f"{value!r} is not {expected}. Mend it, or describe the times with --time-format."
    flags = " or ".join(f"--time-format '{form}'" for form in fitting)
    return f"{value!r} is not {expected}, and day-first or month-first is never guessed. These times fit {flags}."


def choose_axis(times: Times, granularity: str | None) -> TimeAxis:
    unit, stride = times.unit, times.stride
    if granularity is not None and granularity != unit:
        if times.calendar and granularity in CALENDAR_UNITS:
            unit = granularity
        elif not times.calendar and granularity.isdecimal() and 0 < int(granularity) < 10**18:
            unit, stride = "step", int(granularity)
        elif times.calendar:
            raise StokeError(f"--granularity {granularity}: for dates, choose from {', '.join(CALENDAR_UNITS)}.")
        else:
            raise StokeError(
                f"--granularity {granularity}: the times are plain numbers, so give how many make a step, such as 7. "
                "If they are Unix seconds, add --time-format unix."
            )
    origin: str | int = int(times.values.min())
    if unit == "step" and 25_000 < times.values.min() <= times.values.max() < 60_000:
        log.warning("The times are read as plain numbers. If they are a spreadsheet's dates, save them as 2014-12-30.")
    if times.calendar:
        first = times.values.min().astype("datetime64[s]").astype(f"datetime64[{CALENDAR_UNITS[unit][0]}]")
        origin = str(first - (first.astype(np.int64) - _MONDAY) % 7 if unit == "week" else first)
    steps = int(to_steps(times, TimeAxis(origin, unit, 0, stride)).max()) + 1
    limits.check("time steps", steps, limits.TIME_STEPS, "Look for a mistyped time, or choose a coarser --granularity.")
    return TimeAxis(origin, unit, steps, stride)


def to_steps(times: Times, axis: TimeAxis) -> Ints:
    if isinstance(axis.origin, int):
        return (times.values - axis.origin) // axis.stride
    code, multiple = CALENDAR_UNITS[axis.unit]
    kind = f"datetime64[{code}]"
    steps: Ints = (times.values.astype("datetime64[s]").astype(kind) - np.array(axis.origin, kind)).astype(np.int64)
    return steps // multiple


def steps_on(axis: TimeAxis, tables: list[Table], time_format: str | None) -> tuple[pl.Series, Ints]:
    """The distinct times of `tables`, and their steps on an axis that exists already."""
    times = read_times(tables, "number" if isinstance(axis.origin, int) else time_format)
    units = list(CALENDAR_UNITS)
    too_coarse = times.unit in ("month", "year") and units.index(times.unit) > units.index(axis.unit)
    if isinstance(axis.origin, str) and (too_coarse or not times.calendar):
        place = where(tables, times.text[0], "time")
        raise StokeError(f"{place}: {times.text[0]!r} does not name a {axis.unit}. Write it like {axis.label(0)}.")
    steps = to_steps(times, axis)
    if len(far := np.flatnonzero(abs(steps) >= limits.TIME_STEPS)):
        value = times.text[int(far[0])]
        raise StokeError(f"{where(tables, value, 'time')}: {value} is over {limits.TIME_STEPS:,} steps from the data.")
    return times.text, steps
