"""Sparse tables of counts."""

import numpy as np

from stoke_common.arrays import Floats, Ints, ranges

_COLUMN_BITS = 39  # a column can be a `relation_and_entity`


def key(rows: Ints, columns: Ints | int) -> Ints:
    return rows.astype(np.int64) << _COLUMN_BITS | columns


def relation_and_entity(relation: Ints, entity: Ints) -> Ints:
    return relation.astype(np.int64) << 24 | entity


def places(chosen: Ints, size: int) -> Ints:
    """[size]: the place of each number in `chosen`, or `len(chosen)` if it is not there."""
    place = np.full(size, len(chosen), np.int32)
    place[chosen] = np.arange(len(chosen))
    return place


class SparseCounts:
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
