"""Times that are bare numbers, with no --time-format. Where it is not plain what they are, the user is asked."""

import re

import numpy as np
import polars as pl

from stoke_common.arrays import Ints
from stoke_common.console import NeedsFlags, log
from stoke_read import time_formats
from stoke_read.sample import plain
from stoke_read.table import Table, where

YEAR = 365 * 86_400
_COUNTS_STEPS = re.compile(r"(time)?(step|tick|frame|round|turn|epoch|iteration)s?|timeid")
_NAMES_A_DATE = re.compile(r"date|when")
_LESS_THAN_A_YEAR = re.compile(r"(day|week|month|hour|minute|second)s?")
_FORMS_BY_DIGITS = {
    6: ("%y%m%d", "%d%m%y", "%m%d%y", "%G%V"),
    7: ("%Y%j",),
    8: ("%d%m%Y", "%m%d%Y"),
}


def _ask(tables: list[Table], value: str, doubt: str, forms: list[str]) -> NeedsFlags:
    error = NeedsFlags(
        f"{where(tables, value, 'time', 'end')}: {value} may be {doubt}, or a plain number. "
        f"Add {time_formats.as_flags(forms)} for the first, or --time-format number.",
        time_format=forms[0],
    )
    return error.left_open(time_format="PATTERN") if len(forms) > 1 else error


def _header(tables: list[Table]) -> str:
    headers = [table.headers["time"] for table in tables if table.headers.get("time")]
    return plain(headers[0]) if headers else ""


def check_are_months(tables: list[Table], given: pl.Series) -> None:
    """Ask about times such as 202103 if the header speaks of weeks, since that may be the third week."""
    if "week" in _header(tables) or "wk" in _header(tables):
        raise _ask(tables, given[0], "a year and a week", ["%G%V"])


def check_are_steps(tables: list[Table], given: pl.Series, numbers: pl.Series) -> None:
    """Refuse whole numbers that could all be dates, unless their header says that they count steps."""
    header = _header(tables)
    if _COUNTS_STEPS.fullmatch(header) or numbers.null_count():
        return
    values = numbers.to_numpy()
    is_named_date = _NAMES_A_DATE.search(header)
    digits = len(str(values.max()))
    if values.min() > 25_000 and values.max() < 60_000:
        if is_named_date:
            raise _ask(tables, given[0], "a spreadsheet's date", ["excel"])
        log.warning("The times are read as plain numbers. If they are a spreadsheet's dates, add --time-format excel.")
    # A first 0 is lost where a date has been a number, as 10321 for 01/03/21.
    elif values.min() >= 10 ** (digits - 2) and (is_named_date or values.min() >= 10 ** (digits - 1)):
        forms = list(_FORMS_BY_DIGITS.get(digits, ()))
        if is_named_date:
            forms += _FORMS_BY_DIGITS.get(digits + 1, ())
        if fitting := [form for form in time_formats.fitting(given, forms) if _gives_likely_years(given, form)]:
            raise _ask(tables, given[0], "a date", fitting)


def may_be_hours(tables: list[Table], numbers: pl.Series) -> bool:
    are_whole_days = bool((numbers % 24 == 0).all()) and numbers.max() != 0
    return are_whole_days and not _COUNTS_STEPS.fullmatch(_header(tables))


def check_are_hours(tables: list[Table], given: pl.Series, values: Ints) -> None:
    """Ask whether multiples of 24 are hours, unless that is plain.

    Benchmarks count their days in hours, and have facts on most days.
    """
    gaps = np.sort(np.diff(np.unique(values)))
    if not len(gaps):
        return
    usual_gap = gaps[(len(gaps) - 1) // 2]
    if usual_gap != 24 and "hour" not in _header(tables):
        raise NeedsFlags(
            f"{where(tables, given[0], 'time', 'end')}: the times are all multiples of 24, up to {values.max()}. "
            "For a step of one day, add --granularity day if they are hours, or --granularity 86400 if they are "
            "seconds. --granularity 1 takes them as they are.",
            granularity="day",
        )


def _gives_likely_years(given: pl.Series, form: str) -> bool:
    years = 1970 + time_formats.read_form(given.head(5000), form)["seconds"] // YEAR
    return bool(years.is_between(1800, 2100).all())


def are_years(tables: list[Table], given: pl.Series, numbers: pl.Series) -> bool:
    header = _header(tables)
    is_year = numbers.is_between(1000, 2999)
    if _COUNTS_STEPS.fullmatch(header) or _LESS_THAN_A_YEAR.fullmatch(header):
        return False
    if not is_year.all():
        others = numbers.filter(~is_year)
        years = numbers.filter(is_year)
        if len(others) == 1 and others[0] in (0, -1) and len(years) > 2 and years.is_between(1500, 2100).all():
            value = given.filter(~is_year)[0]
            raise NeedsFlags(
                f"{where(tables, value, 'time', 'end')}: {value} may be an unknown year, or a plain number. "
                f"Add --missing time={value} for the first, or --time-format number.",
                missing=f"time={value}",
            )
        return False
    values = numbers.drop_nulls().to_numpy()
    if "year" not in header and (values.min() == 1000 or np.median(values) > 2100):
        raise _ask(tables, given[0], "a year", ["%Y"])
    return True


def check_are_unix(tables: list[Table], given: pl.Series, numbers: pl.Series) -> None:
    """Refuse numbers that are Unix times in two units, or that may count from a start of their own."""
    if numbers.null_count():
        return
    values = numbers.to_numpy()
    unit = time_formats.unix_unit(numbers)
    for other, scale in time_formats.UNIX.items():
        is_recent = (values // scale > 5 * 10**8) & (values // scale < 4 * 10**9)  # from 1985 to 2096
        if other != unit and is_recent.any():
            value = given[int(is_recent.argmax())]
            raise NeedsFlags(
                f"{where(tables, value, 'time', 'end')}: {value} looks like a Unix time in another unit than the "
                f"others. If it is, add both:  --time-format {unit} --time-format {other}",
                time_format=[unit, other],
            )
    seconds = values // time_formats.UNIX[unit]
    first = int(seconds.argmin())
    if 0 <= seconds[first] < 10**6 and first not in outliers(seconds, 2 * YEAR):
        raise NeedsFlags(
            f"{where(tables, given[first], 'time', 'end')}: the times start at {given[first]}, so they may be Unix "
            "times from January 1970, or count from a start of their own. Add --time-format unix or --time-format "
            "number; with the second, --granularity 86400 makes days of seconds.",
            time_format="unix",
        )


def outliers(values: Ints, least: int) -> Ints:
    """Return the places of the few values that lie far from the rest: by twice their spread, and by `least`."""
    ordered = np.unique(values).astype(np.float64)
    if len(ordered) < 4:
        return np.empty(0, np.int64)
    few = max(1, len(ordered) // 100)
    low = ordered[few]
    high = ordered[-1 - few]
    reach = max(least, 2 * (high - low))
    return np.flatnonzero((values < low - reach) | (values > high + reach))
