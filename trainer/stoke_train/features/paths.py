"""Paths of two steps, from a query's subject through an object of its tree to a candidate.

The fact that a query does without joins its subject to an object. No path passes through the subject or ends there,
so none can use that fact. Shapes: B queries, S slots (see `candidates`), K candidates.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stoke_common.arrays import Floats, Ints, ranges
from stoke_train.config.families import FeatureSettings
from stoke_train.features.counts import Counts, Named, Queries
from stoke_train.features.sparse import places, relation_and_entity

LASTING = ("paths_via_rare", "paths_via_recent")
DATED = ("paths_both_today", "paths_today", "paths_near", "paths_via_partner", "paths_as_asked")
OF_SLOTS_ALONE = ("answer_today", "answer_nearby", "asked_of_subject", "inverse_of_subject")


class LastingPaths:
    """Second steps at any time. One sum favours objects with few facts, the other those with recent branches."""

    def __init__(
        self, counts: Counts, queries: Queries, row: Ints, entity: Ints, degree: Floats, recent: Floats
    ) -> None:
        self._counts, self._subject = counts, queries.subject
        self._via, via = np.unique(entity, return_inverse=True)
        rare = (1 + degree) ** -0.5 * (entity != queries.subject[row])
        by_name = {"paths_via_rare": 4 * rare, "paths_via_recent": 8 * np.sqrt(rare * recent) * recent.clip(max=1)}
        weights = np.zeros((len(self._via) + 1, len(LASTING), len(queries.subject)), np.float32)
        weights[via, :, row] = np.stack([by_name[name] for name in LASTING], axis=1)
        self._weights = torch.from_numpy(weights.reshape(len(weights), -1))
        sums = self._sums(self._via).numpy()[via, :, row].T * (entity != queries.subject[row])
        self.slot_features: Named = dict(zip(LASTING, sums, strict=True))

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
        ).view(len(entities), len(LASTING), len(self._subject))

    def grid(self, entities: Ints, out: Named) -> None:
        """Fill [B, K] for each."""
        for name, sums in zip(LASTING, self._sums(entities).unbind(1), strict=True):
            torch.from_numpy(out[name]).copy_(sums.T)
            out[name] *= entities != self._subject[:, None]


class DatedPaths:
    """Second steps near the query's time. All its features are 0 where the counts do not keep the facts."""

    def __init__(
        self,
        counts: Counts,
        queries: Queries,
        row: Ints,
        entity: Ints,
        own: Named,
        near: Floats,
        scales: FeatureSettings,
    ) -> None:
        """`own` holds the slots' counts, and `near` the nearness of each one's nearest branch: 1 / (1 + distance)."""
        self._num_entities = counts.num_entities
        self.slot_features: Named = {name: np.zeros(len(row), np.float32) for name in (*DATED, *OF_SLOTS_ALONE)}
        self._row = self._end = row[:0]
        self._weights: Named = dict.fromkeys(DATED, np.zeros(0, np.float32))
        if counts.events is None or not len(row):
            return
        subject, asked, time = queries.subject[row], queries.relation[row], queries.time[row]
        left = np.full((len(row), 4), -1) if queries.without is None else queries.without[row]
        left_here = (left[:, 1] >= 0) & (left[:, 2] == entity)
        (first,), (last,) = counts.around(entity, time, np.array([scales.path_reach]))
        crowd = last - first - (left_here & (abs(left[:, 3] - time) <= scales.path_reach))
        lengths = (last - first) * ((crowd <= scales.crowd) & (entity != subject))
        slot, at = np.repeat(np.arange(len(row)), lengths), ranges(first, lengths)
        onward = np.flatnonzero(counts.events[1].take(at) != subject.take(slot))
        slot = slot.take(onward)
        relation, end, when = counts.events.take(at.take(onward), axis=1)

        closeness = (1 / (1 + abs(when - time.take(slot)))).astype(np.float32)
        today = closeness == 1
        share = np.sqrt((1 + own["facts_with_subject"]) / (1 + own["facts"]))
        spread = crowd.clip(1).astype(np.float32) ** -0.5
        self._row, self._end = row.take(slot), end
        weights = {
            "paths_both_today": today * (near == 1).take(slot),
            "paths_today": today * (4 * share).take(slot),
            "paths_near": closeness * (8 * near * spread).take(slot),
            "paths_via_partner": (16 * share * spread).take(slot),
            "paths_as_asked": closeness * (relation == asked.take(slot)) * (4 * spread).take(slot),
        }
        self._weights = {name: weight.astype(np.float32, copy=False) for name, weight in weights.items()}
        slots, ends = row * counts.num_entities + entity, self._row * counts.num_entities + end
        target = np.searchsorted(slots, ends).clip(max=len(slots) - 1)
        inside = np.flatnonzero(slots.take(target) == ends)
        for name, weight in self._weights.items():
            np.add.at(self.slot_features[name], target.take(inside), weight.take(inside))

        # Of the slot itself: how often others asked the same of it today and nearby, and how often the subject has
        # had the query's relation with it, each way.
        answers = relation == counts.inverse(asked).take(slot)
        self.slot_features["answer_today"][:] = np.bincount(slot, answers & today, len(row))
        self.slot_features["answer_nearby"][:] = np.bincount(slot, answers, len(row))
        for name, kind in (("asked_of_subject", asked), ("inverse_of_subject", counts.inverse(asked))):
            gone = (left[:, 1] == kind) | ((entity == subject) & (left[:, 1] == counts.inverse(kind)))
            stated = counts.triples.cells(subject, relation_and_entity(kind, entity))
            self.slot_features[name][:] = stated - (left_here & gone)

    def grid(self, entities: Ints, out: Named) -> None:
        """Fill [B, K] for each of `DATED`."""
        column = places(entities, self._num_entities).take(self._end)
        wanted = np.flatnonzero(column < len(entities))
        cell = self._row.take(wanted) * len(entities) + column.take(wanted)
        for name, weight in self._weights.items():
            out[name][:] = 0
            np.add.at(out[name].reshape(-1), cell, weight.take(wanted))
