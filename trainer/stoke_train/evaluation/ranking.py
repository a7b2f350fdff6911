"""Filtered ranks (Appendix A), and their metrics. B queries, E entities."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoke_common.arrays import Doubles
from stoke_common.facts import Queries
from stoke_common.files import PathLike
from stoke_prep.shards import Catalog, Shards, StokeError
from stoke_train.evaluation.baselines import Baselines, baselines_of
from stoke_train.evaluation.breakdown import RankedQueries, groupings
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.rank_files import RankingSetup, rank_table, write_ranks
from stoke_train.runs.outputs import PARQUET, check_output

Metrics = dict[str, Any]
_HITS = (1, 3, 10)
METRICS = ("mrr", *(f"hits@{k}" for k in _HITS))


def per_query(ranks: Doubles) -> dict[str, Doubles]:
    """Return what each metric is the mean of."""
    hits = [(ranks <= k).astype(np.float64) for k in _HITS]
    return dict(zip(METRICS, [1 / ranks, *hits], strict=True))


def metrics(ranks: Doubles) -> Metrics:
    means = {name: float(values.mean()) for name, values in per_query(ranks).items()}
    return means | {"queries": len(ranks)}


def baseline_metrics(baselines: Baselines, queries: Queries) -> dict[str, Metrics]:
    """Return each baseline's metrics, with the settings that were chosen for it."""
    return {name: metrics(ranks) | baselines.settings.get(name, {}) for name, ranks in baselines.ranks(queries).items()}


@dataclass(frozen=True)
class Ranking:
    """The rank of each query of a split, or of a subset of them, in the order in which they were ranked."""

    ranks: Doubles
    _queries: RankedQueries
    catalog: Catalog
    _split: str
    _protocol: RankingProtocol
    _calibration: Metrics = field(default_factory=dict)
    _unanswered: int = 0  # how many queries a file of scores lacked
    _chance_error: Callable[[], float] | None = None

    def metrics(self) -> Metrics:
        """Return `mrr`, `hits@1`, `hits@3`, `hits@10` and `queries`, and for a subset `sampled_from`.

        A calibrated model adds `calibration_error` and `temperature`. One that was trained on some of the split's facts
        adds their number, as `overlap_left_out` or `overlap_kept`, or `unchecked` if that cannot be told. All values
        are plain numbers.
        """
        rows = len(self._protocol.rows(self.catalog, self._split))
        of_subset = {"sampled_from": rows} if len(self.ranks) < rows else {}
        return metrics(self.ranks) | of_subset | self._calibration | self._protocol.overlap.notes(self._split)

    def chance_error(self) -> float | None:
        """Return the calibration error of the `chance` that `stoke-predict` shows, or None for a file's scores.

        It asks the model again, about a sample of the queries.
        """
        return self._chance_error() if self._chance_error else None

    @property
    def directions(self) -> str:
        """Return which ends of each fact were ranked: "both", or "object" alone, as TGB does on most of its sets."""
        return self._protocol.directions

    def baselines(self) -> dict[str, Metrics]:
        """Return the metrics of the untrained baselines, on the same queries and among the same candidates.

        They are `recency` and `frequency`, and in a forecast also `last_contact` and `tuned_recency`.
        """
        return self._baselines

    @cached_property
    def _baselines(self) -> dict[str, Metrics]:
        return baseline_metrics(baselines_of(self.catalog, self._protocol), self._queries)

    def breakdown(self) -> dict[str, dict[str, Metrics]]:
        """Return the metrics by `direction`, `answer_in_tree`, `subject_frequency`, `relation` and more.

        Completion has `fact_in_train` and `entity_unseen_in_train`. A forecast has `answer_in_candidates`,
        `entity_new_since_train` and `answer_new_to_subject`.
        """
        return {
            name: {labels[group]: metrics(self.ranks[groups == group]) for group in np.unique(groups)}
            for name, (groups, labels) in groupings(self.catalog, self._queries).items()
        }

    def write(self, path: PathLike) -> None:
        """Write each query and its rank to `path` as Parquet, with ids and names."""
        inputs = [*self.catalog.input_files, *self._protocol.input_files]
        write_ranks(check_output(path, PARQUET, inputs), self.table())

    def table(self, run_id: str | None = None) -> pa.Table:
        setup = RankingSetup.of(self.catalog, self._split, self._protocol.name)
        notes = self._protocol.overlap.notes(self._split)
        if self._unanswered:
            notes["unanswered"] = self._unanswered
        return rank_table(self.catalog, setup, self._queries, self.ranks, run_id, notes)


