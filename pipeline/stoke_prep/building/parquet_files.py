"""Writing Parquet: a batch of rows, and a graph's names and facts."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from stoke_common.arrays import Bools, Ints, slices
from stoke_common.facts import FACT_COLUMNS, SPLITS
from stoke_common.files import sha256, sync
from stoke_common.intervals import INTERVAL_COLUMNS
from stoke_prep.shards import Batch
from stoke_prep.shards.batch import QUERY_COLUMNS, TREE_COLUMNS
from stoke_prep.shards.catalog import EVENTS_COLUMN
from stoke_prep.shards.manifest import TABLES
from stoke_prep.shards.upgrade import TIME_AXIS_KEY
from stoke_read.graph import Graph

_FACTS_PER_GROUP = 1 << 18
_NAMES_PER_GROUP = 1 << 20
_QUICK = {"use_dictionary": False, "write_statistics": False, "column_encoding": {"id": "DELTA_BINARY_PACKED"}}


@contextmanager
def shard_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[Batch, Bools], None]]:
    """Yield a function that writes a batch as a row group. Its second argument marks rows without `other_answers`."""
    integer_columns = [field.name for field in schema if field.type != pa.binary()]
    leaves = [f"{name}.list.element" if schema.field(name).type.num_fields else name for name in integer_columns]
    with (
        pa.OSFile(str(path), "wb") as sink,
        pq.ParquetWriter(
            sink,
            schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=False,
            write_batch_size=1 << 16,
            column_encoding=dict.fromkeys(leaves, "BYTE_STREAM_SPLIT"),
            write_statistics=list(QUERY_COLUMNS),
        ) as writer,
    ):
        yield lambda batch, unlisted: writer.write_batch(pa.RecordBatch.from_pydict(_columns(batch, unlisted), schema))
    sync(path)


def _columns(batch: Batch, unlisted: Bools) -> dict[str, pa.Array]:
    """Return Arrow's columns, which wrap the kernels' buffers without a copy."""
    columns = {name: _integers(getattr(batch, name)) for name in batch.query_columns}
    for name in TREE_COLUMNS:
        columns[name] = pa.ListArray.from_arrays(_integers(batch.offsets), _integers(getattr(batch, name)))
    nulls = pa.array(unlisted) if unlisted.any() else None
    columns["other_answers"] = pa.ListArray.from_arrays(
        _integers(batch.other_offsets), _integers(batch.other_answers), mask=nulls
    )
    if candidates := batch.candidates:
        offsets = candidates.offsets.astype(np.int32)
        columns["candidates"] = pa.ListArray.from_arrays(_integers(offsets), _integers(candidates.entity))
        columns["features"] = _bytes(candidates.features, offsets)
        columns["query_features"] = _bytes(candidates.query_features, np.arange(len(batch) + 1))
    return columns


def _integers(values: Ints) -> pa.Array:
    return pa.Array.from_buffers(pa.int32(), len(values), [None, pa.py_buffer(values)])


def _bytes(matrix: NDArray[np.uint8], offsets: Ints) -> pa.Array:
    """Return binary values, of which value `i` holds the rows of `matrix` from `offsets[i]` up to `offsets[i + 1]`."""
    byte_offsets = (offsets * matrix.shape[1]).astype(np.int32)
    return pa.Array.from_buffers(
        pa.binary(), len(offsets) - 1, [None, pa.py_buffer(byte_offsets), pa.py_buffer(matrix)]
    )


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
