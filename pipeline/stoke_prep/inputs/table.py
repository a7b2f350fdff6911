"""One file of facts or queries as four columns of text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from stoke_common.console import log
from stoke_prep.inputs import text
from stoke_prep.inputs.columns import Layout, find_layout
from stoke_prep.shards import StokeError
from stoke_prep.shards.catalog import FACT_COLUMNS

_SCHEMA = pl.Schema({"line": pl.Int64} | dict.fromkeys(FACT_COLUMNS, pl.Categorical()))


@dataclass(frozen=True)
class Table:
    """`frame` has `line` and the four columns, trimmed. They are categorical, so a name is stored once."""

    source: str
    frame: pl.DataFrame
    counted_in: str = "line"

    def where(self, column: str, value: str) -> str:
        """The place where `value` first stands in `column`, or "" if it does not."""
        lines = self.frame.filter(pl.col(column) == value)["line"]
        return self.place(lines[0]) if len(lines) else ""

    def place(self, line: int) -> str:
        return f"{self.source}, {self.counted_in} {line}" if self.counted_in else self.source


def distinct(tables: list[Table], *columns: str) -> pl.Series:
    """The distinct values of some columns, as text, in the order in which they first appear."""
    values = [table.frame[column].unique(maintain_order=True) for table in tables for column in columns]
    return pl.concat([part.cast(pl.String).rename("value") for part in values]).unique(maintain_order=True)


def where(tables: list[Table], value: str, *columns: str) -> str:
    return next(place for table in tables for column in columns if (place := table.where(column, value)))


def read_table(path: Path, columns: str | None = None, encoding: str = "utf-8", *, gaps: bool = False) -> Table:
    """`gaps` allows an empty subject or object, as in a file of queries."""
    if not path.is_file():
        raise StokeError(f"{path} is not a file. Check the path.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise StokeError(f"{path} is a workbook. Save its sheet as CSV in UTF-8.")
    if path.suffix.lower() == ".parquet":
        table = Table(str(path), _read_parquet(path, columns), "row")
    else:
        frames = text.read(path, encoding, len(FACT_COLUMNS), lambda blocks: _from_text(path, columns, blocks))
        table = Table(str(path), pl.concat([_SCHEMA.to_frame(), *frames]))
    for column in ("relation", "time") if gaps else FACT_COLUMNS:
        if place := table.where(column, ""):
            kind = "undated: it has no time" if column == "time" else f"short: it has no {column}"
            raise StokeError(f"{place}: the row is {kind}. Fill it in, or remove the row.")
    return table


def from_rows(source: str, rows: Sequence[Sequence[str]]) -> Table:
    frame = pl.DataFrame(rows, dict.fromkeys(FACT_COLUMNS, pl.String), orient="row").with_row_index("line", 1)
    return Table(source, _four_columns(frame, [pl.col(name) for name in FACT_COLUMNS]), "row" * (len(rows) > 1))


def _four_columns(frame: pl.DataFrame, columns: list[pl.Expr]) -> pl.DataFrame:
    cleaned = (column.fill_null("").str.strip_chars().cast(pl.Categorical) for column in columns)
    return frame.select(pl.col("line").cast(pl.Int64), **dict(zip(FACT_COLUMNS, cleaned, strict=True)))


def _read_parquet(path: Path, columns: str | None) -> pl.DataFrame:
    try:
        frame = pl.read_parquet(path, glob=False)
        layout = find_layout(str(path), [frame.columns], columns, header=True)
        frame = frame.select(pl.nth(i).cast(pl.String).alias(str(i)) for i in layout.positions)
    except pl.exceptions.PolarsError as error:
        raise StokeError(f"{path} is not a Parquet table of names and times: {error}") from error
    return _four_columns(frame.with_row_index("line", 1), [pl.col(name) for name in frame.columns])


def _from_text(path: Path, columns: str | None, blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    layout: Layout | None = None
    fields = pl.col("fields")
    for rows in blocks:
        if rows.is_empty():
            continue
        if layout is None:
            sample, first_line = rows["fields"].head(2000).to_list(), rows["line"][0]
            layout = find_layout(f"{path}, line {first_line}", sample, columns)
            most = len(sample[0])
            least = 1 + max(*layout.positions, *(i for i, field in enumerate(sample[0]) if field.strip()))
            if least > len(FACT_COLUMNS):
                log.info("%s: reading columns %s of %d.", path, ", ".join(str(i + 1) for i in layout.positions), least)
            rows = rows.slice(int(layout.header))
        odd = rows.filter(~fields.list.len().is_between(least, most))
        odd = odd.filter((fields.list.len() < least) | (fields.list.slice(most).list.join("").str.strip_chars() != ""))
        if len(odd):
            line, found = odd.row(0)
            remedy = "Put quotes around a name that contains the separator."
            if len(found) < least:
                remedy = "The row is short or undated: complete it, or remove it."
            raise StokeError(f"{path}, line {line}: {len(found)} fields, but line {first_line} has {least}. {remedy}")
        yield _four_columns(rows, [fields.list.get(i) for i in layout.positions])
