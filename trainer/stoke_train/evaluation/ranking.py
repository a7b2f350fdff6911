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

from stoke_common.arrays import Ints
from stoke_prep.shards import Batch, Catalog, Shards, StokeError, both_directions
from stoke_train.evaluation.baselines import baseline_ranks
from stoke_train.evaluation.filters import Filter
from stoke_train.evaluation.rank_files import rank_table, write_ranks
from stoke_train.features.sight import known_facts, last_seen
from stoke_train.features.sparse import key
from stoke_train.runs.outputs import check_output

Metrics = dict[str, Any]
_HITS = (1, 3, 10)
METRICS = ("mrr", *(f"hits@{k}" for k in _HITS))
_SCORES_AT_ONCE = 1 << 20


def filtered_ranks(scores: Tensor, answer: Ints, other_offsets: Ints, other_answers: Ints) -> NDArray[np.float64]:
    """[B]: the mean of the answer's best and worst place among equal scores, without the other answers."""
    if scores.amax().isnan():
        raise StokeError("A score is NaN, so there is no rank. If the model diverged, lower --learning-rate.")
    device, rows = scores.device, max(1, _SCORES_AT_ONCE // scores.shape[1])
    target = scores.gather(1, torch.tensor(answer, dtype=torch.long, device=device)[:, None])

    def halves_ahead(rivals: Tensor, of: Tensor) -> Tensor:
        return (rivals > of).to(torch.int8) + (rivals >= of)

    blocks = zip(scores.split(rows), target.split(rows), strict=True)
    ahead = torch.cat([halves_ahead(*block).sum(1, dtype=torch.int32) for block in blocks])
    row = torch.tensor(np.repeat(np.arange(len(answer)), np.diff(other_offsets)), device=device)
    others = scores[row, torch.tensor(other_answers, device=device)]
    ahead.index_add_(0, row, halves_ahead(others, target[row, 0]).int(), alpha=-1)
    ranks: NDArray[np.float64] = (ahead.cpu().numpy() + 1) / 2  # the answer ties with itself
    return ranks


def per_query(ranks: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """What each metric is the mean of."""
    return dict(zip(METRICS, [1 / ranks, *((ranks <= k).astype(np.float64) for k in _HITS)], strict=True))


def metrics(ranks: NDArray[np.float64]) -> Metrics:
    return {name: float(values.mean()) for name, values in per_query(ranks).items()} | {"queries": len(ranks)}


def baselines(catalog: Catalog, queries: Ints, filter: Filter) -> dict[str, Metrics]:
    """What a result stands beside. `queries` is [B, 4]."""
    return {name: metrics(ranks) for name, ranks in baseline_ranks(catalog, queries, filter).items()}


def describe(batch: Batch) -> Ints:
    """[B, 6]: what a `Ranking` keeps of each query."""
    return np.stack(
        [batch.subject, batch.relation, batch.answer, batch.time, batch.answer_in_tree(), batch.answer_in_candidates()],
        axis=1,
    )


@dataclass(frozen=True)
class Ranking:
    """The rank of each query of a split, or of a sample of them, in row order."""

    ranks: NDArray[np.float64]
    _queries: Ints
    _shards: Shards
    _split: str
    _filter: Filter
    _calibration: Metrics = field(default_factory=dict)

    def metrics(self) -> Metrics:
        """`mrr`, `hits@1`, `hits@3`, `hits@10` and `queries`; for a sample, also `sampled_from`.

        A calibrated model adds `calibration_error` and `temperature`, and a forecast its `baselines`. In completion
        all values stay plain numbers, as programs expect of the first release.
        """
        if self._shards.manifest.horizon is None:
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
        return baselines(self._shards, self._queries[:, :4], self._filter)

    def breakdown(self) -> dict[str, dict[str, Metrics]]:
        """Metrics by `direction`, `answer_in_tree`, `relation` and more. Empty groups are left out.

        Completion has `fact_in_train` and `entity_unseen_in_train`. A forecast has `answer_in_candidates`,
        `entity_new_since_train` and `answer_new_to_subject`.
        """
        inverse, relation = np.divmod(self._queries[:, 1], self._shards.manifest.num_relations)
        questions = {"answer_in_tree": self._queries[:, 4]}
        if self._shards.manifest.horizon is None:
            questions |= {"fact_in_train": self._in_train(), "entity_unseen_in_train": self._new_entity()}
        else:
            questions["answer_in_candidates"] = self._queries[:, 5]
            questions |= {"entity_new_since_train": self._new_entity(), "answer_new_to_subject": self._new_answer()}
        groups = {
            "direction": (inverse, ["object", "subject"]),
            **{name: (values, ["no", "yes"]) for name, values in questions.items()},
            "relation": (relation, self._shards.relations),
        }
        return {
            name: {labels[value]: metrics(self.ranks[values == value]) for value in np.unique(values)}
            for name, (values, labels) in groups.items()
        }

    def _new_entity(self) -> Ints:
        new = np.ones(self._shards.manifest.num_entities, np.int64)
        for chunk in self._shards.fact_chunks("train"):
            new[chunk[:, [0, 2]]] = 0
        either: Ints = new[self._queries[:, 0]] | new[self._queries[:, 2]]
        return either

    def _new_answer(self) -> Ints:
        """Whether the two have no fact, of any relation or direction, that the query sees."""
        pairs, inverse = np.unique(key(self._queries[:, 0], self._queries[:, 2]), return_inverse=True)
        first = np.full(len(pairs), np.iinfo(np.int64).max)
        for chunk in known_facts(self._shards):
            subject, _, target, time = both_directions(chunk, 0).T
            at = np.searchsorted(pairs, key(subject, target)).clip(max=len(pairs) - 1)
            asked = pairs[at] == key(subject, target)
            np.minimum.at(first, at[asked], time[asked])
        new: Ints = (first[inverse] > last_seen(self._queries[:, 3], self._shards.manifest)).astype(np.int64)
        return new

    def _in_train(self) -> Ints:
        def whole(rows: Ints) -> NDArray[np.void]:
            return np.ascontiguousarray(rows, np.int32).view("V16").ravel()

        asked, inverse = np.unique(whole(self._queries[:, :4]), return_inverse=True)
        found = np.zeros(len(asked), np.int64)
        for chunk in self._shards.fact_chunks("train"):
            known = whole(both_directions(chunk, self._shards.manifest.num_relations))
            at = np.searchsorted(asked, known).clip(max=len(asked) - 1)
            found[at[asked[at] == known]] = 1
        return found[inverse]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write each query and its rank as Parquet, with ids and names."""
        write_ranks(check_output(path), self.table())

    def table(self) -> pa.Table:
        return rank_table(self._shards, self._split, self._filter.name, self._queries[:, :4], self.ranks)


def check_ranked(shards: Shards, split: str) -> None:
    if split not in ("valid", "test"):
        raise StokeError(f"Only valid and test can be ranked, not {split!r}: train rows have no filter.")
    if not shards.manifest.rows(split):
        raise StokeError(f"{shards.folder} has no {split} split. Choose the other, or build with one.")


class Evaluator:
    """Ranks anyone's scores for a split: `add` them in row order, a batch at a time, then ask for the `result`."""

    def __init__(self, shards: Shards | str | os.PathLike[str], split: str, *, filter: str = "time") -> None:
        self._shards, self._split = shards if isinstance(shards, Shards) else Shards(shards), split
        check_ranked(self._shards, split)
        self._filter = Filter(self._shards, filter)
        self._queries = np.empty((self._shards.manifest.rows(split), 6), np.int32)
        self._ranks = np.empty(len(self._queries))
        self._done = 0
        self._groups = self._shards.select(split, np.arange(len(self._queries)))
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
            self._queries[rows] = describe(batch)
            scores, self._used, self._done = scores[count:], self._used + count, rows.stop

    def result(self) -> Ranking:
        if self._done < len(self._ranks):
            raise StokeError(f"Only {self._done} of {len(self._ranks)} queries have scores. Add the rest first.")
        return Ranking(self._ranks, self._queries, self._shards, self._split, self._filter)
