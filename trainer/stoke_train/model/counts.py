"""Counts over known facts, which the copy head reads beside the tree.

They are sparse: an entry per (entity, time), (entity, entity) and (relation, entity) that occurs. Like a tree, a
query's counts can do without one fact of its subject, which in training is the query's own.

Shapes: B queries, K candidates, S (query, candidate) pairs.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from stoke_prep.shards.batch import Ints, offsets_of, ranges
from stoke_prep.shards.tables import both_directions

Floats = NDArray[np.float32]

# The counts of a candidate: its facts within each reach of the query's time, its facts in all, those in which it is
# the object of the query's relation, those with the subject, and whether it is the subject.
_REACH = np.array([0, 2, 10, 60])
DEGREE, ROLE, PAIR, SELF, COUNTS = range(len(_REACH), len(_REACH) + 5)

_COLUMN_BITS = 39  # a column can be relation << 24 | entity


class Queries(NamedTuple):
    """[B] each; `without` is [B, 4] as in `TreeBuilder.build`, or None."""

    subject: Ints
    relation: Ints
    time: Ints
    without: Ints | None


def key(rows: Ints, columns: Ints | int) -> Ints:
    return rows.astype(np.int64) << _COLUMN_BITS | columns


def places(chosen: Ints, size: int) -> Ints:
    """[size]: the place of each number in `chosen`, or `len(chosen)` if it is not there."""
    place = np.full(size, len(chosen), np.int32)
    place[chosen] = np.arange(len(chosen))
    return place


class Table:
    """A sparse table of counts, filled a chunk at a time."""

    def __init__(self) -> None:
        self.keys: Ints = np.empty(0, np.int64)
        self.counts: Ints = np.empty(0, np.int32)

    def add(self, rows: Ints, columns: Ints) -> None:
        keys, counts = np.unique(key(rows, columns), return_counts=True)
        at = np.searchsorted(self.keys, keys)
        known = at < len(self.keys)
        known[known] = self.keys[at[known]] == keys[known]
        self.counts[at[known]] += counts[known]
        self.keys = np.insert(self.keys, at[~known], keys[~known])
        self.counts = np.insert(self.counts, at[~known], counts[~known])

    def cells(self, rows: Ints, columns: Ints) -> Ints:
        keys = key(rows, columns)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.counts[at], 0)

    def entries(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """The filled cells of `rows`: for each, its place in `rows`, its column and its count."""
        first = np.searchsorted(self.keys, key(rows, 0))
        lengths = np.searchsorted(self.keys, key(rows + 1, 0)) - first
        at = ranges(first, lengths)
        columns = self.keys.take(at) & ((1 << _COLUMN_BITS) - 1)
        return np.repeat(np.arange(len(rows)), lengths), columns, self.counts.take(at)

    def grid(self, rows: Ints, place: Ints, width: int) -> Floats:
        """[len(rows), width], with each column at its `place`."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        row, column, count = self.entries(distinct)
        grid = np.zeros((len(distinct), width + 1), np.float32)
        grid[row, place.take(column)] = count
        return grid[inverse, :width]


