"""Sparse tables of counts over all facts, for completion, whose queries have no cut."""

import numpy as np

from stoke_common.arrays import Ints, find_sorted, owners, ranges
from stoke_common.packed_ids import cell_column, pack_cell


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
        keys, counts = np.unique(pack_cell(rows, columns), return_counts=True)
        at = np.searchsorted(self.keys, keys)
        known = at < len(self.keys)
        known[known] = self.keys[at[known]] == keys[known]
        self.counts[at[known]] += counts[known]
        self.keys = np.insert(self.keys, at[~known], keys[~known])
        self.counts = np.insert(self.counts, at[~known], counts[~known])

    def cells(self, rows: Ints, columns: Ints) -> Ints:
        at, found = find_sorted(self.keys, pack_cell(rows, columns))
        return np.where(found, self.counts[at], 0)

    def entries(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """The filled cells of `rows`: for each, its place in `rows`, its column and its count."""
        first: Ints = np.asarray(np.searchsorted(self.keys, pack_cell(rows, 0)))
        lengths = np.searchsorted(self.keys, pack_cell(rows + 1, 0)) - first
        at = ranges(first, lengths)
        columns = cell_column(self.keys.take(at))
        return owners(lengths), columns, self.counts.take(at)
