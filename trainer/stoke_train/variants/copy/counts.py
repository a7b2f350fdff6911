"""Counts over known facts, which the copy head reads beside the tree.

They are sparse: an entry per (entity, time), (entity, entity) and (relation, entity) that occurs. Like a tree, a
query's counts can do without one fact of its subject, which in training is the query's own.

Shapes: B queries, K candidates, S (query, candidate) pairs.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from stoke_common.arrays import Floats, Ints, offsets_of
from stoke_common.facts import NO_FACT, Facts, Queries, inverse_of
from stoke_common.packed_ids import pack_cell, pack_pair
from stoke_train.counting.sparse import SparseCounts, places

Named = dict[str, Floats]  # features, by name


def count_names(reaches: Sequence[int]) -> tuple[str, ...]:
    within = (f"facts_within_{reach}" for reach in reaches)
    return (*within, "facts", "facts_as_answer", "facts_with_subject", "is_subject")


class FactCounts:
    """Of a candidate: `facts_within_N` steps of the query, `facts` in all, `facts_as_answer` to the query's relation,
    `facts_with_subject`, and whether it `is_subject`.
    """

    def __init__(
        self, facts: Iterable[Facts], num_entities: int, num_relations: int, reaches: Sequence[int], keep_facts: bool
    ) -> None:
        """`facts` yields chunks of distinct facts with times from 0.

        `keep_facts` also fills `triples` and `events`, the only parts that grow with the number of facts.
        """
        self.num_entities, self.num_relations = num_entities, num_relations
        self.names, self._reaches = count_names(reaches), np.array(reaches)
        self._within = self.names[: len(reaches)]
        self._times, self._roles, self.pairs, self.triples = (SparseCounts() for _ in range(4))
        self.degree = np.zeros(num_entities, np.int64)
        kept = []
        for chunk in facts:
            both = chunk.in_both_directions(num_relations)
            self._times.add(both.subject, both.time)
            self._roles.add(both.relation, both.object)
            self.pairs.add(both.subject, both.object)
            self.degree += np.bincount(both.subject, minlength=num_entities)
            if keep_facts:
                self.triples.add(both.subject, pack_pair(both.relation, both.object))
                kept.append(both)
        self._before = offsets_of(self._times.counts)
        self.events: Facts | None = None  # in both directions, in the order that `around` indexes
        if keep_facts:
            events = Facts.concatenate(kept)
            self.events = events[np.lexsort((events.object, events.relation, events.time, events.subject))]

    def inverse(self, relation: Ints) -> Ints:
        inverse: Ints = inverse_of(relation, self.num_relations)
        return inverse

    def around(self, entity: Ints, time: Ints, reach: Ints) -> tuple[Ints, Ints]:
        """[len(reach), S] twice: where each entity's facts within each reach of its time start, and end."""
        order = np.argsort(pack_cell(entity, time.clip(0)))  # look-ups in order are several times quicker
        found = np.empty((2, len(reach), len(entity)), np.int64)
        found[..., order] = self._before[
            np.searchsorted(self._times.keys, pack_cell(entity[order], _edges(time[order], reach)))
        ]
        return found[0], found[1]

    def pairwise(self, queries: Queries, left_out: Facts | None, row: Ints, entity: Ints) -> Named:
        """[S] each: the counts of candidate `entity[i]` for query `row[i]`."""
        counts = {name: np.empty(len(row), np.float32) for name in self.names}
        for name, first, last in zip(self._within, *self.around(entity, queries.time[row], self._reaches), strict=True):
            counts[name][:] = last - first
        counts["facts_as_answer"][:] = self._roles.cells(queries.relation[row], entity)
        counts["facts_with_subject"][:] = self.pairs.cells(queries.subject[row], entity)
        self._finish(counts, queries, left_out, row, entity)
        return counts

    def grid(self, queries: Queries, left_out: Facts | None, entities: Ints, counts: Named) -> None:
        """Fill [B, K] with the same counts, for every query and each of some distinct candidates."""
        size = len(entities)
        edges, edge_of = np.unique(_edges(queries.time, self._reaches), return_inverse=True)
        column, time, count = self._times.entries(entities)
        cell = np.searchsorted(edges, time, side="right") * size + column
        before = np.zeros((len(edges) + 1, size), np.int32)  # each candidate's facts before each edge
        np.add.at(before.reshape(-1), cell, count)
        torch.from_numpy(before).cumsum_(0)
        for name, low, high in zip(self._within, *edge_of.reshape(2, len(self._within), -1), strict=True):
            np.subtract(before[high], before[low], out=counts[name])
        place = places(entities, self.num_entities)
        counts["facts_as_answer"][:] = self._roles.grid(queries.relation, place, size)
        counts["facts_with_subject"][:] = self.pairs.grid(queries.subject, place, size)
        self._finish(counts, queries, left_out, np.arange(len(queries.time))[:, None], entities[None])

    def _finish(self, counts: Named, queries: Queries, left_out: Facts | None, row: Ints, entity: Ints) -> None:
        """Fill in the counts that need no table, and take out the fact to do without."""
        counts["facts"][:] = self.degree[entity]
        counts["is_subject"][:] = is_subject = entity == queries.subject[row]
        if left_out is None:
            return
        subject, relation, target, time = left_out.subject, left_out.relation, left_out.object, left_out.time
        # The fact leads to its object, and its inverse to the subject.
        directions = ((entity == target[row], relation, subject), (is_subject, self.inverse(relation), target))
        for leads_here, through, source in directions:
            at = np.nonzero(leads_here & (relation[row] != NO_FACT))
            query = np.broadcast_to(row, leads_here.shape)[at]
            for name, reach in zip(self._within, self._reaches, strict=True):
                counts[name][at] -= abs(time - queries.time)[query] <= reach
            counts["facts"][at] -= 1
            counts["facts_as_answer"][at] -= (through == queries.relation)[query]
            counts["facts_with_subject"][at] -= (source == subject)[query]


def _edges(time: Ints, reach: Ints) -> Ints:
    """[2, len(reach), len(time)]: the first step of each window, and the one after its last."""
    return np.stack([time - reach[:, None], time + reach[:, None] + 1]).clip(0)
