"""Paths of two steps, from a query's subject through an object of its tree to a candidate.

The fact that a query does without joins its subject to an object. No path passes through the subject or ends there,
so none can use that fact. Shapes: B queries, S slots (see `candidates`), K candidates.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stoke_prep.shards.batch import Ints, ranges
from stoke_train.model.counts import DEGREE, PAIR, Counts, Floats, Queries, places

LASTING, DATED, SLOT_EXTRAS = 2, 5, 4
_REACH = 3
_CROWD = 512  # an object with more facts than this near the query's time says little, and would cost much


class LastingPaths:
    """Second steps at any time. One sum favours objects with few facts, the other those with recent branches."""

    def __init__(
        self, counts: Counts, queries: Queries, row: Ints, entity: Ints, degree: Floats, recent: Floats
    ) -> None:
        self._counts, self._subject = counts, queries.subject
        self._via, via = np.unique(entity, return_inverse=True)
        rare = (1 + degree) ** -0.5 * (entity != queries.subject[row])
        weights = np.zeros((len(self._via) + 1, LASTING, len(queries.subject)), np.float32)
        weights[via, 0, row] = 4 * rare
        weights[via, 1, row] = 8 * np.sqrt(rare * recent) * recent.clip(max=1)
        self._weights = torch.from_numpy(weights.reshape(len(weights), -1))
        self.slot_features = self._sums(self._via).numpy()[via, :, row].T * (entity != queries.subject[row])

    def _sums(self, entities: Ints) -> Tensor:
        """[K, LASTING, B]"""
        column, neighbour, count = self._counts.pairs.entries(entities)
        via = places(self._via, self._counts.num_entities).take(neighbour)
        shared = np.flatnonzero(via < len(self._via))
        return F.embedding_bag(  # a sparse matrix times a dense one
            torch.from_numpy(via[shared]),
            self._weights,
            torch.from_numpy(np.searchsorted(column[shared], np.arange(len(entities))).astype(np.int32)),
            mode="sum",
            per_sample_weights=torch.from_numpy(np.log1p(count[shared], dtype=np.float32)),
        ).view(len(entities), LASTING, len(self._subject))

    def grid(self, entities: Ints, out: Floats) -> None:
        """Fill [LASTING, B, K]."""
        torch.from_numpy(out).view(-1, len(entities)).copy_(self._sums(entities).flatten(1).T)
        out *= entities != self._subject[:, None]


class DatedPaths:
    """Second steps near the query's time. All its features are 0 where the counts do not keep the facts."""

    def __init__(self, counts: Counts, queries: Queries, row: Ints, entity: Ints, own: Floats, near: Floats) -> None:
        """`own` holds the slots' counts, and `near` the nearness of each one's nearest branch: 1 / (1 + distance)."""
        self._num_entities = counts.num_entities
        self.slot_features = np.zeros((DATED + SLOT_EXTRAS, len(row)), np.float32)
        self._row = self._end = row[:0]
        self._weights = np.zeros((DATED, 0), np.float32)
        if counts.events is None or not len(row):
            return
        subject, asked, time = queries.subject[row], queries.relation[row], queries.time[row]
        left = np.full((len(row), 4), -1) if queries.without is None else queries.without[row]
        left_here = (left[:, 1] >= 0) & (left[:, 2] == entity)
        (first,), (last,) = counts.around(entity, time, np.array([_REACH]))
        crowd = last - first - (left_here & (abs(left[:, 3] - time) <= _REACH))
        lengths = (last - first) * ((crowd <= _CROWD) & (entity != subject))
        slot, at = np.repeat(np.arange(len(row)), lengths), ranges(first, lengths)
        onward = np.flatnonzero(counts.events[1].take(at) != subject.take(slot))
        slot = slot.take(onward)
        relation, end, when = counts.events.take(at.take(onward), axis=1)

        closeness = (1 / (1 + abs(when - time.take(slot)))).astype(np.float32)
        today = closeness == 1
        share, spread = np.sqrt((1 + own[PAIR]) / (1 + own[DEGREE])), crowd.clip(1).astype(np.float32) ** -0.5
        self._row, self._end = row.take(slot), end
        self._weights = np.stack(
            [
                today * (near == 1).take(slot),
                today * (4 * share).take(slot),
                closeness * (8 * near * spread).take(slot),
                (16 * share * spread).take(slot),
                closeness * (relation == asked.take(slot)) * (4 * spread).take(slot),
            ],
            dtype=np.float32,
        )
        slots, ends = row * counts.num_entities + entity, self._row * counts.num_entities + end
        target = np.searchsorted(slots, ends).clip(max=len(slots) - 1)
        inside = np.flatnonzero(slots.take(target) == ends)
        for feature, weights in zip(self.slot_features, self._weights, strict=False):
            np.add.at(feature, target.take(inside), weights.take(inside))

        # Of the slot itself: how often others asked the same of it today and nearby, and how often the subject has
        # had the query's relation with it, each way.
        answers = relation == counts.inverse(asked).take(slot)
        self.slot_features[DATED] = np.bincount(slot, answers & today, len(row))
        self.slot_features[DATED + 1] = np.bincount(slot, answers, len(row))
        for feature, kind in zip(self.slot_features[-2:], (asked, counts.inverse(asked)), strict=True):
            gone = (left[:, 1] == kind) | ((entity == subject) & (left[:, 1] == counts.inverse(kind)))
            feature[:] = counts.triples.cells(subject, kind.astype(np.int64) << 24 | entity) - (left_here & gone)

    def grid(self, entities: Ints, out: Floats) -> None:
        """Fill [DATED, B, K]."""
        column = places(entities, self._num_entities).take(self._end)
        wanted = np.flatnonzero(column < len(entities))
        cell = self._row.take(wanted) * len(entities) + column.take(wanted)
        out[:] = 0
        for feature, weights in zip(out, self._weights, strict=True):
            np.add.at(feature.reshape(-1), cell, weights.take(wanted))
