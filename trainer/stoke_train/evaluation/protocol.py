"""Which queries of a split are ranked, and against whom. B queries, E entities."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Bools, Doubles, Ints, owners
from stoke_common.facts import Facts
from stoke_common.files import PathLike
from stoke_common.task import Task
from stoke_common.values import one_of
from stoke_prep.shards import Batch, Catalog, StokeError
from stoke_train.evaluation.filters import Filter
from stoke_train.evaluation.negatives import Negatives

_SCORES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class RankingProtocol:
    """By default both directions of each fact are ranked, among all entities but those that the filter leaves out."""

    filter: Filter
    name: str  # the same for rankings that compare
    objects_only: bool = False  # whether the queries for subjects are left out
    is_candidate: Bools | None = None  # [E], where not every entity is a candidate
    negatives: Negatives | None = None  # each query's own candidates, in place of those
    input_files: tuple[Path, ...] = ()  # the user's files that it was read from

    @classmethod
    def of_all(cls, catalog: Catalog, filter: str = "time") -> Self:
        return cls(Filter(catalog, filter), filter)

    @classmethod
    def asked(cls, catalog: Catalog, split: str, filter: str, protocol: str | None, negatives: PathLike | None) -> Self:
        """From the flags of `stoke-eval`."""
        if protocol is None and negatives is None:
            return cls.of_all(catalog, filter)
        one_of("--protocol", "tgb" if protocol is None else protocol, ("tgb",))
        if catalog.manifest.task != Task.FORECAST:
            raise StokeError("TGB's protocol ranks forecasts. Build with --task forecast --split-by tgb.")
        if filter != "time":
            raise StokeError("TGB's protocol leaves out the true answers of the query's own time. Leave --filter out.")
        is_ever_object = np.zeros(catalog.manifest.num_entities, bool)
        for facts in map(Facts.from_array, catalog.fact_chunks()):
            is_ever_object[facts.object] = True
        tgb = cls(Filter(catalog), "tgb", objects_only=True, is_candidate=is_ever_object)
        if negatives is None:
            return tgb
        file = Negatives(Path(negatives), catalog, split)
        return replace(
            tgb,
            name=f"tgb, negatives {file.id}",
            objects_only=not file.has_subjects,
            is_candidate=None if file.has_subjects or file.lists_answers else is_ever_object,
            negatives=None if file.lists_answers else file,
            input_files=(Path(negatives),),
        )

    def rows(self, catalog: Catalog, split: str) -> Ints:
        """Those of the split that are ranked. Even rows ask for objects."""
        return np.arange(0, catalog.manifest.rows(split), 2 if self.objects_only else 1)

    def ranks(self, scores: Tensor, batch: Batch) -> Doubles:
        """[B], from scores of [B, E]."""
        if self.negatives:
            return _ranks_among(scores, batch.answer, *self.negatives.of(batch.queries))
        offsets, others = self.filter.others(batch)
        if self.is_candidate is None:
            return filtered_ranks(scores, batch.answer, offsets, others)
        column = np.cumsum(self.is_candidate) - 1
        of_candidates = scores.index_select(1, torch.tensor(np.flatnonzero(self.is_candidate), device=scores.device))
        return filtered_ranks(of_candidates, column[batch.answer], offsets, column[others])


def _of_answers(scores: Tensor, answer: Ints) -> Tensor:
    """[B, 1]"""
    if scores.amax().isnan():
        raise StokeError("A score is NaN, so there is no rank. If the model diverged, lower --learning-rate.")
    return scores.gather(1, torch.tensor(answer, dtype=torch.long, device=scores.device)[:, None])


def _half_places(candidates: Tensor, own: Tensor) -> Tensor:
    """2 for a candidate that is ahead, and 1 for one that is level, so that a tie's half place is a whole number."""
    return (candidates > own).to(torch.int8) + (candidates >= own)


def _half_places_of_lists(scores: Tensor, own: Tensor, offsets: Ints, entities: Ints) -> Tensor:
    """[B]: their sum over each query's list of entities."""
    row = torch.tensor(owners(np.diff(offsets)), device=scores.device)
    of_each = _half_places(scores[row, torch.tensor(entities, device=scores.device)], own[row, 0])
    return torch.zeros(len(scores), dtype=torch.int32, device=scores.device).index_add(0, row, of_each.int())


def filtered_ranks(scores: Tensor, answer: Ints, other_offsets: Ints, other_answers: Ints) -> Doubles:
    """[B]: the mean of the answer's best and worst place among equal scores, without the other answers."""
    own, rows = _of_answers(scores, answer), max(1, _SCORES_AT_ONCE // scores.shape[1])
    blocks = zip(scores.split(rows), own.split(rows), strict=True)
    of_all = torch.cat([_half_places(*block).sum(1, dtype=torch.int32) for block in blocks])
    of_candidates = of_all - _half_places_of_lists(scores, own, other_offsets, other_answers)
    ranks: Doubles = (of_candidates.cpu().numpy() + 1) / 2  # the answer has been counted as level with itself
    return ranks


def _ranks_among(scores: Tensor, answer: Ints, offsets: Ints, candidates: Ints) -> Doubles:
    """[B]. The candidate E is an entity without facts, and gets the query's lowest score."""
    with_unknown = torch.cat([scores, scores.amin(1, keepdim=True)], 1)
    of_candidates = _half_places_of_lists(with_unknown, _of_answers(scores, answer), offsets, candidates)
    ranks: Doubles = 1 + of_candidates.cpu().numpy() / 2
    return ranks
