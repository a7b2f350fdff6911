"""Sparse tables of counts over all facts, for completion, whose queries have no cut."""

import numpy as np

from stoke_common.arrays import Ints, find_sorted, owners, ranges
from stoke_common.packed_ids import cell_column, cell_row, pack_cell


def places(chosen: Ints, size: int) -> Ints:
    """Return [size]: the place of each number in `chosen`, or `len(chosen)` if it is not there."""
    place = np.full(size, len(chosen), np.int32)
    place[chosen] = np.arange(len(chosen))
    return place


class SparseCounts:
    """A sparse table of counts, filled a chunk at a time."""

    def __init__(self) -> None:
        self.keys: Ints = np.empty(0, np.int64)
        self.counts: Ints = np.empty(0, np.int32)
        self._row_starts: Ints | None = None  # in `keys`, worked out when they are first needed

    def add(self, rows: Ints, columns: Ints) -> None:
        self._row_starts = None
        keys, counts = np.unique(pack_cell(rows, columns), return_counts=True)
        at = np.searchsorted(self.keys, keys)
        known = at < len(self.keys)
        known[known] = self.keys[at[known]] == keys[known]
        self.counts[at[known]] += counts[known]
        self.keys = np.insert(self.keys, at[~known], keys[~known])
        self.counts = np.insert(self.counts, at[~known], counts[~known])

    def cells(self, rows: Ints, columns: Ints) -> Ints:
        at, exists = find_sorted(self.keys, pack_cell(rows, columns))
        return np.where(exists, self.counts[at], 0)

    def entries(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the filled cells of `rows`: for each, its place in `rows`, its column and its count."""
        if self._row_starts is None:
            rows_and_one_more = np.arange(int(cell_row(self.keys.max(initial=0))) + 2)
            self._row_starts = np.asarray(np.searchsorted(self.keys, pack_cell(rows_and_one_more, 0)))
        first = self._row_starts.take(rows, mode="clip")
        lengths = self._row_starts.take(rows + 1, mode="clip") - first
        are_consecutive = len(rows) > 0 and (np.diff(rows) == 1).all()  # as when every entity is scored
        at = slice(first[0], first[-1] + lengths[-1]) if are_consecutive else ranges(first, lengths)
        return owners(lengths), cell_column(self.keys[at]), self.counts[at]
