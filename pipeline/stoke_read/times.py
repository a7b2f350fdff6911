"""A column of times as numbers: seconds for dates, and plain numbers as they are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from stoke_common.arrays import Bools, Ints
from stoke_common.console import NeedsFlags, StokeError, log
from stoke_read import bare_numbers, dates, time_formats, zones
from stoke_read.table import Table, distinct, where
from stoke_read.time_formats import are_most

# A bound of an interval with a # in its year, or with Wikidata's address for an unknown value.
MARKED_UNKNOWN = r'^["+]*-?[0-9]*#[0-9#]*(-|"?$)|^["<]?https?://www\.wikidata\.org/\.well-known/genid/'
# A bound that is no time: one of those, an empty or null one, or one in 9999, which means "not yet".
NO_TIME = "|".join(
    (
        MARKED_UNKNOWN,
        r"^(|NULL|null|Null|None|NaT|NaN|nan|<NA>|NA|\\N)$",
        r"^\+?9999([^0-9]|$)|^[^:]*[^0-9:.]9999([^0-9]|$)|^[0-9]{1,2}\.[0-9]{1,2}\.9999|:[0-9]{2} .*\b9999$",
        r"^(9999[01][0-9][0-3][0-9](T?[0-9]{4,6}Z?)?|(3112|1231|0?101)9999|2958465)(\.[0-9]*)?$",  # the last is Excel's
        r"^(2533[7-9][0-9]|25340[0-2])[0-9]{6}([0-9]{3}){0,3}(\.[0-9]*)?$",  # as a Unix time
    )
)
_HAS_YEAR = r"^(-?[0-9]{1,4})-[0-9#]+-[0-9#]+$"
_ISO_WEEKS = {r"^[0-9]{4}-W[0-9]{2}$": "%G-W%V", r"^[0-9]{4}W[0-9]{2}$": "%GW%V"}
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?"
_MONTH = r"(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DAY_OF_A_YEAR = rf"([A-Z][a-z]+,? )?({_MONTH} +\d\d?|\d\d?[ -]{_MONTH}|\d\d?[/-]\d\d?|\d\d?\.\d\d?\.)"
_WITHOUT_A_YEAR = re.compile(rf"{_DAY_OF_A_YEAR}(,? {_CLOCK})?|{_CLOCK}")
_NO_YEAR = (
    "has no year, and none is guessed: a log may run past New Year. Write the year into each time, or give a column "
    "with the whole date."
)
_UNIX_TIME = "a Unix time in the unit of the others"
UNITS = ("day", "month", "year")  # by `dates.PRECISIONS`


class BadTimes(NeedsFlags):
    """Some times cannot be read, though the others may be. `causes` has each, and the message names the first."""

    def __init__(self, tables: list[Table], causes: dict[str, str], **flags: object) -> None:
        value, cause = next(iter(causes.items()))
        super().__init__(f"{where(tables, value, 'time', 'end')}: {cause}", **flags)
        self.causes = causes


@dataclass(frozen=True)
class Times:
    """The distinct times of some tables, less the unknown ends of intervals. `unit` is the one they suggest."""

    text: pl.Series
    values: Ints  # if `calendar`, seconds since 1970 on the clock of their zone; else the numbers as written
    calendar: bool
    unit: str
    stride: int = 1
    precision: Ints | None = None  # of each date, where they may differ
    offsets: pl.Series | None = None  # from UTC, as each date was written; null where it has no zone


def read_times(
    tables: list[Table], forms: Sequence[str], zone: str, latest_year: int | None, *, years: bool = False
) -> Times:
    """Read the distinct times of some tables.

    `forms` are those of --time-format. Without any, the form is taken that most times have.

    With `years`, a small whole number is known to be a year.
    """

    def read(given: pl.Series) -> Times:
        reader = _Reader(tables, given, zone)
        if "number" in forms:
            return reader.steps(time_formats.numbers_rounded_down(reader.text))
        return reader.in_forms(forms, latest_year) if forms else reader.in_their_own_form(years)

    given = distinct(tables, "time", "end")
    if "end" not in tables[0].frame:
        return read(given)
    given = given.filter(~dates.unwrapped(given).str.contains(NO_TIME))
    if given.is_empty():
        raise StokeError(f"{tables[0].source}: no interval has a known start or end. Check --columns.")
    times = read(given)
    if "number" in forms:
        return times
    is_open = _are_open_ends(times, distinct(tables, "time"))
    if not is_open.any():
        return times
    value = given.filter(is_open)[0]
    log.warning('%s: the end %s is read as "still holds".', where(tables, value, "end"), value)
    return read(given.filter(~is_open))


def _are_open_ends(times: Times, starts: pl.Series) -> Bools:
    """Mark the ends that mean "not yet".

    Those are in a far year such as 2100 or 2999, at which nothing starts, and near which nothing else ends.
    """
    years = times.values
    if times.calendar:
        years = 1970 + (years + 86_400 // 2).astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64)
    is_far: Bools = (years >= 2099) & (np.isin(years % 100, (99, 0)) | (years > 2250))
    others = years[~is_far | times.text.is_in(starts.implode()).to_numpy()]
    are_years = times.calendar or others.max(initial=0) > 1500
    return is_far & bool(are_years and others.max(initial=0) < min(2200, years[is_far].min(initial=9999) - 30))


class _Reader:
    def __init__(self, tables: list[Table], given: pl.Series, zone: str) -> None:
        self._tables = tables
        self._given = given
        self._zone = zone
        self.text = dates.unwrapped(given)

    def _first(self, among: pl.Series) -> tuple[str, str]:
        """Return the place and the text of the first of these times."""
        value = self._given.filter(among)[0]
        return where(self._tables, value, "time", "end"), value

    def _check_all_read(self, values: pl.Series, expected: str, in_forms: bool = False) -> None:
        if values.null_count():
            unread = self.text.filter(values.is_null()) if in_forms else self.text
            others_are_read = in_forms and len(unread) < len(values)
            fitting = [] if others_are_read else time_formats.fitting(unread)
            causes = {value: _why_not(value, expected, fitting) for value in self._given.filter(values.is_null())}
            error = BadTimes(self._tables, causes, **({"time_format": fitting[0]} if fitting else {}))
            raise error.left_open(time_format="PATTERN") if len(fitting) > 1 else error

    def steps(self, numbers: pl.Series, unit: str = "step", stride: int = 1) -> Times:
        self._check_all_read(numbers, "a whole number, as the other times are")
        return Times(self._given, numbers.to_numpy(), False, unit, stride)

    def _dates(self, parsed: pl.DataFrame, unit: str | None = None) -> Times:
        """Return the dates as `Times`.

        `parsed` is as from `dates.read_dates`. Without a `unit`, that of the vaguest date is taken.
        """
        seconds = zones.on_the_clock(parsed["seconds"], parsed["offset"], self._zone)
        precision = parsed["precision"]
        if unit is None:
            is_before_year_0 = seconds.lt(-1970 * bare_numbers.YEAR).any()
            unit = UNITS[dates.YEAR if is_before_year_0 else precision.to_numpy().max()]
        return Times(self._given, seconds.to_numpy(), True, unit, 1, precision.to_numpy(), parsed["offset"])

    def in_forms(self, forms: Sequence[str], latest_year: int | None = None) -> Times:
        if not any(map(time_formats.has_year, forms)):
            raise BadTimes(self._tables, dict.fromkeys(self._given, f"--time-format {forms[0]} {_NO_YEAR}"))
        parsed = time_formats.read_forms(self.text, forms)
        is_unix = all(form.startswith("unix") for form in forms)
        expected = _UNIX_TIME if is_unix else f"a time in the form {' or '.join(forms)}"
        self._check_all_read(parsed["seconds"], expected, in_forms=True)
        if parsed["is_ambiguous"].any():
            cause = "is another time under each --time-format. Give one of them."
            ambiguous = self._given.filter(parsed["is_ambiguous"])
            raise BadTimes(self._tables, {value: f"{value!r} {cause}" for value in ambiguous})
        is_short = parsed["form"].str.contains("%[yD]")
        if is_short.any():
            parsed = parsed.with_columns(seconds=self._in_their_century(parsed["seconds"], is_short, latest_year))
        return self._dates(parsed, "week" if "week" in map(time_formats.unit_of, parsed["form"].unique()) else None)

    def _in_their_century(self, seconds: pl.Series, is_short: pl.Series, latest_year: int | None) -> pl.Series:
        """Give years of two digits their century.

        Such years are not in the future. Where the others lie nearer to that than to the past, we ask.
        """
        moments = pl.from_epoch(seconds)
        next_year = date.today().year + 1
        centuries = ((latest_year or next_year) - moments.dt.year()) // 100 * is_short
        moved = moments.dt.offset_by((100 * centuries).cast(pl.String) + "y").dt.epoch("s")
        if latest_year is None and np.ptp(moved.to_numpy()) > np.ptp(seconds.to_numpy()) + bare_numbers.YEAR:
            place, value = self._first(moved != seconds)
            raise NeedsFlags(
                f"{place}: {value!r} may be in the future, or a century earlier. Add --latest-year 2069 for the first, "
                f"or --latest-year {next_year}.",
                latest_year=2069,
            )
        return moved

    def in_their_own_form(self, years: bool) -> Times:
        text = self.text
        numbers = time_formats.numbers_rounded_down(self.text)
        for pattern, form in _ISO_WEEKS.items():
            if are_most(text.str.contains(pattern)):
                return self.in_forms([form])
        if compact := next((form for form in dates.COMPACT if _is_compact(text, form)), None):
            if compact is dates.COMPACT[-1]:
                bare_numbers.check_are_months(self._tables, self._given)
            parsed = dates.read_dates(text.str.replace(*compact))
            expected = "a date in the form of the others (if these are plain numbers, give --time-format number)"
        elif are_most(numbers.abs() >= 10**8):
            bare_numbers.check_are_unix(self._tables, self._given, numbers)
            parsed = time_formats.unix_times(numbers)
            self._check_all_read(parsed["seconds"], _UNIX_TIME, in_forms=True)
            return self._dates(parsed)
        elif are_most(numbers.is_not_null()):
            return self._whole_numbers(years)
        else:
            parsed = self._spelt_dates()
            expected = "a date such as 2014-12-30"
        self._check_all_read(parsed["seconds"], expected)
        return self._dates(parsed)

    def _whole_numbers(self, years: bool) -> Times:
        whole = time_formats.whole_numbers(self.text)
        are_hours = not years and bare_numbers.may_be_hours(self._tables, whole)
        if are_hours and len(whole) > 2:
            return self.steps(whole, "day", 24)
        are_years = whole.abs().lt(10_000).all() if years else bare_numbers.are_years(self._tables, self._given, whole)
        if are_years:
            parsed = dates.read_dates(whole.cast(pl.String).fill_null(self.text))
            self._check_all_read(parsed["seconds"], "a whole number, as the other times are")
            return self._dates(parsed.with_columns(precision=dates.YEAR), "year")
        bare_numbers.check_are_steps(
            self._tables, self._given, whole.fill_null(time_formats.numbers_rounded_down(self.text))
        )
        return self.steps(whole, "day", 24) if are_hours else self.steps(whole)

    def _spelt_dates(self) -> pl.DataFrame:
        parsed = dates.read_dates(self.text)
        odd = parsed["seconds"].is_null() & self.text.str.contains(_HAS_YEAR)
        if "end" in self._tables[0].frame and odd.any() and dates.YEAR in parsed.drop_nulls("seconds")["precision"]:
            log.warning("%s: %r is no date. Its year is read, as others have no more.", *self._first(odd))
            return dates.read_dates(self.text.zip_with(~odd, self.text.str.replace(_HAS_YEAR, "$1")))
        return parsed


def _is_compact(text: pl.Series, form: tuple[str, str]) -> bool:
    fits = text.str.contains(form[0])
    return bool(fits.all()) if form is dates.COMPACT[-1] else are_most(fits)


def _why_not(value: str, expected: str, fitting: list[str]) -> str:
    """Say why a time cannot be read. `fitting` has the forms that would read it, and all like it."""
    if "#" in value:
        return (
            f"{value!r} has no year. In an interval, that is an unknown start or end; a column too narrow in a "
            "spreadsheet gives # too. Give the row a date, or leave it out with --missing."
        )
    if re.fullmatch(r"[+-]?\d+\.\d+", value) and "whole" in expected:
        return f"{value!r} is not {expected}. --time-format number rounds such times down, and unix reads seconds."
    if _WITHOUT_A_YEAR.fullmatch(value) and not fitting:
        return f"{value!r} {_NO_YEAR}"
    if not fitting:
        return (
            f"{value!r} is not {expected}. Mend it, name it in --missing, or describe the times with --time-format, "
            "once for each form that they have."
        )
    flags = time_formats.as_flags(fitting)
    return f"{value!r} is not {expected}, and day-first or month-first is never guessed. These times fit {flags}."
