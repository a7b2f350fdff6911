"""Paths of two steps, from a query's subject through an object of its tree to a candidate.

The fact that a query does without joins its subject to an object. No path passes through the subject or ends there,
so none can use that fact. Shapes: B queries, S slots (see `inputs`), K candidates.
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stoke_common.arrays import Floats, Ints, find_sorted, owners, ranges
from stoke_common.facts import NO_FACT, Facts, Queries
from stoke_common.packed_ids import pack_cell, pack_pair
from stoke_train.config.families import FeatureSettings
from stoke_train.counting.sparse import places
from stoke_train.variants.copy.counts import FactCounts, Named, logarithm

LASTING = ("paths_via_rare", "paths_via_recent")
DATED = ("paths_both_today", "paths_today", "paths_near", "paths_via_partner", "paths_as_asked")
OF_SLOTS_ALONE = ("answer_today", "answer_nearby", "asked_of_subject", "inverse_of_subject")


class LastingPaths:
    """Second steps at any time. One sum favours objects with few facts, the other those with recent branches."""

    def __init__(
        self, counts: FactCounts, queries: Queries, row: Ints, entity: Ints, degree: Floats, recent: Floats
    ) -> None:
        self._counts = counts
        self._subject = queries.subject
        self._via, via = np.unique(entity, return_inverse=True)
        is_subject = entity == queries.subject[row]
        rare = np.where(is_subject, 0, (1 + degree) ** -0.5)
        by_name = {"paths_via_rare": 4 * rare, "paths_via_recent": 8 * np.sqrt(rare * recent) * recent.clip(max=1)}
        weights = np.zeros((len(self._via) + 1, len(LASTING), len(queries.subject)), np.float32)
        weights[via, :, row] = np.stack([by_name[name] for name in LASTING], axis=1)
        self._weights = torch.from_numpy(weights.reshape(len(weights), -1))
        sums = np.where(is_subject, 0, self._sums(self._via).numpy()[via, :, row].T)
        self.slot_features: Named = dict(zip(LASTING, sums, strict=True))

    def _sums(self, entities: Ints) -> Tensor:
        """Return the sums, as [K, LASTING, B]."""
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
        """Fill [B, K] with the `logarithm` of each of `LASTING`."""
        for name, sums in zip(LASTING, self._sums(entities).unbind(1), strict=True):
            torch.from_numpy(out[name]).copy_(torch.from_numpy(logarithm(sums.numpy())).T)
            out[name][entities == self._subject[:, None]] = 0


class DatedPaths:
    """Second steps near the query's time. All its features are 0 where the counts do not keep the facts."""

    def __init__(
        self,
        counts: FactCounts,
        queries: Queries,
        left_out: Facts | None,
        row: Ints,
        entity: Ints,
        slot_counts: Named,
        near: Floats,
        scales: FeatureSettings,
    ) -> None:
        """Find the paths of some slots.

        `slot_counts` holds the slots' counts, and `near` the nearness of each one's nearest branch: 1 / (1 + distance).
        """
        self._num_entities = counts.num_entities
        self.slot_features: Named = {name: np.zeros(len(row), np.float32) for name in (*DATED, *OF_SLOTS_ALONE)}
        self._row = row[:0]
        self._end = row[:0]
        self._weights: Named = dict.fromkeys(DATED, np.zeros(0, np.float32))
        if counts.events is None or not len(row):
            return
        subject = queries.subject[row]
        asked = queries.relation[row]
        time = queries.time[row]
        if left_out is None:
            left_out = replace(queries.as_facts(), relation=np.full(len(queries), NO_FACT))
        left = left_out[row]
        left_here = (left.relation != NO_FACT) & (left.object == entity)
        (first,), (last,) = counts.around(entity, time, np.array([scales.path_reach]))
        crowd = last - first
        crowd[left_here & (abs(left.time - time) <= scales.path_reach)] -= 1
        lengths = np.where((crowd <= scales.crowd) & (entity != subject), last - first, 0)
        slot = owners(lengths)
        at = ranges(first, lengths)
        events = counts.events
        onward = np.flatnonzero(events.object.take(at) != subject.take(slot))
        slot = slot.take(onward)
        at = at.take(onward)
        relation = events.relation.take(at)
        end = events.object.take(at)
        when = events.time.take(at)

        closeness = (1 / (1 + abs(when - time.take(slot)))).astype(np.float32)
        today = closeness == 1
        share = np.sqrt((1 + slot_counts["facts_with_subject"]) / (1 + slot_counts["facts"]))
        spread = crowd.clip(1).astype(np.float32) ** -0.5
        self._row = row.take(slot)
        self._end = end
        weights = {
            "paths_both_today": today & (near == 1).take(slot),
            "paths_today": np.where(today, (4 * share).take(slot), 0),
            "paths_near": closeness * (8 * near * spread).take(slot),
            "paths_via_partner": (16 * share * spread).take(slot),
            "paths_as_asked": np.where(relation == asked.take(slot), closeness * (4 * spread).take(slot), 0),
        }
        self._weights = {name: weight.astype(np.float32, copy=False) for name, weight in weights.items()}
        target, ends_in_tree = find_sorted(pack_cell(row, entity), pack_cell(self._row, end))
        inside = np.flatnonzero(ends_in_tree)
        for name, weight in self._weights.items():
            np.add.at(self.slot_features[name], target.take(inside), weight.take(inside))

        # Of the slot itself: how often others asked the same of it today and nearby, and how often the subject has
        # had the query's relation with it, each way.
        answers = relation == counts.inverse(asked).take(slot)
        self.slot_features["answer_today"][:] = np.bincount(slot, answers & today, len(row))
        self.slot_features["answer_nearby"][:] = np.bincount(slot, answers, len(row))
        for name, kind in (("asked_of_subject", asked), ("inverse_of_subject", counts.inverse(asked))):
            gone = (left.relation == kind) | ((entity == subject) & (left.relation == counts.inverse(kind)))
            stated = counts.triples.cells(subject, pack_pair(kind, entity))
            self.slot_features[name][:] = np.where(left_here & gone, stated - 1, stated)

    def grid(self, entities: Ints, out: Named) -> None:
        """Fill [B, K] with the `logarithm` of each of `DATED`."""
        column = places(entities, self._num_entities).take(self._end)
        wanted = np.flatnonzero(column < len(entities))
        cell = self._row.take(wanted) * len(entities) + column.take(wanted)
        for name, weight in self._weights.items():
            flat = out[name].reshape(-1)
            flat[:] = 0
            np.add.at(flat, cell, weight.take(wanted))
            flat[cell] = logarithm(flat[cell])
