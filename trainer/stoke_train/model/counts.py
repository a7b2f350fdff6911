"""Counts over known facts, which the copy head reads beside the tree.

They are sparse: an entry per (entity, time), (entity, entity) and (relation, entity) that occurs. Like a tree, a
query's counts can do without one fact of its subject, which in training is the query's own.

Shapes: B queries, K candidates, S (query, candidate) pairs, F features.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from stoke_prep.shards.batch import Ints, offsets_of, ranges
from stoke_prep.shards.tables import both_directions

Floats = NDArray[np.float32]

_REACH = np.array([0, 2, 10, 60])  # activity is counted this many steps to either side
FEATURES = len(_REACH) + 4
_COLUMN = (1 << 32) - 1


class Queries(NamedTuple):
    """[B] each; `without` is [B, 4] as in `TreeBuilder.build`, or None."""

    subject: Ints
    relation: Ints
    time: Ints
    without: Ints | None


class _Table:
    """A sparse table of counts, filled a chunk at a time. Cell (row, column) has the key `row << 32 | column`."""

    def __init__(self) -> None:
        self.keys: Ints = np.empty(0, np.int64)
        self.counts: Ints = np.empty(0, np.int32)

    def add(self, rows: Ints, columns: Ints) -> None:
        keys, counts = np.unique(_key(rows, columns), return_counts=True)
        at = np.searchsorted(self.keys, keys)
        known = at < len(self.keys)
        known[known] = self.keys[at[known]] == keys[known]
        self.counts[at[known]] += counts[known]
        self.keys = np.insert(self.keys, at[~known], keys[~known])
        self.counts = np.insert(self.counts, at[~known], counts[~known])

    def cells(self, rows: Ints, columns: Ints) -> Ints:
        keys = _key(rows, columns)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.counts[at], 0)

    def entries(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """The filled cells of `rows`: for each, its place in `rows`, its column and its count."""
        first = np.searchsorted(self.keys, _key(rows, 0))
        lengths = np.searchsorted(self.keys, _key(rows + 1, 0)) - first
        at = ranges(first, lengths)
        return np.repeat(np.arange(len(rows)), lengths), self.keys.take(at) & _COLUMN, self.counts.take(at)

    def grid(self, rows: Ints, place: Ints, width: int) -> Floats:
        """[len(rows), width], where `place` gives each column's place, or `width` to leave it out."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        row, column, count = self.entries(distinct)
        grid = np.zeros((len(distinct), width + 1), np.float32)
        grid[row, place.take(column)] = count
        return grid[inverse, :width]


def _key(rows: Ints, columns: Ints | int) -> Ints:
    return rows.astype(np.int64) << 32 | columns


class Counts:
    def __init__(self, facts: Iterable[Ints], num_entities: int, num_relations: int) -> None:
        """`facts` yields chunks, [F, 4], of distinct facts with times from 0."""
        self._num_relations = num_relations
        self._times, self._pairs, self._roles = _Table(), _Table(), _Table()
        self.degree = np.zeros(num_entities, np.int64)
        for chunk in facts:
            subject, relation, target, time = both_directions(chunk, num_relations).T
            self._times.add(subject, time)
            self._pairs.add(subject, target)
            self._roles.add(relation, target)
            self.degree += np.bincount(subject, minlength=num_entities)
        self._before = offsets_of(self._times.counts)

    def pairwise(self, queries: Queries, row: Ints, entity: Ints) -> Floats:
        """[F, S]: the features of candidate `entity[i]` for query `row[i]`."""
        time = queries.time[row]
        order = np.argsort(_key(entity, time))  # look-ups in order are several times quicker
        low, high = _windows(time[order])
        counts = np.empty((FEATURES, len(row)), np.float32)
        first, last = (np.searchsorted(self._times.keys, _key(entity[order], edge)) for edge in (low, high))
        counts[: len(_REACH), order] = self._before[last] - self._before[first]
        counts[-2] = self._pairs.cells(queries.subject[row], entity)
        counts[-3] = self._roles.cells(queries.relation[row], entity)
        return self._finish(counts, queries, row, entity)

    def grid(self, queries: Queries, entities: Ints) -> Floats:
        """[F, B, K]: the same features for every query and each of some distinct candidates."""
        size = len(entities)
        counts = np.empty((FEATURES, len(queries.time), size), np.float32)
        edges, edge_of = np.unique(np.stack(_windows(queries.time)), return_inverse=True)
        column, time, count = self._times.entries(entities)
        cell = np.searchsorted(edges, time, side="right") * size + column
        between = torch.from_numpy(np.bincount(cell, count, (len(edges) + 1) * size).reshape(-1, size))
        before = between.cumsum_(0).numpy()  # [edges + 1, K]: each candidate's facts before each edge
        for feature, low, high in zip(counts, *edge_of.reshape(2, len(_REACH), -1), strict=False):
            np.subtract(before[high], before[low], out=feature)
        place = self._places(entities)
        counts[-2] = self._pairs.grid(queries.subject, place, size)
        counts[-3] = self._roles.grid(queries.relation, place, size)
        return self._finish(counts, queries, np.arange(len(queries.time))[:, None], entities[None])

    def _places(self, entities: Ints) -> Ints:
        place = np.full(len(self.degree), len(entities))
        place[entities] = np.arange(len(entities))
        return place

    def _finish(self, counts: Floats, queries: Queries, row: Ints, entity: Ints) -> Floats:
        """Fill in the features that need no table, take out the fact to do without, and take logarithms."""
        counts[-4] = self.degree[entity]
        counts[-1] = is_subject = entity == queries.subject[row]
        if queries.without is not None:
            subject, relation, target, time = queries.without.T
            inverse = (relation + self._num_relations) % (2 * self._num_relations)
            # The fact points to its object, and its inverse to the subject.
            for points_here, through, source in (
                (entity == target[row], relation, subject),
                (is_subject, inverse, target),
            ):
                at = np.nonzero(points_here & (relation[row] >= 0))
                query = np.broadcast_to(row, points_here.shape)[at]
                for feature, reach in enumerate(_REACH):
                    counts[feature][at] -= abs(time - queries.time)[query] <= reach
                counts[-4][at] -= 1
                counts[-3][at] -= (through == queries.relation)[query]
                counts[-2][at] -= (source == subject)[query]
        counts += 1
        return np.log(counts, out=counts)

    def paths(self, via: Ints, weights: Floats, entities: Ints) -> Floats:
        """[K, W]: for each candidate, the sum of `weights`, [len(via) + 1, W], over its neighbours in `via`.

        The last row of `weights` is not read.
        """
        row, neighbour, count = self._pairs.entries(entities)
        place = self._places(via).take(neighbour)
        shared = np.flatnonzero(place < len(via))
        return F.embedding_bag(
            torch.from_numpy(place[shared]),
            torch.from_numpy(weights),
            torch.from_numpy(np.searchsorted(row[shared], np.arange(len(entities)))),
            mode="sum",
            per_sample_weights=torch.from_numpy(np.log1p(count[shared], dtype=np.float32)),
        ).numpy()


def _windows(time: Ints) -> tuple[Ints, Ints]:
    """[reaches, len(time)] each: the first step of each window, and the one after its last."""
    return (time - _REACH[:, None]).clip(0), (time + _REACH[:, None] + 1).clip(0)
