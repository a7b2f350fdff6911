"""A column of amounts as numbers, written as a spreadsheet in any country shows them."""

import polars as pl

from stoke_common.arrays import Doubles
from stoke_common.console import StokeError, counted, log
from stoke_read.table import Table, distinct, where

AMOUNT = "amount"  # its column in a table
_LARGEST = 1e30


def read_amounts(tables: list[Table]) -> Doubles:
    """One for each row. An empty one counts as 0, with a warning."""
    text = distinct(tables, AMOUNT)
    text = text.filter(~text.is_in(["", "NaN"]))
    bare = text.str.replace_all(r"[\p{Sc}\s']", "").str.replace("\u2212", "-").str.replace(r"^\((.+)\)$", "-$1")
    with_point, with_comma = _numbers(bare, ".", ","), _numbers(bare, ",", ".")
    numbers = min(with_point, with_comma, key=pl.Series.null_count)
    if numbers.null_count():
        value = text.filter(numbers.is_null())[0]
        raise StokeError(
            f"{where(tables, value, AMOUNT)}: the amount {value!r} is not a number like the others. Mend it, or name "
            "it in --missing to count it as 0."
        )
    has_comma = bare.str.contains(",")
    if has_comma.any() and not with_point.null_count() and not with_comma.null_count():
        value = text.filter(has_comma)[0]
        raise StokeError(
            f"{where(tables, value, AMOUNT)}: in the amount {value!r}, the comma may part thousands or decimals. "
            "Save the amounts as plain numbers, such as 1234.5."
        )
    column = pl.concat(table.frame[AMOUNT].cast(pl.String) for table in tables)
    amounts = column.replace_strict(text, numbers, default=None, return_dtype=pl.Float64)
    if empty := amounts.null_count():
        place = where(tables, column.filter(amounts.is_null())[0], AMOUNT)
        log.warning("There is no amount in %s, from %s. They count as rows, with 0.", counted(empty, "row"), place)
    return amounts.fill_null(0).to_numpy()


def _numbers(text: pl.Series, decimal: str, thousands: str) -> pl.Series:
    """Null where a text is no number in this convention."""
    whole = rf"(\d*|[1-9]\d{{0,2}}([{thousands}]\d{{2,3}})*[{thousands}]\d{{3}})"
    fitting = text.str.extract(rf"^[+-]?{whole}([{decimal}]\d*)?([eE][+-]?\d+)?$", 0)
    plain = fitting.str.replace_all(thousands, "", literal=True).str.replace(decimal, ".", literal=True)
    numbers = plain.cast(pl.Float64, strict=False)
    return numbers.set(numbers.abs().fill_null(0) > _LARGEST, None)
