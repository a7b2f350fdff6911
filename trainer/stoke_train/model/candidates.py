"""The copy head's inputs, made on the host from a batch and the counts.

A *slot* is one distinct object of one tree. Every other candidate is *outside* that tree.
Shapes: B queries, N branches, P distinct (query's relation, branch's relation), S slots, K outside candidates.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_prep.shards import Batch
from stoke_prep.shards.batch import Ints
from stoke_train.model.counts import FEATURES, Counts, Floats, Queries

_DISTANCES = np.array([1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 22, 32, 48, 72, 110, 170, 260, 400, 750, 1500, 6000, 50000])
TIMINGS = 3 * (2 * len(_DISTANCES) + 1)
_PATHS = 2
OUTSIDE_FEATURES = FEATURES + _PATHS
SLOT_FEATURES = FEATURES + _PATHS


class Slots(NamedTuple):
    subject: Tensor  # [B]
    relation: Tensor  # [B]
    subject_features: Tensor  # [B, FEATURES]
    pair_query: Tensor  # [P]: the query's relation
    pair_branch: Tensor  # [P]: the branch's relation
    branch_pair: Tensor  # [N], into P
    branch_timing: Tensor  # [N]: signed, log-spaced distance, crossed with same, inverse or other relation
    branch_slot: Tensor  # [N], into S
    row: Tensor  # [S], ascending
    entity: Tensor  # [S]
    features: Tensor  # [S, SLOT_FEATURES]


class Outside(NamedTuple):
    entity: Tensor  # [K]
    features: Tensor  # [OUTSIDE_FEATURES, B, K]


class Sample(NamedTuple):
    """The outside candidates of a training step, and where the answers are."""

    outside: Outside
    correction: Tensor  # [B, K]: minus the log of the chance to be drawn; -inf where it is no outside candidate
    answer: Tensor  # [B], into the slots' logits followed by the flattened outside logits


class Candidates:
    def __init__(self, batch: Batch, without: Ints | None, counts: Counts, num_relations: int) -> None:
        self._counts, self._answer = counts, batch.answer
        self._queries = queries = Queries(batch.subject, batch.relation, batch.time, without)
        num_entities, size = len(counts.degree), len(batch)
        row, relation, target, displacement = batch.branches(num_entities)
        slots, branch_slot = np.unique(row * num_entities + target, return_inverse=True)
        self._row, self._entity = np.divmod(slots, num_entities)
        asked = batch.relation[row].astype(np.int64)
        pairs, branch_pair = np.unique(asked * 2 * num_relations + relation, return_inverse=True)
        kind = (relation == asked) + 2 * (abs(relation - asked) == num_relations)
        bucket = np.sign(displacement) * np.searchsorted(_DISTANCES, abs(displacement), side="right")
        features = counts.pairwise(
            queries, np.concatenate([np.arange(size), self._row]), np.concatenate([batch.subject, self._entity])
        )

        # Paths of two steps: the subject, an object of its tree, the candidate. One sum favours objects with few
        # facts, the other recent ones. The left-out fact joins the subject to an object, so keeping the subject
        # from both later places keeps that fact off every path.
        self._via, via = np.unique(self._entity, return_inverse=True)
        rare = np.exp(-0.5 * features[-4, size:]) * (self._entity != batch.subject[self._row])
        recent = np.bincount(branch_slot, 1 / (1.0 + abs(displacement)), len(slots))
        weights = np.zeros((len(self._via) + 1, _PATHS, size), np.float32)
        weights[via, 0, self._row] = 4 * rare
        weights[via, 1, self._row] = 8 * np.sqrt(rare) * np.sqrt(recent) * recent.clip(max=1)
        self._weights = weights.reshape(len(weights), -1)
        paths = counts.paths(self._via, self._weights, self._via).reshape(-1, _PATHS, size)[via, :, self._row]
        paths = np.log1p(paths) * (self._entity != batch.subject[self._row])[:, None]

        self.slots = Slots(
            torch.tensor(batch.subject),
            torch.tensor(batch.relation),
            torch.from_numpy(features[:, :size].T.copy()),
            *map(torch.from_numpy, np.divmod(pairs, 2 * num_relations)),
            torch.from_numpy(branch_pair),
            torch.from_numpy(3 * (bucket + len(_DISTANCES)) + kind),
            torch.from_numpy(branch_slot),
            torch.from_numpy(self._row),
            torch.from_numpy(self._entity),
            torch.from_numpy(np.concatenate([features[:, size:].T, paths], axis=1)),
        )

    def outside(self, entities: Ints) -> Outside:
        paths = self._counts.paths(self._via, self._weights, entities).T.reshape(_PATHS, -1, len(entities))
        paths = np.log(paths + 1) * (entities != self._queries.subject[:, None])
        features = np.concatenate([self._counts.grid(self._queries, entities), paths])
        return Outside(torch.from_numpy(entities), torch.from_numpy(features))

    def sample(self, chance: Floats, rng: np.random.Generator) -> Sample:
        """Draw each entity with its `chance`. Weighted by the inverse, they estimate the softmax's sum without bias."""
        drawn = rng.random(len(chance), np.float32) < chance
        found = np.flatnonzero(self._entity == self._answer[self._row])
        missing = np.setdiff1d(np.arange(len(self._answer)), self._row[found])
        entities = np.union1d(np.flatnonzero(drawn), np.append(self._answer[missing], 0))
        correction = np.where(drawn[entities], -np.log(chance[entities]), -np.inf)
        correction = np.tile(correction, (len(self._answer), 1))
        column = np.searchsorted(entities, self._entity).clip(max=len(entities) - 1)
        in_tree = entities[column] == self._entity
        correction[self._row[in_tree], column[in_tree]] = -np.inf
        column = np.searchsorted(entities, self._answer[missing])
        correction[missing, column] = 0
        answer = np.empty(len(self._answer), np.int64)
        answer[self._row[found]] = found
        answer[missing] = len(self._row) + missing * len(entities) + column
        return Sample(self.outside(entities), torch.from_numpy(correction), torch.from_numpy(answer))


def sampling_chance(counts: Counts, negatives: int) -> Floats:
    """[E]: busy entities are drawn more often. A graph with no more entities than `negatives` draws them all."""
    weight = (counts.degree + 1.0) ** 0.6
    scale = np.inf if len(weight) <= negatives else negatives / weight.sum()
    chance: Floats = np.minimum(1, weight * scale).astype(np.float32)
    return chance
