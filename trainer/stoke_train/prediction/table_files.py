"""Frames of answers as files, in which a name stays text."""

import io
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from stoke_common.facts import Triples
from stoke_common.files import replacing
from stoke_prep.inputs.own_output import guard_formulas
from stoke_prep.shards import Catalog

_ROWS_AT_ONCE = 50_000


def named_triples(catalog: Catalog, facts: Triples) -> dict[str, pl.Series]:
    """The columns `subject`, `relation` and `object`."""
    entities, relations = pl.Series(catalog.entities), pl.Series(catalog.relations)
    return {
        "subject": entities.gather(facts.subject),
        "relation": relations.gather(facts.relation),
        "object": entities.gather(facts.object),
    }


def csv_parts(frame: pl.DataFrame) -> Iterator[str]:
    """The frame as CSV that a spreadsheet cannot run, whether it splits on commas, on semicolons or on tabs."""
    text = guard_formulas(pl.col(pl.String).exclude("time", "likeliest_time", "from", "to"))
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
