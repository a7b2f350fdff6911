"""Writing a graph's rows to shard files, on every core, a row group at a time."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from stoke_common.arrays import Bools, Ints, offsets_of, slices
from stoke_common.console import log
from stoke_common.facts import SPLITS, Facts, Queries
from stoke_common.files import sha256
from stoke_common.task import Task, Visibility
from stoke_prep import candidates
from stoke_prep.building.answers import OtherAnswers, too_many_to_store
from stoke_prep.building.parquet_rows import shard_writer
from stoke_prep.rows import RowBuilder
from stoke_prep.shards import SCHEMA, Batch
from stoke_prep.shards.manifest import ShardFile, TreeSettings
from stoke_prep.shards.reader import FORECAST_SCHEMA
from stoke_prep.trees.own import Strategy
from stoke_read.graph import Graph

UNLISTED = "answers_unlisted"  # among the statistics, the fraction of rows whose `other_answers` is null
ROWS_PER_GROUP = 16_384  # a forecast's groups have a quarter as many
_GROUPS_PER_FILE = 4
_VALUES_PER_GROUP = 1 << 22  # long trees and long lists of answers make for smaller groups
_VALUES_PER_CANDIDATE = 15  # about how many four-byte values its features weigh
_EMPTY_TREE = 5  # tokens: [CLS], the query's three, [SEP]
_LONG_TREE = 1000
_LARGE_FORECAST = 500_000  # rows, past which a tenth less disk is worth a slower build


class _PlannedFile(NamedTuple):
    split: str
    path: str
    groups: list[Ints]  # the numbers of each row group's queries
    unlisted: Bools | None  # for each query of the split, whether it has too many other answers; None if it gets none


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class RowWriter:
    """Writes a row for both directions of each fact of valid and test, and of `train_facts`."""

    def __init__(
        self,
        graph: Graph,
        train_facts: Facts,
        tree: TreeSettings,
        visibility: Visibility,
        threads: int,
        choose: Strategy | None,
    ) -> None:
        self._facts, self._num_relations = graph.facts | {"train": train_facts}, len(graph.relations)
        # A user's function need not be safe under threads, and would gain nothing from them.
        self._visibility, self._threads = visibility, 1 if choose else threads
        self._is_forecast = visibility.task == Task.FORECAST
        self._total_rows = 2 * sum(map(len, self._facts.values()))
        visible = graph.events() if self._is_forecast else graph.facts["train"]
        self._builder = RowBuilder(
            visible,
            graph.entities,
            graph.relations,
            tree,
            visibility,
            threads=threads,
            choose=choose,
            week=graph.time.week,
        )
        if self._is_forecast:
            all_train = graph.facts["train"]
            self._other_answers = OtherAnswers(graph, all_train[all_train.time >= train_facts.time.min()])
        else:
            self._other_answers = OtherAnswers(graph, self._builder.graph.by_relation)
        _warn_of_long_trees(self._builder, graph)

    def write(self, folder: Path, seed: int) -> tuple[dict[str, list[ShardFile]], dict[str, dict[str, float]]]:
        """Returns each split's files and statistics. `seed` shuffles train."""
        splits = [split for split in SPLITS if len(self._facts[split])]
        for split in splits:
            (folder / split).mkdir()
        planned = [file for split in splits for file in self._plan(split, seed)]
        files: dict[str, list[ShardFile]] = {split: [] for split in SPLITS}
        totals: dict[str, Counter[str]] = {split: Counter() for split in splits}
        with (
            ThreadPoolExecutor(self._threads) as pool,
            tqdm(
                total=self._total_rows, desc="Trees", unit=" queries", unit_scale=True, leave=False, disable=None
            ) as bar,
        ):
            try:
                results = pool.map(lambda plan: self._write_file(folder, plan), planned)
                for plan, (file, counted) in zip(planned, results, strict=True):
                    files[plan.split].append(file)
                    totals[plan.split].update(counted)
                    bar.update(file.rows)
            finally:
                pool.shutdown(cancel_futures=True)
        statistics = {
            split: {name: total / (2 * len(self._facts[split])) for name, total in counted.items()}
            for split, counted in totals.items()
        }
        return files, statistics

    def _queries(self, split: str, numbers: Ints) -> Queries:
        """Query 2i asks for the object of fact i, and query 2i + 1 for its subject."""
        fact_number, asks_for_subject = np.divmod(numbers, 2)
        facts = self._facts[split][fact_number]
        pairs = zip(facts.columns(), facts.inverted(self._num_relations).columns(), strict=True)
        return Queries(*(np.where(asks_for_subject, inverse, stated) for stated, inverse in pairs))

    def _plan(self, split: str, seed: int) -> list[_PlannedFile]:
        most_rows = ROWS_PER_GROUP // 4 if self._is_forecast else ROWS_PER_GROUP
        most_rows = min(most_rows, _VALUES_PER_GROUP // self._builder.longest_tree)
        numbers = np.arange(2 * len(self._facts[split]), dtype=np.int32)
        # Train rows are never ranked, but a forecast's loss leaves their other answers out too.
        has_other_answers = split != "train" or self._is_forecast
        bounds = self._other_answers.bounds(self._queries(split, numbers)) if has_other_answers else None
        if split == "train":
            np.random.default_rng(seed).shuffle(numbers)
        if bounds is None:
            groups, unlisted = [numbers[rows] for rows in slices(len(numbers), most_rows)], None
        else:
            values = bounds[numbers]
            if self._is_forecast:  # a query with many answers tends to have as many candidates
                values = values + _VALUES_PER_CANDIDATE * np.minimum(values, candidates.CURRENT.rules.crowd)
            groups = [numbers[low:high] for low, high in pairwise(_group_edges(values, most_rows))]
            unlisted = too_many_to_store(bounds)
        return [
            _PlannedFile(split, f"{split}/part-{part:05}.parquet", groups[own], unlisted)
            for part, own in enumerate(slices(len(groups), _GROUPS_PER_FILE))
        ]

    def _write_file(self, folder: Path, plan: _PlannedFile) -> tuple[ShardFile, Counter[str]]:
        """Returns the file, and the sums of its statistics."""
        schema = FORECAST_SCHEMA if self._is_forecast else SCHEMA
        compression_level = 7 if self._is_forecast and self._total_rows > _LARGE_FORECAST else 1
        totals: Counter[str] = Counter()
        with shard_writer(folder / plan.path, schema, compression_level) as write_group:
            for numbers in plan.groups:
                queries = self._queries(plan.split, numbers)
                batch = self._builder.build(queries, self._visibility.left_out(plan.split, queries))
                unlisted = np.zeros(len(batch), bool)
                if plan.unlisted is not None:
                    unlisted = plan.unlisted[numbers]
                    batch = self._other_answers.add_to(batch, stored=~unlisted)
                    if unlisted.any():
                        totals[UNLISTED] += int(unlisted.sum())
                    totals["answer_in_tree"] += int(batch.answer_in_tree().sum())
                totals.update(_sizes(batch))
                write_group(batch, unlisted)
        return ShardFile(plan.path, sum(map(len, plan.groups)), sha256(folder / plan.path)), totals


def _sizes(batch: Batch) -> dict[str, int]:
    """Sums, under the names of the means that they become."""
    sums = {}
    if batch.candidates:
        sums["mean_candidates"] = len(batch.candidates.entity)
        sums["answer_in_candidates"] = int(batch.answer_in_candidates().sum())
    return sums | {"mean_length": len(batch.tokens), "empty_trees": int((batch.lengths == _EMPTY_TREE).sum())}


def _warn_of_long_trees(builder: RowBuilder, graph: Graph) -> None:
    """Said before the work, from a sample."""
    if builder.longest_tree <= _LONG_TREE:
        return
    train = graph.facts["train"]
    lengths = builder.build(train[:: math.ceil(len(train) / 128)].as_queries()).lengths
    if lengths.max() > _LONG_TREE:
        log.warning(
            "These trees are long: about %.0f tokens on average, and %d or more at most, where the paper's have "
            "about 50. The build writes some %.0f million tokens, and an encoder's memory and time grow with the "
            "square of the length. Consider a lower --window, --facts-per-step or --budget.",
            lengths.mean(), lengths.max(), 2e-6 * lengths.mean() * sum(map(len, graph.facts.values())),
        )  # fmt: skip


def _group_edges(values: Ints, most_rows: int) -> Iterator[int]:
    """Where each row group starts, and the last ends, for rows that hold so many `values` each."""
    before, row = offsets_of(values), 0
    while row < len(values):
        yield row
        first_too_many = int(np.searchsorted(before, before[row] + _VALUES_PER_GROUP, side="right")) - 1
        row = min(row + most_rows, first_too_many)
    yield row
