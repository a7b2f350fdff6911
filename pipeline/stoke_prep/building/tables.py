"""Writing a graph's names and facts as Parquet."""

import json
from dataclasses import asdict
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from stoke_common.arrays import slices
from stoke_common.facts import FACT_COLUMNS, SPLITS
from stoke_common.files import sha256, sync
from stoke_common.intervals import INTERVAL_COLUMNS
from stoke_prep.shards.catalog import EVENTS_COLUMN
from stoke_prep.shards.manifest import TABLES
from stoke_prep.shards.upgrade import TIME_AXIS_KEY
from stoke_read.graph import Graph

_FACTS_PER_GROUP, _NAMES_PER_GROUP = 1 << 18, 1 << 20
_QUICK = {"use_dictionary": False, "write_statistics": False, "column_encoding": {"id": "DELTA_BINARY_PACKED"}}


def write_tables(folder: Path, graph: Graph) -> dict[str, str]:
    """Write the names and the facts. Returns each file's checksum."""
    for name, names in (("entities.parquet", graph.entities), ("relations.parquet", graph.relations)):
        schema = pa.schema([("id", pa.int32()), ("name", pa.string())])
        layout = _QUICK if len(names) > _NAMES_PER_GROUP else {}
        with (
            pa.OSFile(str(folder / name), "wb") as sink,
            pq.ParquetWriter(sink, schema, compression="zstd", **layout) as writer,
        ):
            for first in range(0, len(names), _NAMES_PER_GROUP):
                frame = pl.DataFrame({"name": names[first : first + _NAMES_PER_GROUP]}).with_row_index("id", first)
                writer.write_table(frame.to_arrow().cast(schema))
    numbers: tuple[str, ...] = FACT_COLUMNS if graph.train_events is None else (*FACT_COLUMNS, EVENTS_COLUMN)
    if graph.has_whole_intervals:
        numbers += INTERVAL_COLUMNS
    schema = pa.schema([("split", pa.string())] + [(name, pa.int32()) for name in numbers])
    schema = schema.with_metadata({TIME_AXIS_KEY: json.dumps(asdict(graph.time))})
    with (
        pa.OSFile(str(folder / "facts.parquet"), "wb") as sink,
        pq.ParquetWriter(sink, schema, compression="zstd") as writer,
    ):
        for split in SPLITS:
            for rows in slices(len(graph.facts[split]), _FACTS_PER_GROUP):
                frame = pl.DataFrame(graph.facts[split][rows].by_name())
                if graph.train_events is not None:
                    frame = frame.with_columns(**{EVENTS_COLUMN: graph.train_events[rows] if split == "train" else 1})
                writer.write_table(frame.select(pl.lit(split).alias("split"), pl.all()).to_arrow().cast(schema))
    for name in TABLES:
        sync(folder / name)
    return {name: sha256(folder / name) for name in TABLES}
