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
from stoke_train.model.counts import COUNTS, DEGREE, Counts, Floats, Queries
from stoke_train.model.paths import DATED, LASTING, SLOT_EXTRAS, DatedPaths, LastingPaths

_DISTANCES = np.array([1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 22, 32, 48, 72, 110, 170, 260, 400, 750, 1500, 6000, 50000])
TIMINGS = 3 * (2 * len(_DISTANCES) + 1)
OUTSIDE_FEATURES = COUNTS + LASTING + DATED
SLOT_FEATURES = OUTSIDE_FEATURES + SLOT_EXTRAS


class Slots(NamedTuple):
    subject: Tensor  # [B]
    relation: Tensor  # [B]
    subject_features: Tensor  # [B, COUNTS]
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


def _logarithm(counts: Floats) -> Tensor:
    return torch.from_numpy(counts).add_(1).log_()


class Candidates:
    def __init__(self, batch: Batch, without: Ints | None, counts: Counts) -> None:
        self._counts, self._answer = counts, batch.answer
        self._queries = queries = Queries(batch.subject, batch.relation, batch.time, without)
        num_entities, num_relations, size = counts.num_entities, counts.num_relations, len(batch)
        row, relation, target, displacement = batch.branches(num_entities)
        slots, branch_slot = np.unique(row * num_entities + target, return_inverse=True)
        self._row, self._entity = np.divmod(slots, num_entities)
        asked = batch.relation[row].astype(np.int64)
        pairs, branch_pair = np.unique(asked * 2 * num_relations + relation, return_inverse=True)
        kind = (relation == asked) + 2 * (abs(relation - asked) == num_relations)
        bucket = np.sign(displacement) * np.searchsorted(_DISTANCES, abs(displacement), side="right")
        rows, entities = np.concatenate([np.arange(size), self._row]), np.concatenate([batch.subject, self._entity])
        of_subject, of_slot = np.split(counts.pairwise(queries, rows, entities), [size], axis=1)

        nearness = (1 / (1 + abs(displacement))).astype(np.float32)
        recent, near = np.zeros((2, len(slots)), np.float32)
        np.add.at(recent, branch_slot, nearness)
        np.maximum.at(near, branch_slot, nearness)
        self._lasting = LastingPaths(counts, queries, self._row, self._entity, of_slot[DEGREE], recent)
        self._dated = DatedPaths(counts, queries, self._row, self._entity, of_slot, near)
        both = (self._lasting, self._dated)

        self.slots = Slots(
            subject=torch.tensor(batch.subject),
            relation=torch.tensor(batch.relation),
            subject_features=_logarithm(of_subject.T.copy()),
            pair_query=torch.from_numpy(pairs // (2 * num_relations)),
            pair_branch=torch.from_numpy(pairs % (2 * num_relations)),
            branch_pair=torch.from_numpy(branch_pair),
            branch_timing=torch.from_numpy(3 * (bucket + len(_DISTANCES)) + kind),
            branch_slot=torch.from_numpy(branch_slot),
            row=torch.from_numpy(self._row),
            entity=torch.from_numpy(self._entity),
            features=_logarithm(np.concatenate([of_slot, *(paths.slot_features for paths in both)]).T.copy()),
        )

    def outside(self, entities: Ints) -> Outside:
        features = np.empty((OUTSIDE_FEATURES, len(self._answer), len(entities)), np.float32)
        self._counts.grid(self._queries, entities, features[:COUNTS])
        self._lasting.grid(entities, features[COUNTS:-DATED])
        self._dated.grid(entities, features[-DATED:])
        return Outside(torch.from_numpy(entities), _logarithm(features))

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
