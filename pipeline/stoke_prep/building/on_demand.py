"""`on_demand`: a forecast's valid and test rows, built as they are ranked. Nothing is written."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from stoke_common.arrays import Ints, slices
from stoke_common.console import log
from stoke_common.facts import SPLITS, Facts
from stoke_common.options import keywords_for, optional_whole, takes
from stoke_common.resources import available_cores
from stoke_common.task import Task
from stoke_prep import candidates
from stoke_prep.building.in_memory import forecast_catalog
from stoke_prep.building.request import source_of, task_settings, tree_settings
from stoke_prep.building.split_rows import RowGroup, SplitRows
from stoke_prep.building.splits import read_splits
from stoke_prep.options import OnDemandOptions
from stoke_prep.shards import Batch, Manifest, RowSource
from stoke_prep.shards.manifest import check_split, unstored_splits
from stoke_read.graph import Graph
from stoke_read.options import SplitOptions

_FACTS_AT_ONCE = 1 << 18


@takes(OnDemandOptions)
def on_demand(asked: OnDemandOptions) -> RowSource:
    """Return the valid and test rows of `build(task="forecast")`. They are built as they are read, and never stored.

    Give them to `stoke_train.evaluate` as `shards`. This is `stoke-eval --dataset` or `--input`.
    """
    dataset = asked.dataset
    options = SplitOptions(**keywords_for(SplitOptions, asked), split=asked.split, split_by=asked.split_by)
    threads = optional_whole("--threads", asked.threads, 1)
    visibility, _ = task_settings(Task.FORECAST, asked.horizon, None, asked.split_by)
    source = source_of(dataset, asked.input, options, Task.FORECAST)
    graph = read_splits(dataset, source, options, Task.FORECAST)
    if graph.lost_order:
        log.warning("%s", graph.lost_order)
    budget = tree_settings(None, "wide", None, None, None).budget
    assert budget is not None
    manifest = replace(
        forecast_catalog(graph, options, candidates.CURRENT.manifest_keys(), budget).manifest,
        dataset=dataset,
        headers=graph.headers,
        synthetic=dataset == "demo",
        horizon=visibility.horizon,
        shards=unstored_splits(valid=2 * len(graph.facts["valid"]), test=2 * len(graph.facts["test"])),
    )
    return _RowsOnDemand(graph, manifest, Path(dataset or source.title), source.paths, threads or available_cores())


class _RowsOnDemand(RowSource):
    def __init__(self, graph: Graph, manifest: Manifest, name: Path, input_files: list[Path], threads: int) -> None:
        self.input_files = input_files
        self._graph = graph
        self.manifest = manifest
        self.folder = name
        self._threads = threads
        self.entities = list(graph.entities)
        self.relations = list(graph.relations)
        self._kept_builder: Callable[[], SplitRows] | None = None

    def _columns_of_facts(self, split: str | None, names: tuple[str, ...]) -> Iterator[Ints]:
        for name_of_split in SPLITS if split is None else [check_split(split)]:
            facts = self._graph.facts[name_of_split]
            for part in slices(len(facts), _FACTS_AT_ONCE):
                yield np.stack([getattr(facts, name)[part] for name in names], axis=1, dtype=np.int32)

    def events(self, split: str | None = None) -> Facts:
        graph = self._graph
        if split == "train" and graph.train_events is not None:
            return graph.facts["train"].repeated(graph.train_events)
        return graph.events() if split is None else graph.facts[check_split(split)]

    def _new_builder(self) -> SplitRows:
        """Index the facts. This takes most of the memory that ranking needs."""
        manifest = self.manifest
        no_train = self._graph.facts["train"][:0]
        return SplitRows(self._graph, no_train, manifest.tree, manifest.visibility, candidates.CURRENT, self._threads)

    @contextmanager
    def keeping_index(self) -> Iterator[None]:
        kept_before = self._kept_builder
        self._kept_builder = kept_before or cache(self._new_builder)
        try:
            yield
        finally:
            self._kept_builder = kept_before

    def select(self, split: str, rows: Ints) -> Iterator[Batch]:
        """Yield the rows with these numbers. A row group for each thread is built ahead."""
        builder = self._kept_builder() if self._kept_builder else self._new_builder()
        ends = np.searchsorted(rows, [group.numbers[-1] for group in builder.groups(split)], side="right")
        parts = filter(len, np.split(rows, ends))
        groups = (RowGroup(split, numbers, np.zeros(len(numbers), bool)) for numbers in parts)
        with ThreadPoolExecutor(self._threads) as pool:
            ahead = deque(pool.submit(builder.build, group) for group in islice(groups, self._threads))
            while ahead:
                yield ahead.popleft().result()
                ahead.extend(pool.submit(builder.build, group) for group in islice(groups, 1))