def check_ranked(shards: Catalog, split: str) -> None:
    if split not in ("valid", "test"):
        raise StokeError(f"Only valid and test can be ranked, not {split!r}: train rows have no filter.")
    if not shards.manifest.rows(split):
        raise StokeError(f"{shards.folder} has no {split} split. Choose the other, or build with one.")


class Evaluator:
    """Ranks anyone's scores for a split: `add` them in row order, a batch at a time, then ask for the `result`.

    Args:
        shards: A shard folder, or its `Shards`.
        split: "valid" or "test".
        filter: Which other true answers to leave out: "time" those of the query's step, "static" all, "raw" none.
        rows: Rank only these: their numbers, in the order of your scores, or a boolean for each row of the split.
            The metrics then have `sampled_from`.
        protocol: "tgb" ranks as TGB does. That may be the objects alone, so give scores for the evaluator's `rows`.
        negatives: One of TGB's files of negative samples, which gives each query its candidates. It implies "tgb".

    Attributes:
        rows (numpy.ndarray): The numbers of the rows that it ranks, in order. `TreeDataset` takes them as its `rows`.
    """

    def __init__(
        self,
        shards: Shards | str | os.PathLike[str],
        split: str,
        *,
        filter: str = "time",
        rows: Iterable[int] | None = None,
        protocol: str | None = None,
        negatives: PathLike | None = None,
    ) -> None:
        self._shards = shards if isinstance(shards, Shards) else Shards(shards)
        self._split = split
        check_ranked(self._shards, split)
        self._protocol = RankingProtocol.asked(self._shards, split, filter, protocol, negatives)
        self._queries: list[RankedQueries] = []
        ranked = self._protocol.rows(self._shards, split)
        numbers = ranked if rows is None else self._shards.row_numbers(split, rows)
        self.rows = numbers
        unranked = np.setdiff1d(numbers, ranked)
        if len(unranked):
            raise StokeError(f"Row {unranked[0]} asks for a subject, and this protocol ranks objects: the even rows.")
        if not len(numbers) or len(np.unique(numbers)) < len(numbers):
            raise StokeError("`rows` must have at least one row, and none twice.")
        self._ranks = np.empty(len(numbers))
        self._done = 0
        if rows is None:
            self._groups = self._shards.select(split, numbers)
        else:
            self._groups = iter([self._shards.take(split, numbers)])
        self._group = next(self._groups)
        self._used = 0

    def add(self, scores: Tensor | NDArray[Any]) -> None:
        """Rank the next rows.

        `scores` is [queries, entities], and higher is better. Give logits, not probabilities.
        """
        scores = scores.detach() if isinstance(scores, Tensor) else torch.from_numpy(np.array(scores))
        entities = self._shards.manifest.num_entities
        left = len(self._ranks) - self._done
        if scores.ndim != 2 or scores.shape[1] != entities or len(scores) > left:
            raise StokeError(f"Expected scores of shape [at most {left}, {entities}], not {list(scores.shape)}.")
        while len(scores):
            if self._used == len(self._group):
                self._group = next(self._groups)
                self._used = 0
            count = min(len(scores), len(self._group) - self._used)
            batch = self._group.take(self._used + np.arange(count))
            rows = slice(self._done, self._done + count)
            self._ranks[rows] = self._protocol.ranks_of_rows(scores[:count], batch)
            self._queries.append(RankedQueries.of(batch))
            scores = scores[count:]
            self._used += count
            self._done = rows.stop

    def result(self) -> Ranking:
        """Return the ranking, once every row has its scores."""
        if self._done < len(self._ranks):
            raise StokeError(f"Only {self._done} of {len(self._ranks)} queries have scores. Add the rest first.")
        return Ranking(self._ranks, RankedQueries.concatenate(self._queries), self._shards, self._split, self._protocol)
