"""Writing a graph's rows to shard files. Each file is a task of its own, for a thread or for a cluster's worker."""

import json
import uuid
from collections import Counter
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from stoke_common import resources
from stoke_common.arrays import slices
from stoke_common.console import StokeError, counted, log
from stoke_common.facts import SPLITS
from stoke_common.files import sha256
from stoke_prep.building.output import RECEIPT
from stoke_prep.building.parquet_files import shard_writer
from stoke_prep.building.split_rows import RowGroup, SplitRows
from stoke_prep.shards import Batch
from stoke_prep.shards.manifest import ShardFile
from stoke_prep.shards.reader import schema_of

UNLISTED = "answers_unlisted"  # among the statistics, the fraction of rows whose `other_answers` is null
_GROUPS_PER_FILE = 4
_EMPTY_TREE = 5  # tokens: [CLS], the query's three, [SEP]
# A row nearly always stays within these.
_MOST_BYTES_PER_TOKEN = 16
_MOST_BYTES_OF_CANDIDATES = 16_000
_ROWS_WEIGHED = 1024


class Written(NamedTuple):
    file: ShardFile
    totals: dict[str, int]  # the sums of its statistics
    was_kept: bool  # from a build that was interrupted


class _PlannedFile(NamedTuple):
    path: str
    groups: list[RowGroup]

    @property
    def rows(self) -> int:
        return sum(len(group.numbers) for group in self.groups)


class ShardWriter:
    """This writes `rows` into `folder`. `seed` shuffles train."""

    def __init__(self, rows: SplitRows, folder: Path, seed: int) -> None:
        self._rows = rows
        self.folder = folder.absolute()
        self.planned: list[_PlannedFile] = []
        for split in filter(rows.count, SPLITS):
            (folder / split).mkdir(exist_ok=True)
            groups = rows.groups(split, seed)
            parts = enumerate(slices(len(groups), _GROUPS_PER_FILE))
            self.planned += [
                _PlannedFile(f"{split}/part-{part:05}.parquet", groups[its_groups]) for part, its_groups in parts
            ]

    def check_disk(self, shown: Path) -> None:
        """Refuse shards that will not fit, to judge by a sample of their rows. `shown` is the user's folder."""
        missing = [plan for plan in self.planned if not (self.folder / plan.path).exists()]
        rows = sum(plan.rows for plan in missing)
        free = resources.free_disk(self.folder)
        most = _MOST_BYTES_PER_TOKEN * self._rows.longest_tree
        if self._rows.has_candidates:
            most += _MOST_BYTES_OF_CANDIDATES
        if rows * most <= free:
            return
        groups = [group for plan in missing for group in plan.groups]
        spread = groups[:: 1 + len(groups) // 4]
        some = slice(_ROWS_WEIGHED)
        sample = [
            RowGroup(split, numbers[some], None if flags is None else flags[some]) for split, numbers, flags in spread
        ]
        path = self.folder / "sample"
        self._write(path, sample)
        needed = path.stat().st_size * rows // sum(len(group.numbers) for group in sample)
        path.unlink()
        if needed > free:
            remedy = "Choose another --out"
            if self._rows.visibility.sees_only_the_past:
                remedy += ", lower --max-train-queries, or rank without shards: stoke-eval takes --dataset and --input"
            raise StokeError(
                f"The {rows:,} rows need about {resources.in_words(needed)}, and the disk of {shown} has "
                f"{resources.in_words(free)} free. {remedy}."
            )

    def write(self, number: int) -> Written:
        """Write one of the `planned` files, unless it is there and whole. Two processes may do this at once."""
        plan = self.planned[number]
        path = self.folder / plan.path
        with suppress(OSError, ValueError):
            checksum, totals = json.loads(path.with_suffix(RECEIPT).read_text())
            if checksum == sha256(path):
                return Written(ShardFile(plan.path, plan.rows, checksum), totals, was_kept=True)
        partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
        try:
            totals = self._write(partial, plan.groups)
            checksum = sha256(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        path.with_suffix(RECEIPT).write_text(json.dumps([checksum, totals]))
        return Written(ShardFile(plan.path, plan.rows, checksum), totals, was_kept=False)

    def _write(self, path: Path, groups: list[RowGroup]) -> dict[str, int]:
        totals: Counter[str] = Counter()
        with shard_writer(path, schema_of(self._rows.has_candidates, self._rows.has_intervals)) as write_group:
            for group in groups:
                batch = self._rows.build(group)
                unlisted = group.unlisted
                if unlisted is not None and unlisted.any():
                    totals[UNLISTED] += int(unlisted.sum())
                totals["answer_in_tree"] += int(batch.answer_in_tree().sum())
                totals.update(_sizes(batch))
                write_group(batch, np.zeros(len(batch), bool) if unlisted is None else unlisted)
        return dict(totals)

    def in_threads(self, threads: int) -> Generator[Written, None, None]:
        """Write every file. Closing it drops those that are not begun."""
        largest_first = sorted(range(len(self.planned)), key=lambda number: -self.planned[number].rows)
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(self.write, largest_first)  # so that the threads end together

    def listed(self, files: Iterable[Written]) -> tuple[dict[str, list[ShardFile]], dict[str, dict[str, float]]]:
        """Return each split's files and statistics, as a manifest has them. The `files` may come in any order."""
        by_path = {}
        total = sum(map(self._rows.count, SPLITS))
        with tqdm(total=total, desc="Trees", unit=" queries", unit_scale=True, leave=False, disable=None) as bar:
            for written in files:
                by_path[written.file.path] = written
                bar.update(written.file.rows)
        if kept := sum(written.was_kept for written in by_path.values()):
            log.info("Kept %s of %d, which were finished already.", counted(kept, "shard"), len(by_path))
        shards: dict[str, list[ShardFile]] = {split: [] for split in SPLITS}
        totals: dict[str, Counter[str]] = {split: Counter() for split in filter(self._rows.count, SPLITS)}
        for plan in self.planned:
            shards[plan.groups[0].split].append(by_path[plan.path].file)
            totals[plan.groups[0].split].update(by_path[plan.path].totals)
        statistics = {}
        for split, sums in totals.items():
            statistics[split] = {name: value / self._rows.count(split) for name, value in sums.items()}
        return shards, statistics


def _sizes(batch: Batch) -> dict[str, int]:
    """Return sums, under the names of the means that they become."""
    sums = {}
    if batch.candidates:
        sums["mean_candidates"] = len(batch.candidates.entity)
        sums["answer_in_candidates"] = int(batch.answer_in_candidates().sum())
    return sums | {"mean_length": len(batch.tokens), "empty_trees": int((batch.lengths == _EMPTY_TREE).sum())}
