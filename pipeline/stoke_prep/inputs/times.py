"""A column of times as numbers: seconds for dates, and plain numbers as they are."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from stoke_common.arrays import Ints
from stoke_common.console import log
from stoke_prep.inputs import dates
from stoke_prep.inputs.table import Table, distinct, where
from stoke_prep.shards import StokeError

_WHOLE = r"^([+-]?[0-9]{1,19})(?:\.0*)?$"
_NUMBER = r"^[+-]?[0-9]+(?:\.[0-9]*)?(?:[eE]\+?[0-9]{1,2})?$"
# An end of an interval that is not known: empty, with a # in its year, or the year that databases give for "not yet".
_UNKNOWN = r"^$|^-?[0-9]*#[0-9#]*(-|$)|^9999(-|$)"
_HAS_YEAR = r"^(-?[0-9]{1,4})-[0-9#]+-[0-9#]+$"
_UNIX = {"unix-s": 1, "unix-ms": 10**3, "unix-us": 10**6, "unix-ns": 10**9}
_UNITS = ("day", "month", "year")  # by `dates.PRECISIONS`
_YEAR = 365 * 86400
_SUGGESTED = [
    date + clock
    for date in (
        *(f"%{a}{mark}%{b}{mark}%{year}" for year in "yY" for mark in "/.-" for a, b in ("dm", "md")),
        *("%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y", "%Y.%m.%d"),
    )
    for clock in ("", " %H:%M", " %H:%M:%S")
]


@dataclass(frozen=True)
class Times:
    """The distinct times of some tables, less the unknown ends of intervals. `unit` is the one they suggest."""

    text: pl.Series
    values: Ints  # seconds since 1970 in UTC if `calendar`, else the numbers as written
    calendar: bool
    unit: str
    stride: int = 1
    precision: Ints | None = None  # of each date, where they differ


def read_times(tables: list[Table], time_format: str | None, *, years: bool = False) -> Times:
    """`time_format` is a strftime pattern, "unix", "number", or None to take the form that most times have.

    With `years`, a small whole number is known to be a year.
    """
    given = distinct(tables, "time", "end")
    if "end" in tables[0].frame:
        given = given.filter(~dates.unwrapped(given).str.contains(_UNKNOWN))
        if given.is_empty():
            raise StokeError(f"{tables[0].source}: no interval has a known start or end. Check --columns.")
    text, precision = dates.unwrapped(given), None
    whole = text.str.extract(_WHOLE).cast(pl.Int64, strict=False)
    numbers = whole.fill_null(text.str.extract(_NUMBER, 0).cast(pl.Float64).floor().cast(pl.Int64, strict=False))
    calendar, unit, stride, expected = True, "day", 1, "a date such as 2014-12-30"
    compact = [] if time_format else [form for form in dates.COMPACT if _is_compact(text, form)]
    if time_format in ("unix", *_UNIX) or (not time_format and not compact and _most(numbers.abs() >= 10**8)):
        parsed, expected = _unix(numbers, time_format), "a Unix time in the unit of the others"
        if not time_format and not parsed.null_count():
            _check_is_unix(tables, given, parsed.to_numpy())
    elif time_format and time_format != "number":
        parsed, expected = _formatted(text, time_format), f"a time in the form {time_format}"
        codes = set(re.findall(r"%[-_0]?(.)", time_format))
        unit = "day" if codes & set("dejFDs+cxuwv") else "month" if codes & set("mbBh") else "year"
    elif time_format or (_most(numbers.is_not_null()) and not compact):
        parsed, calendar, unit = numbers if time_format else whole, False, "step"
        expected = "a whole number, as the other times are"
        like_years = not time_format and (whole.abs().lt(10_000) if years else whole.is_between(1000, 2999)).all()
        hours = not (time_format or years) and (whole % 24 == 0).all() and whole.max() != 0
        if hours and (len(text) > 2 or not like_years):
            unit, stride = "day", 24
        elif like_years:
            parsed, calendar, unit = dates.read_dates(whole.cast(pl.String).fill_null(text))["seconds"], True, "year"
    else:
        if compact:
            expected = "a date in the form of the others (if these are plain numbers, give --time-format number)"
        parsed, found = dates.read_dates(text.str.replace(*compact[0]) if compact else text)
        odd = parsed.is_null() & text.str.contains(_HAS_YEAR)
        if "end" in tables[0].frame and odd.any() and dates.YEAR in found.filter(parsed.is_not_null()):
            value = given.filter(odd)[0]
            place = where(tables, value, "time", "end")
            log.warning("%s: %r is no date. Its year is read, as others have no more.", place, value)
            parsed, found = dates.read_dates(text.zip_with(~odd, text.str.replace(_HAS_YEAR, "$1")))
        precision = found.to_numpy()
        unit = _UNITS[dates.YEAR if parsed.lt(-1970 * _YEAR).any() else precision.max()]
    if parsed.null_count():
        value = given.filter(parsed.is_null())[0]
        raise StokeError(f"{where(tables, value, 'time', 'end')}: {_why_not(text, value, expected)}")
    return Times(given, parsed.to_numpy(), calendar, unit, stride, precision)


def _most(found: pl.Series) -> bool:
    return 2 * found.sum() > len(found)


def _is_compact(text: pl.Series, form: tuple[str, str]) -> bool:
    fits = text.str.contains(form[0])
    return bool(fits.all()) if form is dates.COMPACT[-1] else _most(fits)


def _unix(numbers: pl.Series, time_format: str | None) -> pl.Series:
    """Unless it is named, the unit is the coarsest in which most times fall before the year 5000."""
    fitting = (scale for scale in _UNIX.values() if not _most(numbers.abs() // scale > 10**11))
    seconds = numbers // (_UNIX.get(time_format or "") or next(fitting))
    return seconds.set(seconds.abs().fill_null(0) > 10**11, None)


def _check_is_unix(tables: list[Table], text: pl.Series, seconds: Ints) -> None:
    first = int(seconds.argmin())
    if 0 <= seconds[first] < 10**6 and first not in outliers(seconds, 2 * _YEAR):
        raise StokeError(
            f"{where(tables, text[first], 'time', 'end')}: the times start at {text[first]}, so they may be Unix times "
            "from January 1970, or count from a start of their own. Add --time-format unix or --time-format number; "
            "with the second, --granularity 86400 makes days of seconds."
        )


def outliers(values: Ints, least: int) -> Ints:
    """The places of the few values that lie far from the rest: by twice their spread, and by `least`."""
    ordered = np.unique(values).astype(np.float64)
    if len(ordered) < 4:
        return np.empty(0, np.int64)
    few = max(1, len(ordered) // 100)
    low, high = ordered[few], ordered[-1 - few]
    reach = max(least, 2 * (high - low))
    return np.flatnonzero((values < low - reach) | (values > high + reach))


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
            f"{value!r} has no year. With --intervals, that is an unknown start or end; a column too narrow in a "
            "spreadsheet gives # too. Give the row a date, or leave it out with --missing."
        )
    if re.fullmatch(r"[+-]?\d+\.\d+", value) and "whole" in expected:
        return f"{value!r} is not {expected}. --time-format number rounds such times down, and unix reads seconds."
    fitting = [form for form in _SUGGESTED if not _formatted(text.head(5000), form).null_count()]
    if not fitting:
        return f"{value!r} is not {expected}. Mend it, name it in --missing, or describe the times with --time-format."
    flags = " or ".join(f"--time-format '{form}'" for form in fitting)
    return f"{value!r} is not {expected}, and day-first or month-first is never guessed. These times fit {flags}."
