"""Dates that can be read in one way only, as seconds since 1970 in UTC. Years are astronomical: 0 is 1 BC."""

import numpy as np
import polars as pl

PRECISIONS = DAY, MONTH, YEAR = range(3)

# Spelt out, since the names in `calendar` follow the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {spelling: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for spelling in (name, name[:3])}
_MONTHS |= {"sept": 9}
_ISO = (
    r"^(?<year>[+-]?[0-9]{4}|[+-][0-9]{1,6})[-/](?<month>[0-9]{1,2}|##|[A-Za-z]{3,9})(?:[-/](?<day>[0-9]{1,2}|##))?"
    r"(?:,?[T ](?<hour>[0-9]{1,2})(?::(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,][0-9]+)?)?)? ?(?<half>[AP]M)?)?"
    r" ?(?<utc>Z|UTC|GMT)?(?:(?<sign>[+-])(?<hours_off>[0-9]{2}):?(?<minutes_off>[0-9]{2})?)?(?:\[[\w/+-]+\])?$"
)
_WEEKDAY = r"^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_NAME = r"(?<m>[A-Za-z]{3,9})\.?"
_DAY = r"(?<d>[0-9]{1,2})(?:st|nd|rd|th)?"
# Other spellings, each with the replacement that turns it into the one of `_ISO`.
_SPELLINGS = (
    (r"^\[?([0-9]{1,2}/[A-Za-z]{3}/[0-9]{4}):([^\]]*)\]?$", "$1 $2"),  # a web server's
    (r"(GMT[+-][0-9]{4}) \(.*\)$", "$1"),  # JavaScript's, which ends with the zone's name
    (rf"{_WEEKDAY}{_DAY}[ /-]?{_NAME},?[ /-]?(?<y>[0-9]{{4}})\b", "${y}-${m}-${d}"),
    (rf"{_WEEKDAY}{_NAME} +{_DAY},? (?<y>[0-9]{{4}})\b", "${y}-${m}-${d}"),
    (rf"{_WEEKDAY}{_NAME} +{_DAY} (?<clock>[0-9:]{{8}}) (?<y>[0-9]{{4}})\b", "${y}-${m}-${d} ${clock}"),
    (rf"^{_NAME},?[ -](?<y>[0-9]{{4}})$", "${y}-${m}"),
    (r"^([0-9]{1,3}-##-##|[0-9]{3}-[0-9]{2}-(?:[0-9]{2}|##))$", "+$1"),
    (r"^(-?[0-9]{1,4})$", "$1-##"),
    (r"^([0-9]{1,3}-##)$", "+$1"),
)
_DIGITS = r"((?:19|20)[0-9]{2})(0[1-9]|1[0-2])"
# Dates without separators, which are also numbers. A 10 or 12-digit one would be a Unix time in 2030 or 1976.
COMPACT = (
    (r"^([12][0-9]{3})([01][0-9])([0-3][0-9])(?:\.0*)?$", "$1-$2-$3"),
    (r"^([12][0-9]{3})([01][0-9])([0-3][0-9])T?([0-9]{2})([0-9]{2})([0-9]{2})(?:\.?[0-9]{3})?Z?$", "$1-$2-$3 $4:$5:$6"),
    (rf"^{_DIGITS}([0-3][0-9])T?([0-2][0-9])([0-5][0-9])Z?$", "$1-$2-$3 $4:$5"),
    (rf"^{_DIGITS}([0-3][0-9])T?([0-2][0-9])$", "$1-$2-$3 $4:00"),
    (rf"^{_DIGITS}$", "$1-$2"),
)


def unwrapped(text: pl.Series) -> pl.Series:
    """Return the times without RDF's quotes and type, or Wikidata's precision."""
    if not (text.str.starts_with('"') | text.str.contains("^^", literal=True) | text.str.contains("Z/")).any():
        return text
    return text.str.replace(r'^"?([^"^]*?)"?(?:\^\^.*)?$', "$1").str.replace(r"Z/[0-9]+$", "Z")


def read_dates(text: pl.Series) -> pl.DataFrame:
    """Return `seconds`, null for what is no date; the `offset` that it was written with, if any; and its `precision`.

    An unknown month or day is absent, `##` or `00`.
    """
    fits = text.str.contains(_ISO)
    if not fits.all():
        others = text.filter(~fits)
        for pattern, spelling in _SPELLINGS:
            others = others.str.replace(pattern, spelling)
        text = text.clone().scatter((~fits).arg_true(), others)
    parts = text.str.extract_groups(_ISO).struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    name = pl.col("month").str.to_lowercase()
    month = (
        pl.when(name.str.contains("^[a-z]")).then(name.replace_strict(_MONTHS, default=13)).otherwise(number("month"))
    )
    of_twelve = number("hour") % 12 + pl.when(pl.col("half") == "PM").then(12).otherwise(0)
    hour = pl.when(pl.col("half").is_null()).then(number("hour")).otherwise(of_twelve)
    timed = pl.col("hour").is_not_null()
    zone = number("hours_off") * 3600 + number("minutes_off") * 60
    # A zone beside a date alone does not move it.
    offset = pl.when(~timed).then(0).when(pl.col("sign") == "-").then(-zone).otherwise(zone)
    parsed = parts.select(
        year=number("year"),
        month=month,
        day=number("day"),
        clock=hour * 3600 + number("minute") * 60 + number("second") - offset,
        offset=pl.when(timed & (pl.col("sign").is_not_null() | pl.col("utc").is_not_null())).then(offset),
        sound=pl.col("year").is_not_null()
        & (number("hour") < 24)
        & (number("minute") < 60)
        & (number("second") <= 60)
        & (number("hours_off") < 24)
        & (month <= 12)
        & ((month > 0) | (number("day") == 0))
        & (pl.col("day").is_not_null() | ~(timed | pl.col("sign").is_not_null())),
    )
    year, months, day, clock, sound = (column.to_numpy() for column in parsed.drop("offset"))
    first = ((year - 1970) * 12 + months.clip(min=1) - 1).astype("datetime64[M]")
    date = first.astype("datetime64[D]") + (day.clip(min=1) - 1).astype("timedelta64[D]")
    seconds = pl.Series(date.astype(np.int64) * 86400 + clock)
    sound = sound & (date.astype("datetime64[M]") == first)
    precision = np.where(months == 0, YEAR, np.where(day == 0, MONTH, DAY))
    return pl.DataFrame(
        {"seconds": seconds.set(pl.Series(~sound), None), "offset": parsed["offset"], "precision": precision}
    )
