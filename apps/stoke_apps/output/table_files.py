"""Frames of answers as files, in which a name stays text."""

import io
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import polars as pl

from stoke_common.facts import Triples
from stoke_common.files import replacing
from stoke_prep.shards import Catalog, StokeError
from stoke_read.own_output import guard_formulas

_ROWS_AT_ONCE = 50_000
_ROWS_IN_A_SHEET = 1 << 20


def named_triples(catalog: Catalog, facts: Triples) -> dict[str, pl.Series]:
    """Return the columns `subject`, `relation` and `object`."""
    entities = pl.Series(catalog.entities)
    relations = pl.Series(catalog.relations)
    return {
        "subject": entities.gather(facts.subject),
        "relation": relations.gather(facts.relation),
        "object": entities.gather(facts.object),
    }


def csv_parts(frame: pl.DataFrame) -> Iterator[str]:
    """Yield the frame as CSV that a spreadsheet cannot run, whether it splits on commas, on semicolons or on tabs."""
    yield ",".join(pl.select(_as_csv(pl.lit(pl.Series(frame.columns)))).to_series()) + "\n"
    names = [pl.nth(at) for at, column in enumerate(frame) if column.dtype == pl.String and not _holds_times(column)]
    for first in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.slice(first, _ROWS_AT_ONCE).with_columns(_as_csv(name).name.keep() for name in names)
        yield part.write_csv(include_header=False, quote_style="never")


def _holds_times(column: pl.Series) -> bool:
    """Return whether the column is one of ours that hold times, in which a step may be negative.

    A user's own column may have the same name, and hold anything.
    """
    if column.name not in ("time", "likeliest_time", "from", "to"):
        return False
    return bool(column.str.contains(r"^-?\d+$|^-?\d+-\d\d(-[\dT:]+)?$").all())


def _as_csv(name: pl.Expr) -> pl.Expr:
    text = guard_formulas(name)
    return pl.when(text.str.contains('[,;"\t\r\n]')).then('"' + text.str.replace_all('"', '""') + '"').otherwise(text)


def _workbook(path: Path, sheets: Mapping[str, pl.DataFrame]) -> bytes:
    """Return the sheets as an Excel file.

    Text is written as text, so that no name becomes a formula, a link, a number or a date.
    """
    from xlsxwriter import Workbook

    content = io.BytesIO()
    with Workbook(content, {"in_memory": True, "nan_inf_to_errors": True}) as workbook:
        for title, frame in sheets.items():
            sheet = workbook.add_worksheet(title)
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
            bold = workbook.add_format({"bold": True})
            for number, row in enumerate(chain([frame.columns], frame.iter_rows())):
                if sheet.write_row(number, 0, row, None if number else bold):  # it returns a code for an error
                    raise StokeError(
                        f"{path}: row {number + 1} does not fit a sheet, whose cells hold up to 32,767 characters. "
                        "Write a .csv or .parquet file."
                    )
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, len(frame), frame.width - 1)
            sheet.autofit(400)
    return content.getvalue()


def write_table(frame: pl.DataFrame, path: Path) -> None:
    write_tables({"list": frame}, path)


def write_tables(tables: Mapping[str, pl.DataFrame], path: Path) -> None:
    """Write the tables as Excel or Parquet if the name says so, else as CSV.

    In a workbook each table is a sheet. Otherwise several become one, whose first column says which `list` a row is of.
    """
    ending = path.suffix.lower()
    frame = next(iter(tables.values()))
    if len(tables) > 1:
        marked = (table.with_columns(list=pl.lit(name)) for name, table in tables.items())
        frame = pl.concat(marked, how="diagonal").select("list", pl.exclude("list"))
    if ending == ".xlsx" and len(frame) >= _ROWS_IN_A_SHEET:
        raise StokeError(f"{path}: {len(frame):,} rows are more than a sheet holds. Write a .csv or .parquet file.")
    with replacing(path) as partial:
        if ending == ".xlsx":
            partial.write_bytes(_workbook(path, tables))
        elif ending == ".parquet":
            content = io.BytesIO()  # Polars would turn a full disk into an error of its own
            frame.write_parquet(content)
            partial.write_bytes(content.getbuffer())
        else:
            with partial.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM to read UTF-8
                file.writelines(csv_parts(frame))