class Counts:
    def __init__(self, facts: Iterable[Ints], num_entities: int, num_relations: int, keep_facts: bool) -> None:
        """`facts` yields chunks, [F, 4], of distinct facts with times from 0.

        `keep_facts` also fills `triples` and `events`, the only parts that grow with the number of facts.
        """
        self.num_entities, self.num_relations = num_entities, num_relations
        self._times, self._roles, self.pairs, self.triples = Table(), Table(), Table(), Table()
        self.degree = np.zeros(num_entities, np.int64)
        kept = []
        for chunk in facts:
            directed = both_directions(chunk, num_relations)
            subject, relation, target, time = directed.T
            self._times.add(subject, time)
            self._roles.add(relation, target)
            self.pairs.add(subject, target)
            self.degree += np.bincount(subject, minlength=num_entities)
            if keep_facts:
                self.triples.add(subject, relation.astype(np.int64) << 24 | target)
                kept.append(directed)
        self._before = offsets_of(self._times.counts)
        self.events: Ints | None = None  # [3, 2F]: relation, object and time, in the order that `around` indexes
        if keep_facts:
            events = np.concatenate(kept)
            self.events = events[np.lexsort(events.T[[2, 1, 3, 0]]), 1:].T.copy()

    def inverse(self, relation: Ints) -> Ints:
        return (relation + self.num_relations) % (2 * self.num_relations)

    def around(self, entity: Ints, time: Ints, reach: Ints) -> tuple[Ints, Ints]:
        """[len(reach), S] twice: where each entity's facts within each reach of its time start, and end."""
        order = np.argsort(key(entity, time.clip(0)))  # look-ups in order are several times quicker
        found = np.empty((2, len(reach), len(entity)), np.int64)
        found[..., order] = self._before[
            np.searchsorted(self._times.keys, key(entity[order], _edges(time[order], reach)))
        ]
        return found[0], found[1]

    def pairwise(self, queries: Queries, row: Ints, entity: Ints) -> Floats:
        """[COUNTS, S]: the counts of candidate `entity[i]` for query `row[i]`."""
        counts = np.empty((COUNTS, len(row)), np.float32)
        first, last = self.around(entity, queries.time[row], _REACH)
        counts[:DEGREE] = last - first
        counts[ROLE] = self._roles.cells(queries.relation[row], entity)
        counts[PAIR] = self.pairs.cells(queries.subject[row], entity)
        self._finish(counts, queries, row, entity)
        return counts

    def grid(self, queries: Queries, entities: Ints, counts: Floats) -> None:
        """Fill [COUNTS, B, K] with the same counts, for every query and each of some distinct candidates."""
        size = len(entities)
        edges, edge_of = np.unique(_edges(queries.time, _REACH), return_inverse=True)
        column, time, count = self._times.entries(entities)
        cell = np.searchsorted(edges, time, side="right") * size + column
        before = np.zeros((len(edges) + 1, size), np.int32)  # each candidate's facts before each edge
        np.add.at(before.reshape(-1), cell, count)
        torch.from_numpy(before).cumsum_(0)
        for feature, low, high in zip(counts[:DEGREE], *edge_of.reshape(2, len(_REACH), -1), strict=True):
            np.subtract(before[high], before[low], out=feature)
        place = places(entities, self.num_entities)
        counts[ROLE] = self._roles.grid(queries.relation, place, size)
        counts[PAIR] = self.pairs.grid(queries.subject, place, size)
        self._finish(counts, queries, np.arange(len(queries.time))[:, None], entities[None])

    def _finish(self, counts: Floats, queries: Queries, row: Ints, entity: Ints) -> None:
        """Fill in the counts that need no table, and take out the fact to do without."""
        counts[DEGREE] = self.degree[entity]
        counts[SELF] = is_subject = entity == queries.subject[row]
        if queries.without is None:
            return
        subject, relation, target, time = queries.without.T
        # The fact leads to its object, and its inverse to the subject.
        directions = ((entity == target[row], relation, subject), (is_subject, self.inverse(relation), target))
        for leads_here, through, source in directions:
            at = np.nonzero(leads_here & (relation[row] >= 0))
            query = np.broadcast_to(row, leads_here.shape)[at]
            for feature, reach in enumerate(_REACH):
                counts[feature][at] -= abs(time - queries.time)[query] <= reach
            counts[DEGREE][at] -= 1
            counts[ROLE][at] -= (through == queries.relation)[query]
            counts[PAIR][at] -= (source == subject)[query]


def _edges(time: Ints, reach: Ints) -> Ints:
    """[2, len(reach), len(time)]: the first step of each window, and the one after its last."""
    return np.stack([time - reach[:, None], time + reach[:, None] + 1]).clip(0)
