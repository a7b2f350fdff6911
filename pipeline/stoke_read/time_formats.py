"""Times in the forms that --time-format names."""

import re
from collections.abc import Sequence

import polars as pl

from stoke_common.console import StokeError
from stoke_common.shell import in_quotes
from stoke_read import dates, zones

UNIX = {"unix-s": 1, "unix-ms": 10**3, "unix-us": 10**6, "unix-ns": 10**9}
LATEST_SECOND = 10**11  # about the year 5000
_WHOLE = r"^([+-]?[0-9]{1,19})(?:\.0*)?$"
_NUMBER = r"^[+-]?[0-9]+(?:\.[0-9]*)?(?:[eE]\+?[0-9]{1,2})?$"
_DIGITS_OF = {"Y": 4, "G": 4, "j": 3}  # other codes have two
_EXCEL_DAYS_TO_1970 = 25_569
_SUGGESTED = [
    date + clock
    for date in (
        *(f"%{a}{mark}%{b}{mark}%{year}" for year in "yY" for mark in "/.-" for a, b in ("dm", "md")),
        *(f"%d{mark}%b{mark}%{year}" for year in "yY" for mark in " /-"),
        *("%b %d, %Y", "%d %B %Y", "%B %d, %Y", "%Y.%m.%d"),
    )
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", ", %H:%M:%S", ", %I:%M:%S %p")
] + ["%G-%V"]


def whole_numbers(text: pl.Series) -> pl.Series:
    return text.str.extract(_WHOLE).cast(pl.Int64, strict=False)


def _fractions(text: pl.Series) -> pl.Series:
    return text.str.extract(_NUMBER, 0).cast(pl.Float64)


def numbers_rounded_down(text: pl.Series) -> pl.Series:
    return whole_numbers(text).fill_null(_fractions(text).floor().cast(pl.Int64, strict=False))


def are_most(marks: pl.Series) -> bool:
    return 2 * marks.sum() > len(marks)


def unix_unit(numbers: pl.Series) -> str:
    """Return the coarsest unit in which most of the numbers fall before the year 5000."""
    return next(name for name, scale in UNIX.items() if not are_most(numbers.abs() // scale > LATEST_SECOND))


def unit_of(form: str) -> str:
    codes = set(re.findall(r"%[-_0]?(.)", form))
    if not codes or codes & set("dejFDs+cxuwvaA"):
        return "day"
    if codes & set("VUW"):
        return "week"
    return "month" if codes & set("mbBh") else "year"


def has_year(form: str) -> bool:
    return "%" not in form or bool(re.search(r"%[-_0]?[YyGgFDscxv+]", form))


def unix_times(numbers: pl.Series, form: str = "unix") -> pl.DataFrame:
    """Read Unix times, in the form that `dates.read_dates` returns."""
    seconds = numbers // (UNIX.get(form) or UNIX[unix_unit(numbers)])
    seconds = seconds.set(seconds.abs().fill_null(0) > LATEST_SECOND, None)
    return pl.DataFrame({"seconds": seconds}).with_columns(
        offset=pl.lit(0, pl.Int64), precision=pl.lit(dates.DAY, pl.Int64)
    )


def read_form(text: pl.Series, form: str) -> pl.DataFrame:
    """Read times by one --time-format, in the form that `dates.read_dates` returns."""
    if form == "unix" or form in UNIX:
        return unix_times(numbers_rounded_down(text), form)
    offset = pl.Series([None] * len(text), dtype=pl.Int64)
    if form == "excel":
        days = _fractions(text)
        days = days.set(~days.is_between(61, 10**6).fill_null(False), None)  # Excel counts a 29 February 1900
        seconds = ((days - _EXCEL_DAYS_TO_1970) * 86_400).round().cast(pl.Int64)
    else:
        seconds = _by_pattern(text, form)
        if re.search(r"%([:#]*z|[+sZ])|Z$| (UTC|GMT)", form):
            offset = zones.offsets_in(text) if re.search(r"%([:#]*z|\+)", form) else offset.fill_null(0)
    precision = {"month": dates.MONTH, "year": dates.YEAR}.get(unit_of(form), dates.DAY)
    return pl.DataFrame({"seconds": seconds, "offset": offset}).with_columns(precision=pl.lit(precision, pl.Int64))


def _by_pattern(text: pl.Series, form: str) -> pl.Series:
    pattern = form
    if re.fullmatch(r"(%[YGymdjV]){2,}", form):  # such a date has been a number, and may have lost a 0 or gained a .0
        digits = sum(_DIGITS_OF.get(code, 2) for code in form[1::2])
        text = text.str.strip_suffix(".0")
        text = text.zip_with(text.str.len_bytes() != digits - 1, "0" + text)
    if "%V" in form:  # ISO weeks have years of their own
        pattern = pattern.replace("%Y", "%G").replace("%y", "%g")
    if unit_of(form) == "week":
        text = text + " 1"
        pattern = f"{pattern} %u"
    try:
        if "%" not in form:
            raise pl.exceptions.ComputeError("it has no % code")
        parsed = text.str.to_datetime(pattern, time_unit="ms", strict=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise StokeError(
            f"--time-format {form} cannot be used: {error}. Give a pattern such as %d/%m/%Y, unix, excel or number."
        ) from error
    # %Y would read the year of 31/01/24 as 24 AD.
    return parsed.dt.epoch("s").set(parsed.dt.year().fill_null(0) < 100, None)


def read_forms(text: pl.Series, forms: Sequence[str]) -> pl.DataFrame:
    """Read each time by the first form that fits it. `is_ambiguous` if another reads it otherwise.

    Of several Unix units, a time gets the coarsest in which it falls before the year 5000.
    """
    parsed = pl.DataFrame()
    for form in sorted(forms, key=lambda form: UNIX.get(form, 0)):
        by_form = read_form(text, form).with_columns(form=pl.lit(form), is_ambiguous=False)
        if parsed.is_empty():
            parsed = by_form
            continue
        differs = (parsed["seconds"] != by_form["seconds"]).fill_null(False) & (form != "unix" and form not in UNIX)
        parsed = parsed.with_columns(is_ambiguous=parsed["is_ambiguous"] | differs)
        is_read = parsed["seconds"].is_not_null()
        parsed = pl.DataFrame([kept.zip_with(is_read, new) for kept, new in zip(parsed, by_form, strict=True)])
    return parsed


def fitting(text: pl.Series, forms: Sequence[str] = _SUGGESTED) -> list[str]:
    """Return the forms that read all of these times."""
    return [form for form in forms if not any(read_form(text.head(n), form)["seconds"].null_count() for n in (1, 5000))]


def as_flags(forms: Sequence[str]) -> str:
    words = [form if form.isalpha() else in_quotes(form) for form in forms]
    return " or ".join(f"--time-format {word}" for word in words)
