"""The one rule for a rank: the mean of the answer's best and worst place among equal scores. B queries, E entities.

Places are counted in *half places*, so that a tie stays a whole number: a candidate ahead of the answer counts 2, and
one that is level with it counts 1. A model, a baseline and anyone else's scores all come here as `Standings`.
"""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Bools, Doubles, Ints
from stoke_common.true_answers import Lists
from stoke_prep.shards import StokeError

_SCORES_AT_ONCE = 1 << 20


def half_places(score: Tensor, answer_score: Tensor) -> Tensor:
    return (score > answer_score).to(torch.int8) + (score >= answer_score)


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
        return torch.cat([half_places(*block).sum(1, dtype=torch.int32) for block in blocks]).cpu().numpy()

    def of_lists(self, lists: Lists) -> Ints:
        scores = self._scores
        if lists.ids.max(initial=0) == scores.shape[1]:
            scores = torch.cat([scores, scores.amin(1, keepdim=True)], 1)
        row = self._on_device(lists.rows)
        of_each = half_places(scores[row, self._on_device(lists.ids)], self._answer_score[row, 0])
        return lists.sums(of_each.cpu().numpy())
