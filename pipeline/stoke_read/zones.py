"""Whose midnight parts the days. A time without a zone is taken as it is written, whatever --time-zone says."""

import re

import polars as pl

from stoke_common.console import StokeError

AS_WRITTEN = "as-written"
_OFFSET = r"(?<sign>[+-])(?<hours>[0-9]{2}):?(?<minutes>[0-9]{2})?"


def check_zone(zone: str) -> None:
    if zone == AS_WRITTEN or re.fullmatch(r"[+-](0\d|1[0-4]):?([0-5]\d)?", zone):
        return
    try:
        pl.Series([0], dtype=pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone or "?")
    except pl.exceptions.PolarsError as error:
        raise StokeError(
            f"--time-zone {zone} is not known. Give a name such as Europe/Berlin or UTC, an offset such as +05:30, or "
            f"{AS_WRITTEN} for the clock that each time is written in."
        ) from error


def offsets_in(text: pl.Series) -> pl.Series:
    """Return the offset in seconds that each text ends with or has as a word. Else 0."""
    parts = text.str.extract_groups(_OFFSET + r"(?:$|[ \]])").struct.unnest()
    hours, minutes = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hours", "minutes"))
    size = 3600 * hours + 60 * minutes
    return parts.select(pl.when(pl.col("sign") == "-").then(-size).otherwise(size)).to_series()


def on_the_clock(seconds: pl.Series, offsets: pl.Series, zone: str) -> pl.Series:
    """Return seconds on the zone's clock, from seconds in UTC.

    `offsets` are those that the times were written with, and null where they had no zone.
    """
    if zone == "UTC":
        return seconds
    if zone == AS_WRITTEN:
        return seconds + offsets.fill_null(0)
    if zone[0] in "+-":
        local = seconds + int(offsets_in(pl.Series([zone]))[0])
    else:
        in_utc = (seconds * 1000).cast(pl.Datetime("ms", "UTC"))
        local = in_utc.dt.convert_time_zone(zone).dt.replace_time_zone(None).dt.epoch("s")
    return local.zip_with(offsets.is_not_null(), seconds)
