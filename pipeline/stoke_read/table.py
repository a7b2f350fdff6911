"""Facts or questions as columns of text."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from stoke_common.console import StokeError
from stoke_common.facts import FACT_COLUMNS

NAME_COLUMNS = ("subject", "relation", "object")
_processes_that_read: set[int] = set()


@dataclass(frozen=True)
class Table:
    """A table has one file's rows as text.

    `frame` has `line`, the four columns and, for intervals, `end`. They are trimmed, and categorical.
    """

    source: str
    frame: pl.DataFrame
    counted_in: str = "line"
    columns: str = ""  # which became what, in words
    left_out: dict[str, tuple[int, int]] = field(default_factory=dict)  # by reason: how many rows, and the first
    warnings: tuple[str, ...] = ()
    in_usual_order: bool = True
    headers: dict[str, str] = field(default_factory=dict)  # by role
    misshapen: dict[int, str] = field(default_factory=dict)  # by line: what is wrong with a row that was kept
    has_types: bool = False  # whether its file stores numbers as numbers
    cells: pl.DataFrame | None = None  # `line`, and then every column of the file as it is written, by its number
    header: tuple[str, ...] = ()  # of every column

    def where(self, column: str, value: str) -> str:
        """Return the place where `value` first stands in `column`, or "" if it does not."""
        if column not in self.frame:
            return ""
        lines = self.frame.filter(pl.col(column) == value)["line"]
        return self.place(lines[0]) if len(lines) else ""

    def place(self, line: int) -> str:
        return f"{self.source}, {self.counted_in} {line}" if self.counted_in else self.source

    def without(self, rows: pl.Expr | pl.Series, reason: str) -> "Table":
        """Return the table without these rows, and with a note of why they were left out."""
        lines = self.frame.filter(rows)["line"]
        if not len(lines):
            return self
        return replace(self, frame=self.frame.filter(~rows), left_out=self.left_out | {reason: (len(lines), lines[0])})


def distinct(tables: list[Table], *columns: str) -> pl.Series:
    """Return the distinct values of those of `columns` that exist, as text, in the order in which they first appear."""
    values = [
        table.frame[name].unique(maintain_order=True) for table in tables for name in columns if name in table.frame
    ]
    return pl.concat([part.cast(pl.String).rename("value") for part in values]).unique(maintain_order=True)


def where(tables: list[Table], value: str, *columns: str) -> str:
    places = (table.where(column, value) for table in tables for column in columns)
    return next(filter(None, places))


def check_polars_works() -> None:
    """Call this before a table is read. In a fork of a process that has read one, Polars would hang."""
    _processes_that_read.add(os.getpid())
    if len(_processes_that_read) > 1:
        raise StokeError(
            "This process is a fork of one that has read a table, and Polars cannot work in it. Read tables before the "
            'fork, or start processes by "spawn". `Predictor.predict` works here.'
        )


def cleaned(frame: pl.DataFrame, line: pl.Expr | pl.Series, columns: dict[str, pl.Expr]) -> pl.DataFrame:
    text = {role: column.fill_null("").str.strip_chars().cast(pl.Categorical) for role, column in columns.items()}
    return frame.select(line.cast(pl.Int64).alias("line"), **text)


def from_rows(source: str, rows: Sequence[Sequence[str]]) -> Table:
    check_polars_works()
    frame = pl.DataFrame(rows, dict.fromkeys(FACT_COLUMNS, pl.String), orient="row")
    columns = {name: pl.col(name) for name in FACT_COLUMNS}
    return Table(source, cleaned(frame, pl.int_range(1, len(rows) + 1), columns), "row" if len(rows) > 1 else "")
