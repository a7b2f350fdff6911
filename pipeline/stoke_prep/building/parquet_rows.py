"""A batch of rows as Parquet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from stoke_common.arrays import Bools, Ints
from stoke_common.files import sync
from stoke_prep.shards import Batch
from stoke_prep.shards.batch import QUERY_COLUMNS, TREE_COLUMNS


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
    """They wrap the kernels' buffers, without a copy."""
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
    """Value `i` holds the rows of `matrix` from `offsets[i]` up to `offsets[i + 1]`."""
    byte_offsets = (offsets * matrix.shape[1]).astype(np.int32)
    return pa.Array.from_buffers(
        pa.binary(), len(offsets) - 1, [None, pa.py_buffer(byte_offsets), pa.py_buffer(matrix)]
    )
