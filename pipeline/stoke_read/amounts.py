"""A column of amounts as numbers, written as a spreadsheet in any country shows them."""

import polars as pl

from stoke_common.arrays import Doubles
from stoke_common.console import NeedsFlags, StokeError
from stoke_read.table import Table, distinct, where

AMOUNT = "amount"  # its column in a table
_LARGEST = 1e30
_STORED = r"^-?\d+\.\d*[1-9]$"


def read_amounts(tables: list[Table], decimal: str | None) -> Doubles:
    """Return an amount for each row, and 0 for an empty one.

    `decimal` is the mark before the decimals, if the user has said.
    """
    text = distinct(tables, AMOUNT)
    text = text.filter(~text.is_in(["", "NaN"]))
    grouped = text.str.replace_all(r"(\d)[\s'\u2019](\d)", "${1}_${2}")
    bare = grouped.str.replace_all(r"[\p{Sc}\s]", "").str.replace("\u2212", "-").str.replace(r"^\((.+)\)$", "-$1")
    readings = [_numbers(bare, mark) for mark in decimal or ".,"]
    numbers = min(readings, key=pl.Series.null_count)
    if numbers.null_count():
        value = text.filter(numbers.is_null())[0]
        raise StokeError(
            f"{where(tables, value, AMOUNT)}: the amount {value!r} is not a number like the others. Mend it, or name "
            "it in --missing to leave its row out."
        )
    each_reads_all = not any(reading.null_count() for reading in readings)
    doubtful = text.filter(readings[0] != readings[-1]) if each_reads_all else text.clear()
    # A number that was stored as one comes to us with a point, and without zeros at its end.
    were_stored_as_numbers = all(table.has_types for table in tables) and doubtful.str.contains(_STORED).all()
    if len(doubtful) and not were_stored_as_numbers:
        raise NeedsFlags(
            f"{where(tables, doubtful[0], AMOUNT)}: the mark in the amount {doubtful[0]!r} may stand before decimals "
            "or between thousands. Say which mark stands before decimals: add --decimal . or --decimal ,",
            decimal=".",
        ).left_open(decimal="MARK")
    column = pl.concat(table.frame[AMOUNT].cast(pl.String) for table in tables)
    return column.replace_strict(text, numbers, default=0, return_dtype=pl.Float64).to_numpy()


def _numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Return the numbers, with null where a text is no number in this convention.

    Spaces and apostrophes between digits have become `_`.
    """
    thousands = "[_,]" if decimal == "." else "[_.]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({thousands}\d{{2,3}})*{thousands}\d{{3}})"
    fitting = text.str.extract(rf"^[+-]?{whole}([{decimal}]\d*)?([eE][+-]?\d+)?$", 0)
    plain = fitting.str.replace_all(thousands, "").str.replace(decimal, ".", literal=True)
    numbers = plain.cast(pl.Float64, strict=False)
    return numbers.set(numbers.abs().fill_null(0) > _LARGEST, None)
