"""Reading a shard folder, a few row groups at a time."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stoke_common.arrays import Bools, Ints, offsets_of
from stoke_common.console import StokeError
from stoke_common.facts import SPLITS
from stoke_common.intervals import INTERVAL_COLUMNS
from stoke_prep.shards.addresses import why_not_a_folder
from stoke_prep.shards.batch import QUERY_COLUMNS, TREE_COLUMNS, Batch, Candidates
from stoke_prep.shards.catalog import Catalog, as_numpy
from stoke_prep.shards.lookups import UnlistedAnswers, named_branches
from stoke_prep.shards.manifest import MANIFEST, check_split
from stoke_prep.shards.rules import KnownFacts, first_fault

SCHEMA = pa.schema(
    [(name, pa.int32()) for name in ("subject", "relation", "time", "answer")]
    + [(name, pa.list_(pa.int32())) for name in TREE_COLUMNS]
    + [("mask_position", pa.int32()), ("other_answers", pa.list_(pa.int32()))]
)
_OF_CANDIDATES = [("candidates", pa.list_(pa.int32())), ("features", pa.binary()), ("query_features", pa.binary())]

Rows = Iterable[int] | Iterable[bool] | Ints
_GROUPS_MIXED = 4
_GROUPS_VERIFIED_AT_ONCE = 2


def schema_of(has_candidates: bool, has_intervals: bool = False) -> pa.Schema:
    of_candidates = _OF_CANDIDATES if has_candidates else []
    of_intervals = [(name, pa.int32()) for name in INTERVAL_COLUMNS] if has_intervals else []
    return pa.schema([*SCHEMA, *of_candidates, *of_intervals])


class _RowGroup(NamedTuple):
    path: str
    number: int
    rows: int


class RowSource(Catalog):
    """Names and facts, with rows that can be ranked: `Shards`, or what `stoke_prep.on_demand` returns."""

    def select(self, split: str, rows: Ints) -> Iterator[Batch]:
        """Yield the `rows` of `split` with these ascending numbers, a row group at a time."""
        raise NotImplementedError

    @contextmanager
    def keeping_index(self) -> Iterator[None]:
        """Within this, rows that are built on demand share one index of the facts. Outside, each read makes its own."""
        yield

    def batches(
        self, split: str, batch_size: int = 512, *, seed: int | None = None, epoch: int = 0, start: int = 0
    ) -> Iterator[Batch]:
        """Yield every row of a split once. Only rows that can be trained on have this."""
        raise NotImplementedError


class Shards(RowSource):
    """A shard folder. Files are memory-mapped and decoded as they are read, so memory does not grow with them.

    Args:
        folder: What `stoke-prep build` wrote.

    Attributes:
        folder (Path): Where it is.
        manifest (Manifest): The keys of its `manifest.json`. `manifest.time.label(step)` spells a step.
        entities (list[str]): The names, by id.
        relations (list[str]): The names, by id.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder)
        if not path.exists():
            raise StokeError(why_not_a_folder(path))
        if not (path / MANIFEST).is_file():
            raise StokeError(f"{path} is not a shard folder: it has no {MANIFEST}. Make one with `stoke-prep build`.")
        super().__init__(path, MANIFEST)
        self._unlisted = UnlistedAnswers(self)

    def verify(self, *, most_rows: int | None = None, splits: Iterable[str] = SPLITS) -> None:
        """Raise a `StokeError` that names each missing, damaged or stray file, or the first row that breaks a rule.

        Rows are checked against the rules of the format, and their trees against the facts that they may see.

        Args:
            most_rows: If a split has more, check only about so many, from evenly spaced row groups. If the folder
                has more facts than this, rows are not compared with them, which would take memory.
            splits: Those to check.
        """
        splits = list(splits)
        of_rows = [file.path for split in splits for file in self.manifest.shards[split]]
        self._check([*self.manifest.tables, *of_rows])
        for split in splits:
            for path in sorted((self.folder / split).glob("[!.]*.parquet")):
                if f"{split}/{path.name}" not in self._checksums:
                    raise StokeError(f"{path} is not in the manifest, yet other readers would load it. Move it away.")
            listed = self.manifest.rows(split)
            stored_rows = sum(group.rows for group in self._row_groups(split))
            if listed != stored_rows:
                raise StokeError(f"{self.folder / MANIFEST} lists {listed} {split} rows, but there are {stored_rows}.")
        if most_rows != 0:
            fits = most_rows is None or self._open("facts.parquet").metadata.num_rows <= most_rows
            known = KnownFacts(self) if fits else None
            for split in splits:
                self._verify_rows(split, known, self._every(split, most_rows))

    def _verify_rows(self, split: str, known: KnownFacts | None, every: int) -> None:
        groups = self._row_groups(split)
        firsts = offsets_of(np.array([group.rows for group in groups], np.int64))

        def verify(group: _RowGroup, first: int) -> None:
            if group.rows and (fault := first_fault(*self._as_stored(group), split, self.manifest, known)):
                rule, row = fault
                raise StokeError(
                    f"{self.folder / group.path}: {split} row {first + row} breaks the format: {rule}. "
                    "Build the folder again. For trees of your own, `stoke-prep build --strategy` keeps every rule."
                )

        with ThreadPoolExecutor(_GROUPS_VERIFIED_AT_ONCE) as pool:
            list(pool.map(verify, groups[::every], firsts[::every].tolist()))

    def digest(self, split: str, most_rows: int | None = None) -> str:
        """Return a SHA-256 of what a split's rows hold, in their order and their row groups.

        Unlike a file's checksum, it does not depend on the library that wrote the file. Runs store it, so it never
        changes.

        Args:
            split: "train", "valid" or "test".
            most_rows: If the split has more, read only about so many, from evenly spaced row groups.
        """
        groups = self._row_groups(split)
        digest = hashlib.sha256(np.array([group.rows for group in groups], "<i8").data)
        read = [group for group in groups[:: self._every(split, most_rows)] if group.rows]
        with ThreadPoolExecutor(_GROUPS_VERIFIED_AT_ONCE) as pool:
            for of_group in pool.map(lambda group: _digest_of(self._as_stored(group)[0]), read):
                digest.update(of_group)
        return digest.hexdigest()

    def _every(self, split: str, most_rows: int | None) -> int:
        """Return the distance between the row groups that make a sample of about `most_rows`."""
        return 1 if most_rows is None else 1 + self.manifest.rows(split) // most_rows

    def batches(
        self, split: str, batch_size: int = 512, *, seed: int | None = None, epoch: int = 0, start: int = 0
    ) -> Iterator[Batch]:
        """Yield every row of a split once.

        Args:
            split: "train", "valid" or "test".
            batch_size: Rows in a batch. Only the last can have fewer.
            seed: None for row order, or else the seed of a shuffle.
            epoch: With the seed, it alone decides the shuffle.
            start: How many batches to skip, without decoding them.
        """
        if batch_size < 1:
            raise ValueError("batch_size must be at least 1")
        groups = self._row_groups(split)
        mixed = 1
        if seed is not None:
            groups = [groups[i] for i in np.random.default_rng([seed, epoch]).permutation(len(groups))]
            mixed = _GROUPS_MIXED
        parts: list[Batch] = []
        skip = start * batch_size
        missing = batch_size
        for first in range(0, len(groups), mixed):
            pool = groups[first : first + mixed]
            rows = sum(group.rows for group in pool)
            if skip >= rows:
                skip -= rows
                continue
            order = np.arange(rows)
            if seed is not None:
                order = np.random.default_rng([seed, epoch, first, 1]).permutation(rows)
            order = order[skip:]
            skip = 0
            decoded = [self._decode(group) for group in pool]
            while len(order):
                chosen = order[:missing]
                order = order[missing:]
                parts.extend(_pick(decoded, chosen))
                missing -= len(chosen)
                if not missing:
                    yield Batch.concatenate(parts)
                    parts = []
                    missing = batch_size
            del decoded
        if parts:
            yield Batch.concatenate(parts)

    def select(self, split: str, rows: Ints) -> Iterator[Batch]:
        """Yield the `rows` of `split` with these ascending numbers, a row group at a time."""
        first = 0
        for group in self._row_groups(split):
            low, high = np.searchsorted(rows, [first, first + group.rows])
            if high > low:
                yield self._decode(group).take(rows[low:high] - first)
            first += group.rows

    def take(self, split: str, rows: Rows) -> Batch:
        """Return the `rows` of `split` with these numbers, in the order given, as one batch."""
        distinct, order = np.unique(self.row_numbers(split, rows), return_inverse=True)
        return Batch.concatenate(list(self.select(split, distinct)) or [Batch.empty()]).take(order)

    def row_numbers(self, split: str, rows: Rows | None) -> Ints:
        """Return `rows` as a checked array. It may be a boolean for each row of the split, and None means all."""
        count = self.manifest.rows(split)
        if rows is None:
            return np.arange(count)
        numbers = np.asarray(list(rows) if isinstance(rows, Iterator | set) else rows)
        if numbers.dtype == bool and numbers.shape == (count,):
            return np.flatnonzero(numbers)
        if numbers.ndim != 1 or (len(numbers) and numbers.dtype.kind not in "iu"):
            raise StokeError(
                f"`rows` must list row numbers, or have a boolean for each of the {count:,} rows of {split}."
            )
        outside = numbers[(numbers < 0) | (numbers >= count)]
        if len(outside):
            raise StokeError(f"There is no row {outside[0]}: {split} has {count:,} rows, counted from 0.")
        return numbers.astype(np.int64)

    def trees(self, split: str, rows: Rows | None = None) -> pa.Table:
        """Return the trees in names and dates: a row for each branch but the query's own.

        The columns are `query` (its row in the split), `subject`, `relation`, `object`, `time`, `displacement` and
        `inverse`. Each fact is in its true direction, so where `inverse` is true, the query's subject is its `object`.

        Args:
            split: "train", "valid" or "test".
            rows: The numbers of the queries to take. By default all.
        """
        numbers = self.row_numbers(split, rows)
        return named_branches(self, self.take(split, numbers), numbers)

    def _row_groups(self, split: str) -> list[_RowGroup]:
        groups: list[_RowGroup] = []
        for file in self.manifest.shards[check_split(split)]:
            metadata = self._open(file.path).metadata
            groups += (_RowGroup(file.path, i, metadata.row_group(i).num_rows) for i in range(metadata.num_row_groups))
        return groups

    def _decode(self, group: _RowGroup) -> Batch:
        batch, is_unlisted = self._as_stored(group)
        return self._unlisted.fill_in(batch, is_unlisted) if is_unlisted.any() else batch

    def _as_stored(self, group: _RowGroup) -> tuple[Batch, Bools]:
        """Return a group's rows, and which of them have too many other answers to list."""
        schema = schema_of(self.manifest.has_candidates, self.manifest.has_intervals)
        table = self._open(group.path).read_row_group(group.number, columns=schema.names, use_threads=False)
        if fault := _column_fault(table, schema):
            raise StokeError(f"{self.folder / group.path} breaks the format: {fault}. Build the folder again.")
        (columns,) = table.combine_chunks().to_batches()
        batch = Batch(
            **{name: as_numpy(columns[name]) for name in (*QUERY_COLUMNS, *INTERVAL_COLUMNS) if name in schema.names},
            **{name: as_numpy(columns[name].flatten()) for name in (*TREE_COLUMNS, "other_answers")},
            offsets=as_numpy(columns["tokens"].offsets),
            other_offsets=as_numpy(columns["other_answers"].offsets),
            candidates=self._candidates(columns) if self.manifest.has_candidates else None,
        )
        if not columns["other_answers"].null_count:
            return batch, np.zeros(len(batch), bool)
        return batch, np.array(columns["other_answers"].is_null().to_pylist())

    def _candidates(self, columns: pa.RecordBatch) -> Candidates:
        def matrix(name: str, rows: int, width: int) -> NDArray[np.uint8]:
            _, offsets, content = columns[name].buffers()
            if np.frombuffer(offsets, np.int32)[len(columns)] != rows * width:
                raise StokeError(f"{self.folder / MANIFEST} names other {name} than the shards hold. Copy it again.")
            return np.frombuffer(content or b"", np.uint8, rows * width).reshape(rows, width)

        entity = as_numpy(columns["candidates"].flatten())
        return Candidates(
            as_numpy(columns["candidates"].offsets),
            entity,
            matrix("features", len(entity), len(self.manifest.features)),
            matrix("query_features", len(columns), len(self.manifest.query_features)),
        )


