"""Writing a graph's rows as Parquet, on every core, a row group at a time."""

import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from tqdm import tqdm

from stoke_common.arrays import Ints, offsets_of
from stoke_common.console import log
from stoke_common.files import sha256, sync
from stoke_prep.building.answers import OtherAnswers, too_many_to_store
from stoke_prep.inputs.graph import Graph
from stoke_prep.shards import SCHEMA, Batch
from stoke_prep.shards.batch import QUERY_COLUMNS, TREE_COLUMNS
from stoke_prep.shards.manifest import SPLITS, ShardFile, TreeSettings
from stoke_prep.shards.reader import FORECAST_SCHEMA
from stoke_prep.trees.candidates import CROWD
from stoke_prep.trees.rows import RowBuilder
from stoke_prep.trees.sight import known_facts, left_out

UNLISTED = "answers_unlisted"  # among the statistics, the share of rows whose `other_answers` is null
ROWS_PER_GROUP = 16_384
_GROUPS_PER_FILE = 4
_VALUES_PER_GROUP = 1 << 22  # long trees and long lists of answers make for smaller groups
_LONG_TREE = 1000
_LARGE_FORECAST = 500_000  # rows, past which a tenth less disk is worth a slower build


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def write_trees(
    folder: Path, graph: Graph, settings: TreeSettings, horizon: int | None, train_facts: Ints, seed: int, threads: int
) -> tuple[dict[str, list[ShardFile]], dict[str, dict[str, float]]]:
    """Write the shards of every split, with train's from `train_facts`. Returns each split's files and statistics."""
    builder = RowBuilder(known_facts(graph.facts, horizon), graph.entities, graph.relations, settings, horizon, threads)
    asked, forecast = graph.facts | {"train": train_facts}, horizon is not None
    if forecast:  # a forecast's loss leaves a train query's other answers out too
        train = graph.facts["train"]
        others = OtherAnswers(graph, None, train[train[:, 3] >= train_facts[:, 3].min()])
    else:
        others = OtherAnswers(graph, builder.trees.by_relation, train_facts)
    _warn_of_long_trees(builder, graph)
    group_rows = min(ROWS_PER_GROUP // (4 if forecast else 1), _VALUES_PER_GROUP // builder.trees.longest)
    schema, rows = FORECAST_SCHEMA if forecast else SCHEMA, 2 * sum(map(len, asked.values()))
    integers = [field.name for field in schema if field.type != pa.binary()]

    crowded: dict[str, NDArray[np.bool_]] = {}  # for each split whose rows have other answers

    def queries_of(split: str, numbers: Ints) -> Ints:
        """Query 2i asks for the object of fact i, and query 2i + 1 for its subject."""
        queries, inverse = asked[split].take(numbers >> 1, axis=0), (numbers & 1).astype(bool)
        queries[inverse] = queries[inverse][:, [2, 1, 0, 3]] + np.array([0, len(graph.relations), 0, 0], np.int32)
        return queries

    def write_file(split: str, name: str, groups: list[Ints]) -> tuple[ShardFile, Counter[str]]:
        totals: Counter[str] = Counter()
        with (
            pa.OSFile(str(folder / name), "wb") as sink,
            pq.ParquetWriter(
                sink,
                schema,
                compression="zstd",
                compression_level=7 if forecast and rows > _LARGE_FORECAST else 1,
                use_dictionary=False,
                column_encoding={
                    name + ".list.element" * (name not in QUERY_COLUMNS): "BYTE_STREAM_SPLIT" for name in integers
                },
                write_statistics=list(QUERY_COLUMNS),
            ) as writer,
        ):
            for numbers in groups:
                queries = queries_of(split, numbers)
                batch, unlisted = builder.build(queries, left_out(split, queries, horizon)), None
                if split in crowded:
                    too_many = crowded[split][numbers]
                    batch = others.add_to(batch, queries, ~too_many)
                    if too_many.any():
                        unlisted = too_many
                        totals[UNLISTED] += int(too_many.sum())
                    totals["answer_in_tree"] += int(batch.answer_in_tree().sum())
                if batch.candidates:
                    totals["mean_candidates"] += len(batch.candidates.entity)
                    totals["answer_in_candidates"] += int(batch.answer_in_candidates().sum())
                totals["mean_length"] += len(batch.tokens)
                totals["empty_trees"] += int((batch.lengths == 5).sum())  # [CLS], the query's three, [SEP]
                writer.write_batch(_to_arrow(batch, unlisted))
        sync(folder / name)
        return ShardFile(name, sum(map(len, groups)), sha256(folder / name)), totals

    jobs = []
    for split in SPLITS:
        numbers = np.arange(2 * len(asked[split]), dtype=np.int32)
        if not len(numbers):
            continue
        (folder / split).mkdir()
        if split == "train":
            np.random.default_rng(seed).shuffle(numbers)
        if split == "train" and not forecast:
            edges = [*range(0, len(numbers), group_rows), len(numbers)]
        else:
            bounds = others.bounds(queries_of(split, np.arange(len(numbers), dtype=np.int32)))
            # A query with many answers tends to have as many candidates, each with its features.
            weights = np.minimum(bounds[numbers], CROWD) * 15 * forecast + bounds[numbers]
            edges, crowded[split] = list(_group_edges(weights, group_rows)), too_many_to_store(bounds)
        groups = [numbers[low:high] for low, high in pairwise(edges)]
        for part, first in enumerate(range(0, len(groups), _GROUPS_PER_FILE)):
            jobs.append((split, f"{split}/part-{part:05}.parquet", groups[first : first + _GROUPS_PER_FILE]))

    files: dict[str, list[ShardFile]] = {split: [] for split in SPLITS}
    totals: dict[str, Counter[str]] = {split: Counter() for split, _, _ in jobs}
    with (
        ThreadPoolExecutor(threads) as pool,
        tqdm(total=rows, desc="Trees", unit=" queries", unit_scale=True, leave=False, disable=None) as bar,
    ):
        try:
            for (split, _, _), (file, counted) in zip(jobs, pool.map(lambda job: write_file(*job), jobs), strict=True):
                files[split].append(file)
                totals[split].update(counted)
                bar.update(file.rows)
        finally:
            pool.shutdown(cancel_futures=True)
    return files, {
        split: {name: total / (2 * len(asked[split])) for name, total in counted.items()}
        for split, counted in totals.items()
    }


def _warn_of_long_trees(builder: RowBuilder, graph: Graph) -> None:
    """Said before the work, from a sample."""
    if builder.trees.longest > _LONG_TREE:
        train = graph.facts["train"]
        lengths = builder.build(train[:: -(-len(train) // 128)]).lengths
        if lengths.max() > _LONG_TREE:
            log.warning(
                "These trees are long: about %.0f tokens on average, and %d or more at most, where the paper's have "
                "about 50. The build writes some %.0f million tokens, and an encoder's memory and time grow with the "
                "square of the length. Consider a lower --window, --facts-per-step or --budget.",
                lengths.mean(), lengths.max(), 2e-6 * lengths.mean() * sum(map(len, graph.facts.values())),
            )  # fmt: skip


def _group_edges(answers: Ints, group_rows: int) -> Iterator[int]:
    before, row = offsets_of(answers), 0
    while row < len(answers):
        yield row
        row = min(row + group_rows, int(np.searchsorted(before, before[row] + _VALUES_PER_GROUP, side="right")) - 1)
    yield row


def _to_arrow(batch: Batch, unlisted: NDArray[np.bool_] | None) -> pa.RecordBatch:
    """Wrap the kernels' buffers without a copy."""

    def flat(values: Ints) -> pa.Array:
        return pa.Array.from_buffers(pa.int32(), len(values), [None, pa.py_buffer(values)])

    columns = {name: flat(getattr(batch, name)) for name in QUERY_COLUMNS}
    for name in TREE_COLUMNS:
        columns[name] = pa.ListArray.from_arrays(flat(batch.offsets), flat(getattr(batch, name)))
    nulls = None if unlisted is None else pa.array(unlisted)
    columns["other_answers"] = pa.ListArray.from_arrays(
        flat(batch.other_offsets), flat(batch.other_answers), mask=nulls
    )
    if not batch.candidates:
        return pa.RecordBatch.from_pydict(columns, SCHEMA)
    offsets, entity, features, query_features = batch.candidates
    columns["candidates"] = pa.ListArray.from_arrays(flat(offsets.astype(np.int32)), flat(entity))
    for name, rows, matrix in (
        ("features", offsets, features),
        ("query_features", np.arange(len(offsets)), query_features),
    ):
        buffers = [None, pa.py_buffer((rows * matrix.shape[1]).astype(np.int32)), pa.py_buffer(matrix)]
        columns[name] = pa.Array.from_buffers(pa.binary(), len(batch), buffers)
    return pa.RecordBatch.from_pydict(columns, FORECAST_SCHEMA)
