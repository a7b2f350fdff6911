"""Frames of answers as files, in which a name stays text."""

import io
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from stoke_common.files import replacing

_ROWS_AT_ONCE = 50_000


def csv_parts(frame: pl.DataFrame) -> Iterator[str]:
    """The frame as CSV that a spreadsheet cannot run, whether it splits on commas, on semicolons or on tabs.

    Quotes alone would not do: split on another separator, a field no longer starts with its quote. So an apostrophe
    goes before a formula wherever a cell could begin.
    """
    text = pl.col(pl.String).exclude("time", "likeliest_time", "from", "to")
    text = text.str.replace_all(r"""([;\t\r\n])([ "]*[=+\-@])""", "$1'$2").str.replace(r"^([=+\-@\t\r])", "'$1")
    quoted = pl.when(text.str.contains('[,;"\t\r\n]')).then('"' + text.str.replace_all('"', '""') + '"').otherwise(text)
    for first in range(0, max(1, len(frame)), _ROWS_AT_ONCE):
        part = frame.slice(first, _ROWS_AT_ONCE).with_columns(quoted.name.keep())
        yield part.write_csv(include_header=not first, quote_style="never")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """As Parquet if the name says so, else as CSV."""
    with replacing(path) as partial:
        if path.suffix.lower() == ".parquet":
            content = io.BytesIO()  # Polars would turn a full disk into an error of its own
            frame.write_parquet(content)
            partial.write_bytes(content.getbuffer())
        else:
            with partial.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM to read UTF-8
                file.writelines(csv_parts(frame))