def _digest_of(batch: Batch) -> bytes:
    """Return a digest of some rows.

    The columns that are left out follow from these and from the facts, by the rules of the format.
    """
    digest = hashlib.sha256()
    of_trees = (batch.offsets, batch.tokens, batch.displacement)
    for column in (*batch.queries.columns(), *of_trees, *(batch.candidates or ())):
        digest.update(np.ascontiguousarray(column, column.dtype.newbyteorder("<")).data)
    return digest.digest()


def _item_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of a list's items. Any other type is returned as it is."""
    return getattr(kind, "value_type", kind)


def _column_fault(table: pa.Table, schema: pa.Schema) -> str | None:
    for wanted in schema:
        if wanted.name not in table.column_names:
            return f"it has no column {wanted.name}"
        column = table[wanted.name]
        if _item_type(column.type) != _item_type(wanted.type) or column.type.num_fields != wanted.type.num_fields:
            return f"its {wanted.name} is {column.type}, not {wanted.type}"
        has_null_items = wanted.type.num_fields and any(chunk.values.null_count for chunk in column.chunks)
        if has_null_items or (column.null_count and wanted.name != "other_answers"):
            return f"its {wanted.name} has a null"
    ends = {name: [chunk.offsets for chunk in table[name].chunks] for name in TREE_COLUMNS}
    unlike = [name for name in TREE_COLUMNS if ends[name] != ends["tokens"]]
    return f"a row's {unlike[0]} is not as long as its tokens" if unlike else None


def _pick(batches: Iterable[Batch], rows: Ints) -> Iterator[Batch]:
    """Yield rows of several batches, numbered as if the batches stood end to end."""
    for batch in batches:
        yield batch.take(rows[(rows >= 0) & (rows < len(batch))])
        rows = rows - len(batch)
