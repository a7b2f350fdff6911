"""Writing a graph's names and facts as Parquet."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from stoke_common.files import sha256, sync
from stoke_prep.inputs.graph import Graph
from stoke_prep.shards.catalog import FACT_COLUMNS, TIME_AXIS_KEY
from stoke_prep.shards.manifest import SPLITS, TABLES

_FACTS_PER_GROUP = 1 << 18


def write_tables(folder: Path, graph: Graph) -> dict[str, str]:
    """Write the names and the facts. Returns each file's checksum."""
    for name, names in (("entities.parquet", graph.entities), ("relations.parquet", graph.relations)):
        table = pl.DataFrame({"id": np.arange(len(names), dtype=np.int32), "name": names}).to_arrow()
        with pa.OSFile(str(folder / name), "wb") as sink:
            pq.write_table(table.cast(pa.schema([("id", pa.int32()), ("name", pa.string())])), sink, compression="zstd")
    schema = pa.schema([("split", pa.string())] + [(name, pa.int32()) for name in FACT_COLUMNS])
    schema = schema.with_metadata({TIME_AXIS_KEY: json.dumps(asdict(graph.time))})
    with (
        pa.OSFile(str(folder / "facts.parquet"), "wb") as sink,
        pq.ParquetWriter(sink, schema, compression="zstd") as writer,
    ):
        for split in SPLITS:
            for first in range(0, len(graph.facts[split]), _FACTS_PER_GROUP):
                frame = pl.DataFrame(graph.facts[split][first : first + _FACTS_PER_GROUP], FACT_COLUMNS, orient="row")
                writer.write_table(frame.select(pl.lit(split).alias("split"), pl.all()).to_arrow().cast(schema))
    for name in TABLES:
        sync(folder / name)
    return {name: sha256(folder / name) for name in TABLES}
