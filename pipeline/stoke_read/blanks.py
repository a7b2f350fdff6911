"""A file of facts whose blanks are the questions. A blank is an empty cell, a `?`, or a word of --missing."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from stoke_common.facts import FACT_COLUMNS
from stoke_read.asking import Asked, question_tables, questions_in
from stoke_read.options import BlankOptions, ReadOptions
from stoke_read.table import NAME_COLUMNS, Table
from stoke_read.times import NO_TIME
from stoke_read.vocabulary import Vocabulary


class Blanks(NamedTuple):
    rows: pl.DataFrame  # all of the user's, with all their columns as text
    lines: pl.Series  # of each row
    columns: pl.Series  # for each row: the header of its blank cells, or null if it has none
    asked: list[Asked]  # for each row that has a blank


def read_blanks(vocabulary: Vocabulary, given: Any, options: ReadOptions) -> Blanks:
    tables = question_tables(given, vocabulary.settled(options), kind=BlankOptions)
    tables = [_with_question_marks(table) for table in tables if table.cells is not None]
    if not tables:
        return Blanks(pl.DataFrame(), pl.Series(dtype=pl.Int64), pl.Series(dtype=pl.String), [])
    questions = [replace(table, frame=table.frame.filter(pl.col("blank").is_not_null())) for table in tables]
    return Blanks(
        rows=pl.concat(map(_as_written, tables), how="diagonal"),
        lines=pl.concat(table.frame["line"] for table in tables),
        columns=pl.concat(table.frame["blank"] for table in tables),
        asked=questions_in(vocabulary, questions, options, cache(vocabulary.why_unknown)),
    )


def _with_question_marks(table: Table) -> Table:
    """Put `?` in each blank, and add the column `blank`. An interval is asked about as a range."""
    text = {role: pl.col(role).cast(pl.String) for role in FACT_COLUMNS}
    is_blank = {role: text[role].is_in(["", "?"]) for role in FACT_COLUMNS}
    if "end" in table.frame:
        end = pl.col("end").cast(pl.String)
        bounds = [pl.when(~bound.str.contains(NO_TIME) & (bound != "?")).then(bound) for bound in (text["time"], end)]
        text["time"] = pl.concat_str(bounds, separator="..", ignore_nulls=True)
        is_blank["time"] = text["time"] == ""
    headers = [pl.when(is_blank[role]).then(pl.lit(table.headers.get(role) or role)) for role in FACT_COLUMNS]
    frame = table.frame.select(
        "line",
        *(pl.when(is_blank[role]).then(pl.lit("?")).otherwise(text[role]).alias(role) for role in NAME_COLUMNS),
        time=pl.when(is_blank["time"]).then(pl.lit("?")).otherwise(text["time"]),
        blank=pl.concat_str(headers, separator=", ", ignore_nulls=True).replace("", None),
    )
    return replace(table, frame=frame)


def _as_written(table: Table) -> pl.DataFrame:
    assert table.cells is not None
    cells = table.cells.filter(pl.col("line").cast(pl.Int64).is_in(table.frame["line"].implode())).drop("line")
    names: list[str] = []
    for number in map(int, cells.columns):
        name = table.header[number] if number < len(table.header) else ""
        names.append(name if name and name not in names else f"column {number + 1}")
    return cells.rename(dict(zip(cells.columns, names, strict=True)))
