"""Filtered ranks (Appendix A), and their metrics. B queries, E entities."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoke_common.arrays import Doubles, Ints, owners
from stoke_common.facts import Queries
from stoke_common.files import PathLike
from stoke_common.task import Task
from stoke_prep.shards import Catalog, Shards, StokeError
from stoke_train.evaluation.baselines import baseline_ranks
from stoke_train.evaluation.breakdown import RankedQueries, groupings
from stoke_train.evaluation.filters import Filter
from stoke_train.evaluation.rank_files import Protocol, rank_table, write_ranks
from stoke_train.runs.outputs import PARQUET, check_output

Metrics = dict[str, Any]
_HITS = (1, 3, 10)
METRICS = ("mrr", *(f"hits@{k}" for k in _HITS))
_SCORES_AT_ONCE = 1 << 20


def filtered_ranks(scores: Tensor, answer: Ints, other_offsets: Ints, other_answers: Ints) -> Doubles:
    """[B]: the mean of the answer's best and worst place among equal scores, without the other answers."""
    if scores.amax().isnan():
        raise StokeError("A score is NaN, so there is no rank. If the model diverged, lower --learning-rate.")
    device, rows = scores.device, max(1, _SCORES_AT_ONCE // scores.shape[1])
    target = scores.gather(1, torch.tensor(answer, dtype=torch.long, device=device)[:, None])

    def half_places(rivals: Tensor, own: Tensor) -> Tensor:
        """2 for a rival that is ahead, and 1 for one that is level, so that a tie's half place is a whole number."""
        return (rivals > own).to(torch.int8) + (rivals >= own)

    blocks = zip(scores.split(rows), target.split(rows), strict=True)
    of_all = torch.cat([half_places(*block).sum(1, dtype=torch.int32) for block in blocks])
    row = torch.tensor(owners(np.diff(other_offsets)), device=device)
    others = scores[row, torch.tensor(other_answers, device=device)]
    of_rivals = of_all.index_add(0, row, half_places(others, target[row, 0]).int(), alpha=-1)
    ranks: Doubles = (of_rivals.cpu().numpy() + 1) / 2  # the answer has been counted as level with itself
    return ranks


def per_query(ranks: Doubles) -> dict[str, Doubles]:
    """What each metric is the mean of."""
    return dict(zip(METRICS, [1 / ranks, *((ranks <= k).astype(np.float64) for k in _HITS)], strict=True))


def metrics(ranks: Doubles) -> Metrics:
    return {name: float(values.mean()) for name, values in per_query(ranks).items()} | {"queries": len(ranks)}


def baselines(catalog: Catalog, queries: Queries, filter: Filter) -> dict[str, Metrics]:
    """What a result stands beside."""
    return {name: metrics(ranks) for name, ranks in baseline_ranks(catalog, queries, filter).items()}


@dataclass(frozen=True)
class Ranking:
    """The rank of each query of a split, or of a sample of them, in row order."""

    ranks: Doubles
    _queries: RankedQueries
    _shards: Shards
    _split: str
    _filter: Filter
    _calibration: Metrics = field(default_factory=dict)

    def metrics(self) -> Metrics:
        """`mrr`, `hits@1`, `hits@3`, `hits@10` and `queries`; for a sample, also `sampled_from`.

        A calibrated model adds `calibration_error` and `temperature`, and a forecast its `baselines`. In completion
        all values stay plain numbers, as programs expect of the first release.
        """
        if self._shards.manifest.task == Task.COMPLETE:
            return self.without_baselines()
        return self.without_baselines() | {"baselines": self.baselines()}

    def baselines(self) -> dict[str, Metrics]:
        """The metrics of `recency` and `frequency`, untrained, on the same queries and under the same filter."""
        return self._baselines

    def without_baselines(self) -> Metrics:
        rows = self._shards.manifest.rows(self._split)
        return metrics(self.ranks) | ({"sampled_from": rows} if len(self.ranks) < rows else {}) | self._calibration

    @cached_property
    def _baselines(self) -> dict[str, Metrics]:
        return baselines(self._shards, self._queries, self._filter)

    def breakdown(self) -> dict[str, dict[str, Metrics]]:
        """Metrics by `direction`, `answer_in_tree`, `relation` and more. Empty groups are left out.

        Completion has `fact_in_train` and `entity_unseen_in_train`. A forecast has `answer_in_candidates`,
        `entity_new_since_train` and `answer_new_to_subject`.
        """
        return {
            name: {labels[group]: metrics(self.ranks[groups == group]) for group in np.unique(groups)}
            for name, (groups, labels) in groupings(self._shards, self._queries).items()
        }

    def write(self, path: PathLike) -> None:
        """Write each query and its rank to `path` as Parquet, with ids and names."""
        write_ranks(check_output(path, PARQUET), self.table())

    def table(self, run_id: str | None = None) -> pa.Table:
        protocol = Protocol.of(self._shards, self._split, self._filter.name)
        return rank_table(self._shards, protocol, self._queries, self.ranks, run_id)


def check_ranked(shards: Shards, split: str) -> None:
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
    """

    def __init__(self, shards: Shards | str | os.PathLike[str], split: str, *, filter: str = "time") -> None:
        self._shards, self._split = shards if isinstance(shards, Shards) else Shards(shards), split
        check_ranked(self._shards, split)
        self._filter = Filter(self._shards, filter)
        self._queries: list[RankedQueries] = []
        self._ranks = np.empty(self._shards.manifest.rows(split))
        self._done = 0
        self._groups = self._shards.select(split, np.arange(len(self._ranks)))
        self._group, self._used = next(self._groups), 0

    def add(self, scores: Tensor | NDArray[Any]) -> None:
        """`scores` is [queries, entities] for the next rows; higher is better. Give logits, not probabilities."""
        scores = scores.detach() if isinstance(scores, Tensor) else torch.from_numpy(np.array(scores))
        entities, left = self._shards.manifest.num_entities, len(self._ranks) - self._done
        if scores.ndim != 2 or scores.shape[1] != entities or len(scores) > left:
            raise StokeError(f"Expected scores of shape [at most {left}, {entities}], not {list(scores.shape)}.")
        while len(scores):
            if self._used == len(self._group):
                self._group, self._used = next(self._groups), 0
            count = min(len(scores), len(self._group) - self._used)
            batch, rows = self._group.take(self._used + np.arange(count)), slice(self._done, self._done + count)
            self._ranks[rows] = filtered_ranks(scores[:count], batch.answer, *self._filter.others(batch))
            self._queries.append(RankedQueries.of(batch))
            scores, self._used, self._done = scores[count:], self._used + count, rows.stop

    def result(self) -> Ranking:
        """Once every row has its scores."""
        if self._done < len(self._ranks):
            raise StokeError(f"Only {self._done} of {len(self._ranks)} queries have scores. Add the rest first.")
        return Ranking(self._ranks, RankedQueries.concatenate(self._queries), self._shards, self._split, self._filter)
