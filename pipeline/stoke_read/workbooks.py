"""A sheet of an Excel or OpenDocument workbook, as rows of text."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import fastexcel
import polars as pl

from stoke_common.console import NeedsFlags, StokeError
from stoke_read.files import File
from stoke_read.records import LIBRARY_ERRORS
from stoke_read.table import Table

_DAYS_TO_1904 = 1462
_XLS_FROM_1904 = b"\x22\x00\x02\x00\x01\x00"  # the record's number, its length, and 1 for yes


def _sheets(file: File, **more: Any) -> dict[str, pl.DataFrame]:
    """Return the workbook's sheets by name. Row 1 of a sheet is the first of its frame, even if it is empty."""
    with file.open() as stream:
        content = stream.content.read()
    try:
        return pl.read_excel(
            content,
            sheet_id=0,
            has_header=False,
            infer_schema_length=0,
            read_options={"skip_rows": 0, **more},
            drop_empty_rows=False,
            drop_empty_cols=False,
            raise_if_empty=False,
        )
    except (*LIBRARY_ERRORS, fastexcel.FastExcelError) as error:
        reason = str(error).splitlines()[0]
        raise StokeError(
            f"{file} cannot be opened as a workbook ({reason}). Save it again without a password, or as CSV."
        ) from error


def first_row(file: File) -> list[str]:
    first_rows = [row for sheet in _sheets(file, n_rows=1).values() for row in sheet.rows()]
    return [cell for row in first_rows for cell in row if cell]


class Sheet:
    """A sheet is read as `Delimited` is: iterating gives frames of `line` and `fields`, without blank rows."""

    separator = "\t"
    has_marks = True
    spanning = ()

    def __init__(self, file: File, wanted: str | None, skipped: int) -> None:
        sheets = _sheets(file)
        self.name = _chosen(file, sheets, wanted)
        self._cells = sheets[self.name]
        self._skipped = skipped
        self.counts_from_1904 = _counts_from_1904(file)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._cells.is_empty():
            return
        # A date comes with a time of day, and a time of day with the date from which Excel counts.
        text = pl.all().cast(pl.String).fill_null("")
        first_day = "1904-01-01" if self.counts_from_1904 else "1899-12-3[01]"
        text = text.str.replace(rf"^{first_day} (\d\d:)|^(\d{{4}}-\d\d-\d\d) 00:00:00$", "$1$2")
        rows = self._cells.select(line=pl.int_range(1, pl.len() + 1), fields=pl.concat_list(text)).slice(self._skipped)
        yield rows.filter(pl.col("fields").list.join("").str.strip_chars() != "")


def _counts_from_1904(file: File) -> bool:
    """Return whether a workbook's dates count from 1904, as those of Excel for the Mac used to.

    The library knows it for cells that are formatted as dates, and does not tell.
    """
    with file.open() as stream:
        content = stream.content.read()
    if file.ending == ".xls":
        return _XLS_FROM_1904 in content[: 1 << 16]
    with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        return re.search(rb"date1904=.(1|true)", archive.read("xl/workbook.xml")) is not None
    return False


def counted_from_1900(table: Table) -> Table:
    """Return the table with the serial numbers among its times as other workbooks would have them."""
    times = pl.col("^(time|end)$").cast(pl.String)
    moved = (times.cast(pl.Float64, strict=False) + _DAYS_TO_1904).cast(pl.String).str.strip_suffix(".0")
    return replace(table, frame=table.frame.with_columns(moved.fill_null(times).cast(pl.Categorical)))


def _chosen(file: File, sheets: dict[str, pl.DataFrame], wanted: str | None) -> str:
    if wanted is None:
        filled = [name for name, cells in sheets.items() if not cells.is_empty()] or list(sheets)[:1]
        if len(filled) > 1:
            raise NeedsFlags(
                f"{file} has several sheets: {', '.join(map(repr, filled))}. Choose one with --sheet NAME.",
                sheet=filled[0],
            )
        return filled[0]
    by_number = {str(number): name for number, name in enumerate(sheets, 1)}
    if name := {name.casefold(): name for name in sheets}.get(wanted.casefold()) or by_number.get(wanted):
        return name
    raise StokeError(f"{file} has no --sheet {wanted!r}. It has {', '.join(map(repr, sheets))}.")
