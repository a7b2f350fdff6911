"""Cells that hold no value: empty ones, and words such as NULL."""

from dataclasses import replace

import polars as pl

from stoke_common.console import NeedsFlags, StokeError
from stoke_common.facts import FACT_COLUMNS
from stoke_common.shell import in_quotes
from stoke_read.amounts import AMOUNT
from stoke_read.options import LogOptions, ReadOptions
from stoke_read.sample import MAY_MEAN_NOTHING
from stoke_read.table import NAME_COLUMNS, Table, distinct, where

_NO_OBJECT = "(none)"
_TIMES = ("time", "end")


def without_missing(tables: list[Table], options: ReadOptions) -> list[Table]:
    words = _words_by_column(tables, options.missing_words)
    tables = [_emptied(table, words) for table in tables]
    if not options.keeps_bad_rows:
        tables = [_complete(table, options) for table in tables]
        _check_are_names(tables, options)
    return tables


def _words_by_column(tables: list[Table], given: list[str]) -> dict[str, list[str]]:
    """Return the words that mean no value in each column.

    A number such as 0 for an unknown year is also the id of an entity. So it holds for the times alone.
    """
    by_column: dict[str, list[str]] = {column: [] for column in tables[0].frame.columns[1:]}
    for word in given:
        role, _, value = word.partition("=")
        columns = list(by_column)
        if role in (*FACT_COLUMNS, AMOUNT) and "=" in word:
            word = value
            columns = list(_TIMES) if role == "time" else [role]
        elif word.isdecimal() and word in (times := distinct(tables, *_TIMES)):
            if str(int(word) + 1) in times and word in distinct(tables, *NAME_COLUMNS):
                raise StokeError(
                    f"--missing {word}: that is both a time like the others and a name. Say where it means nothing, as "
                    f"in --missing time={word} or --missing object={word}."
                )
            columns = list(_TIMES)
        for column in by_column.keys() & columns:
            by_column[column].append(word)
    return by_column


def _emptied(table: Table, words: dict[str, list[str]]) -> Table:
    def emptied(column: str) -> pl.Expr:
        # An empty end still holds. One that is named as missing, as the year 0 may be, is unknown.
        by_word = {
            word: "####" if column == "end" and word not in ("", *MAY_MEAN_NOTHING) else "" for word in words[column]
        }
        return pl.col(column).cast(pl.String).replace(by_word).cast(pl.Categorical)

    columns = [emptied(column) for column in words if words[column]]
    return replace(table, frame=table.frame.with_columns(columns))


def _complete(table: Table, options: ReadOptions) -> Table:
    table = table.without(pl.col("subject") == "", "with no subject")
    if not isinstance(options, LogOptions):
        table = table.without(pl.col("object") == "", "with no object")
    elif options.keep_empty_object:
        objects = pl.col("object").cast(pl.String).replace("", _NO_OBJECT).cast(pl.Categorical)
        table = replace(table, frame=table.frame.with_columns(objects))
    else:
        table = table.without(pl.col("object") == "", "with no object, which --keep-empty-object would count")
    needed = {"relation": "short: it has no relation"}
    if "end" not in table.frame:
        needed["time"] = "undated: it has no time"
    if AMOUNT in table.frame and not getattr(options, "empty_as_zero", False):
        needed[AMOUNT] = "without an amount"
    for role, fault in needed.items():
        is_empty = pl.col(role).is_in(["", "NaN"] if role == AMOUNT else [""])
        if options.missing is not None:
            table = table.without(is_empty, f"with no {role}")
            continue
        lines = table.frame.filter(is_empty)["line"]
        if len(lines):
            remedy = f"or leave such rows out with --missing {in_quotes('')}"
            if role == AMOUNT:
                remedy += ", or count them with --empty-as-zero"
            others = f", like {len(lines) - 1:,} more" if len(lines) > 1 else ""
            raise NeedsFlags(f"{table.place(lines[0])}: the row is {fault}{others}. Fill it in, {remedy}.", missing="")
    return table


def _check_are_names(tables: list[Table], options: ReadOptions) -> None:
    names = distinct(tables, *NAME_COLUMNS)
    doubted = [word for word in MAY_MEAN_NOTHING if word not in options.names_like_missing]
    if doubtful := names.filter(names.is_in(doubted)).to_list():
        missing = ",".join([*filter(None, options.missing_words), *doubtful])
        kept = ",".join([*filter(None, options.names_like_missing), *doubtful])
        raise NeedsFlags(
            f"{where(tables, doubtful[0], *NAME_COLUMNS)}: {doubtful[0]!r} may be a name, or mean that there is none.\n"
            f"To leave such rows out, add:  --missing={in_quotes(missing)}\n"
            f"If it is a name, as NA is for Namibia, add:  --not-missing={in_quotes(kept)}",
            missing=missing,
        )
