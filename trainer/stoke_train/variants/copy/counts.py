"""Counts over known facts, which the copy head reads beside the tree.

They are sparse: an entry per (entity, time), (entity, entity) and (relation, entity) that occurs. Like a tree, a
query's counts can do without one fact of its subject, which in training is the query's own.

Shapes: B queries, K candidates, S (query, candidate) pairs.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch

from stoke_common.arrays import Floats, Ints, offsets_of
from stoke_common.facts import NO_FACT, Facts, Queries, inverse_of
from stoke_common.packed_ids import pack_cell, pack_pair
from stoke_train.counting.sparse import SparseCounts, places

Named = dict[str, Floats]  # features, by name


def logarithm(counts: Floats | Ints) -> Floats:
    """Return `log(1 + x)`, which is how a model reads every feature."""
    return torch.from_numpy(np.add(counts, 1, dtype=np.float32)).log_().numpy()


def count_names(reaches: Sequence[int]) -> tuple[str, ...]:
    within = (f"facts_within_{reach}" for reach in reaches)
    return (*within, "facts", "facts_as_answer", "facts_with_subject", "is_subject")


class FactCounts:
    """This counts a candidate's facts.

    It has `facts_within_N` steps of the query, `facts` in all, `facts_as_answer` to the query's relation,
    `facts_with_subject`, and whether it `is_subject`.
    """

    def __init__(
        self, facts: Iterable[Facts], num_entities: int, num_relations: int, reaches: Sequence[int], keep_facts: bool
    ) -> None:
        """Count the facts. `facts` yields chunks of distinct facts with times from 0.

        `keep_facts` also fills `triples` and `events`, the only parts that grow with the number of facts.
        """
        self.num_entities = num_entities
        self.num_relations = num_relations
        self.names = count_names(reaches)
        self._reaches = np.array(reaches)
        self._within = self.names[: len(reaches)]
        self._times = SparseCounts()
        self._roles = SparseCounts()
        self.pairs = SparseCounts()
        self.triples = SparseCounts()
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
        """Return [len(reach), S] twice: where each entity's facts within each reach of its time start, and end."""
        order = np.argsort(pack_cell(entity, time.clip(0)))  # look-ups in order are several times quicker
        places_found = np.empty((2, len(reach), len(entity)), np.int64)
        wanted = pack_cell(entity[order], _edges(time[order], reach))
        places_found[..., order] = self._before[np.searchsorted(self._times.keys, wanted.T)].T  # each entity's together
        return places_found[0], places_found[1]

    def pairwise(self, queries: Queries, left_out: Facts | None, row: Ints, entity: Ints) -> Named:
        """Return [S] each: the counts of candidate `entity[i]` for query `row[i]`."""
        counts = {name: np.empty(len(row), np.float32) for name in self.names}
        for name, first, last in zip(self._within, *self.around(entity, queries.time[row], self._reaches), strict=True):
            counts[name][:] = last - first
        counts["facts_as_answer"][:] = self._roles.cells(queries.relation[row], entity)
        counts["facts_with_subject"][:] = self.pairs.cells(queries.subject[row], entity)
        counts["facts"][:] = self.degree[entity]
        counts["is_subject"][:] = entity == queries.subject[row]
        if left_out is not None:
            self._leave_out(counts, queries, left_out, row, entity)
        return counts

    def grid(self, queries: Queries, left_out: Facts | None, entities: Ints, out: Named) -> None:
        """Fill [B, K] with the `logarithm` of the same counts, for every query and each of some distinct candidates.

        Most counts are the same for many queries, so each logarithm is taken once and then copied.
        """
        size = len(entities)
        place = places(entities, self.num_entities)
        times, time_of_query = np.unique(queries.time, return_inverse=True)
        edges, edge_of = np.unique(_edges(times, self._reaches), return_inverse=True)
        column, time, count = self._times.entries(entities)
        cell = _edges_up_to(edges, time) * size + column
        before = np.zeros((len(edges) + 1, size), np.int32)  # each candidate's facts before each edge
        np.add.at(before.reshape(-1), cell, count)
        for earlier, later in pairwise(before):  # several times as quick as a cumulative sum down the columns
            later += earlier
        for name, low, high in zip(self._within, *edge_of.reshape(2, len(self._within), -1), strict=True):
            logarithm(before[high] - before[low]).take(time_of_query, axis=0, out=out[name], mode="clip")
        _fill_from_table(out["facts_as_answer"], self._roles, queries.relation, place)
        _fill_from_table(out["facts_with_subject"], self.pairs, queries.subject, place)
        out["facts"][:] = logarithm(self.degree[entities])
        out["is_subject"][:] = 0

        # A query's own subject, and the object of the fact that it does without, are counted for that query alone.
        ends = np.stack([queries.subject] if left_out is None else [queries.subject, left_out.object])
        columns = place.take(ends, mode="clip")
        end, row = np.nonzero(columns < size)
        column = columns[end, row]
        for name, counts in self.pairwise(queries, left_out, row, entities[column]).items():
            out[name][row, column] = logarithm(counts)

    def _leave_out(self, counts: Named, queries: Queries, left_out: Facts, row: Ints, entity: Ints) -> None:
        """Take the fact that each query does without out of some `pairwise` counts."""
        is_subject = counts["is_subject"] > 0
        subject = left_out.subject
        relation = left_out.relation
        target = left_out.object
        time = left_out.time
        # The fact leads to its object, and its inverse to the subject.
        directions = ((entity == target[row], relation, subject), (is_subject, self.inverse(relation), target))
        for leads_here, through, source in directions:
            at = np.flatnonzero(leads_here & (relation[row] != NO_FACT))
            query = row[at]
            for name, reach in zip(self._within, self._reaches, strict=True):
                counts[name][at] -= abs(time - queries.time)[query] <= reach
            counts["facts"][at] -= 1
            counts["facts_as_answer"][at] -= (through == queries.relation)[query]
            counts["facts_with_subject"][at] -= (source == subject)[query]


def _fill_from_table(out: Floats, table: SparseCounts, rows: Ints, place: Ints) -> None:
    """Fill [B, K] with the `logarithm` of these `rows` of a table, with each entity at its `place`."""
    distinct, of_query = np.unique(rows, return_inverse=True)
    row, entity, count = table.entries(distinct)
    column = place.take(entity)
    table_rows = np.zeros((len(distinct), out.shape[1]), np.float32)
    wanted = np.flatnonzero(column < out.shape[1])
    table_rows[row[wanted], column[wanted]] = logarithm(count[wanted])
    table_rows.take(of_query, axis=0, out=out, mode="clip")


def _edges(time: Ints, reach: Ints) -> Ints:
    """Return [2, len(reach), len(time)]: the first step of each window, and the one after its last."""
    return np.stack([time - reach[:, None], time + reach[:, None] + 1]).clip(0)


def _edges_up_to(edges: Ints, time: Ints) -> Ints:
    """Return how many `edges` are at or before each time.

    Where the times are many, each step is looked up just once.
    """
    if edges[-1] >= len(time):
        return np.searchsorted(edges, time, side="right")
    return np.searchsorted(edges, np.arange(edges[-1] + 1), side="right").take(time, mode="clip")
