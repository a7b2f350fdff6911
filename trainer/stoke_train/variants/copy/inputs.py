"""The copy head's inputs, made on the host from a batch and the counts.

A *slot* is one distinct object of one tree. Every other candidate is *outside* that tree.
Shapes: B queries, N branches, P distinct (query's relation, branch's relation), S slots, K outside candidates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Floats, Ints, find_sorted
from stoke_common.facts import Facts
from stoke_common.packed_ids import cell_column, cell_row, pack_cell
from stoke_prep.shards import Batch, StokeError
from stoke_train.config.families import FeatureSettings
from stoke_train.variants.copy.counts import FactCounts, count_names, logarithm
from stoke_train.variants.copy.paths import DATED, LASTING, OF_SLOTS_ALONE, DatedPaths, LastingPaths


class FeatureNames(NamedTuple):
    """The features of each kind of input, by name, in the order in which a model reads them."""

    subject: tuple[str, ...]
    outside: tuple[str, ...]
    slot: tuple[str, ...]

    @classmethod
    def of(cls, definition: FeatureSettings) -> "FeatureNames":
        names = definition.features
        counted = count_names(definition.reaches)
        if odd := set(names) ^ {*counted, *LASTING, *DATED, *OF_SLOTS_ALONE}:
            raise StokeError(
                f"The run's features differ from this release's in: {', '.join(sorted(odd))}. Upgrade stoke-tkg."
            )
        outside = tuple(name for name in names if name not in OF_SLOTS_ALONE)
        return cls(tuple(name for name in names if name in counted), outside, names)


def timing_of(displacement: Ints, kind: Ints, distances: Sequence[int]) -> Ints:
    """Cross a signed bucket of distance with a `kind`: 1 for the query's relation, 2 for its inverse, else 0."""
    bucket = np.sign(displacement) * np.searchsorted(distances, abs(displacement), side="right")
    timing: Ints = 3 * (bucket + len(distances)) + kind
    return timing


def timing_buckets(distances: Sequence[int]) -> Tensor:
    """Return the signed bucket of each value that `timing_of` can give."""
    return torch.arange(3 * (2 * len(distances) + 1)) // 3 - len(distances)


class Slots(NamedTuple):
    subject: Tensor  # [B]
    relation: Tensor  # [B]
    subject_features: Tensor  # [B, FeatureNames.subject]
    pair_query: Tensor  # [P]: the query's relation
    pair_branch: Tensor  # [P]: the branch's relation
    branch_pair: Tensor  # [N], into P
    branch_timing: Tensor  # [N]: see `timing_of`
    branch_slot: Tensor  # [N], into S
    row: Tensor  # [S], ascending
    entity: Tensor  # [S]
    features: Tensor  # [S, FeatureNames.slot]


class Outside(NamedTuple):
    entity: Tensor  # [K]
    features: Tensor  # [FeatureNames.outside, B, K]


class NegativeSample(NamedTuple):
    """The outside candidates of a training step, and where the answers are."""

    outside: Outside
    correction: Tensor  # [B, K]: minus the log of the chance to be drawn; -inf where it is no outside candidate
    answer: Tensor  # [B], into the slots' logits followed by the flattened outside logits


def _logarithm(counts: Floats) -> Tensor:
    return torch.from_numpy(logarithm(counts))


class CopyInputs:
    def __init__(self, batch: Batch, left_out: Facts | None, counts: FactCounts, definition: FeatureSettings) -> None:
        self._counts = counts
        self._answer = batch.answer
        self._columns = FeatureNames.of(definition)
        queries = batch.queries
        self._queries = queries
        self._left_out = left_out
        size = len(batch)
        row, relation, target, displacement = batch.branches(counts.num_entities)
        slots, branch_slot = np.unique(pack_cell(row, target), return_inverse=True)
        self._row = cell_row(slots)
        self._entity = cell_column(slots)
        asked = batch.relation[row].astype(np.int64)
        pairs, branch_pair = np.unique(pack_cell(asked, relation), return_inverse=True)
        kind = np.select([relation == asked, relation == counts.inverse(asked)], [1, 2], 0)
        rows = np.concatenate([np.arange(size), self._row])
        entities = np.concatenate([batch.subject, self._entity])
        counted = counts.pairwise(queries, left_out, rows, entities)
        of_slot = {name: values[size:] for name, values in counted.items()}

        nearness = (1 / (1 + abs(displacement))).astype(np.float32)
        recent, near = np.zeros((2, len(slots)), np.float32)
        np.add.at(recent, branch_slot, nearness)
        np.maximum.at(near, branch_slot, nearness)
        self._lasting = LastingPaths(counts, queries, self._row, self._entity, of_slot["facts"], recent)
        self._dated = DatedPaths(counts, queries, left_out, self._row, self._entity, of_slot, near, definition)
        of_slot |= self._lasting.slot_features | self._dated.slot_features

        self.slots = Slots(
            subject=torch.tensor(batch.subject),
            relation=torch.tensor(batch.relation),
            subject_features=_logarithm(np.stack([counted[name][:size] for name in self._columns.subject], axis=1)),
            pair_query=torch.from_numpy(cell_row(pairs)),
            pair_branch=torch.from_numpy(cell_column(pairs)),
            branch_pair=torch.from_numpy(branch_pair),
            branch_timing=torch.from_numpy(timing_of(displacement, kind, definition.distances)),
            branch_slot=torch.from_numpy(branch_slot),
            row=torch.from_numpy(self._row),
            entity=torch.from_numpy(self._entity),
            features=_logarithm(np.stack([of_slot[name] for name in self._columns.slot]).T.copy()),
        )

    def outside(self, entities: Ints) -> Outside:
        features = np.empty((len(self._columns.outside), len(self._answer), len(entities)), np.float32)
        named = dict(zip(self._columns.outside, features, strict=True))
        self._counts.grid(self._queries, self._left_out, entities, named)
        self._lasting.grid(entities, named)
        self._dated.grid(entities, named)
        return Outside(torch.from_numpy(entities), torch.from_numpy(features))

    def sample(self, chance: Floats, rng: np.random.Generator) -> NegativeSample:
        """Draw each entity with its `chance`. Weighted by the inverse, they estimate the softmax's sum without bias."""
        drawn = rng.random(len(chance), np.float32) < chance
        hits = np.flatnonzero(self._entity == self._answer[self._row])
        missing = np.setdiff1d(np.arange(len(self._answer)), self._row[hits])
        entities = np.union1d(np.flatnonzero(drawn), np.append(self._answer[missing], 0))
        correction = np.where(drawn[entities], -np.log(chance[entities]), -np.inf)
        correction = np.tile(correction, (len(self._answer), 1))
        column, in_tree = find_sorted(entities, self._entity)
        correction[self._row[in_tree], column[in_tree]] = -np.inf
        column = np.searchsorted(entities, self._answer[missing])
        correction[missing, column] = 0
        answer = np.empty(len(self._answer), np.int64)
        answer[self._row[hits]] = hits
        answer[missing] = len(self._row) + missing * len(entities) + column
        return NegativeSample(self.outside(entities), torch.from_numpy(correction), torch.from_numpy(answer))


def sampling_chance(counts: FactCounts, negatives: int) -> Floats:
    """Return [E]: busy entities are drawn more often. A graph with no more entities than `negatives` draws them all."""
    weight = (counts.degree + 1.0) ** 0.6
    scale = np.inf if len(weight) <= negatives else negatives / weight.sum()
    chance: Floats = np.minimum(1, weight * scale).astype(np.float32)
    return chance
