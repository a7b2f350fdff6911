"""The one rule for a rank: the mean of the answer's best and worst place among equal scores. B queries, E entities.

Places are counted in *half places*, so that a tie stays a whole number: a candidate ahead of the answer counts 2, and
one that is level with it counts 1. A model, a baseline and anyone else's scores all come here as `Standings`.
"""

from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoke_common.arrays import Bools, Doubles, Ints, find_sorted
from stoke_common.packed_ids import pack_cell
from stoke_common.true_answers import Lists
from stoke_prep.shards import StokeError

_SCORES_AT_ONCE = 1 << 20
_UNLISTED = -np.inf


def half_places(score: Tensor, answer_score: Tensor) -> Tensor:
    return (score > answer_score).to(torch.int8) + (score >= answer_score)


def half_places_of_arrays(score: NDArray[Any], answer_score: NDArray[Any]) -> Ints:
    return half_places(torch.from_numpy(score), torch.from_numpy(answer_score)).numpy()


class Standings(Protocol):
    """How the entities stand beside each query's answer. Several scorers may share a first axis of the results."""

    def of_all(self, is_candidate: Bools | None) -> Ints:
        """Return [B]: the half places of all candidates, the answer among them. None takes every entity as one."""

    def of_lists(self, lists: Lists) -> Ints:
        """Return [B]: the half places of each query's own list of entities."""


def filtered_ranks(standings: Standings, other_answers: Lists, is_candidate: Bools | None = None) -> Doubles:
    """Return [B]: each answer's rank among the candidates, without its query's other answers."""
    of_answer = 1  # it is level with itself
    return _rank(standings.of_all(is_candidate) - standings.of_lists(other_answers) - of_answer)


def ranks_among(standings: Standings, rivals: Lists) -> Doubles:
    """Return [B]: each answer's rank beside its query's own rivals."""
    return _rank(standings.of_lists(rivals))


def _rank(half_places_of_rivals: Ints) -> Doubles:
    ranks: Doubles = 1 + half_places_of_rivals / 2
    return ranks


class DenseStandings:
    """The standings by `scores`, [B, E], on any device. In a list, entity E has no facts, and gets the lowest score."""

    def __init__(self, scores: Tensor, answer: Ints) -> None:
        if scores.amax().isnan():
            raise StokeError("A score is NaN, so there is no rank. If the model diverged, lower --learning-rate.")
        self._scores = scores
        self._answer_score = scores.gather(1, self._on_device(answer)[:, None])

    def _on_device(self, ids: Ints) -> Tensor:
        return torch.tensor(ids, dtype=torch.long, device=self._scores.device)

    def of_all(self, is_candidate: Bools | None) -> Ints:
        scores = self._scores
        if is_candidate is not None:
            scores = scores.index_select(1, self._on_device(np.flatnonzero(is_candidate)))
        rows = max(1, _SCORES_AT_ONCE // scores.shape[1])
        blocks = zip(scores.split(rows), self._answer_score.split(rows), strict=True)
        sums = [half_places(*block).sum(1, dtype=torch.int32) for block in blocks]
        return torch.cat(sums).cpu().numpy()

    def of_lists(self, lists: Lists) -> Ints:
        scores = self._scores
        if lists.ids.max(initial=0) == scores.shape[1]:
            scores = torch.cat([scores, scores.amin(1, keepdim=True)], 1)
        row = self._on_device(lists.rows)
        of_each = half_places(scores[row, self._on_device(lists.ids)], self._answer_score[row, 0])
        return lists.sums(of_each.cpu().numpy())


class ListedStandings:
    """The standings by a list of scored entities for each query. Those that it lacks tie below all that it has.

    Each list ascends. An id above E stands for a name that is not in the graph, which takes its place like any other.
    """

    def __init__(self, listed: Lists, scores: Doubles, answer: Ints, num_entities: int) -> None:
        self._listed = listed
        self._num_entities = num_entities
        # A last cell that nothing asks for keeps these from being empty.
        self._cells = np.append(pack_cell(listed.rows, listed.ids), np.iinfo(np.int64).max)
        self._scores = np.append(np.nan_to_num(scores), _UNLISTED)
        self._answer_score = self._score(np.arange(len(answer)), answer)

    def _score(self, row: Ints, entity: Ints) -> Doubles:
        place, is_listed = find_sorted(self._cells, pack_cell(row, entity))
        return np.where(is_listed, self._scores[place], _UNLISTED)

    def _half_places(self, lists: Lists) -> Ints:
        row = lists.rows
        return half_places_of_arrays(self._score(row, lists.ids), self._answer_score[row])

    def of_all(self, is_candidate: Bools | None) -> Ints:
        listed = self._listed
        if is_candidate is None:
            is_candidate = np.ones(self._num_entities, bool)
        is_outsider = listed.ids > self._num_entities
        is_listed_candidate = is_candidate.take(listed.ids, mode="clip") & ~is_outsider
        of_listed = listed.sums(self._half_places(listed) * (is_listed_candidate | is_outsider))
        unlisted = np.count_nonzero(is_candidate) - listed.sums(is_listed_candidate.astype(np.int8))
        places: Ints = of_listed + unlisted * (self._answer_score == _UNLISTED)
        return places

    def of_lists(self, lists: Lists) -> Ints:
        return lists.sums(self._half_places(lists))
