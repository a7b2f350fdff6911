"""Small operations on arrays, most of them on lists of varying length that are laid end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Bools = NDArray[np.bool_]

_QUICK_TO_SEARCH = 256  # numbers
_LONG_RUN = 1024


def offsets_of(lengths: Ints) -> Ints:
    """Return where each of some lists starts when they are laid end to end, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners(lengths: Ints) -> Ints:
    """Return, for each item of some lists that are laid end to end, the number of its list."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return the ranges `starts[i] .. starts[i] + lengths[i]`, end to end."""
    offsets = offsets_of(lengths)
    index: Ints = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return index


def slices(length: int, size: int) -> list[slice]:
    """Return slices of at most `size` items that together cover `length` items."""
    return [slice(first, first + size) for first in range(0, length, size)]


def split_by_cost(items: Ints, costs: Ints, cost_of_part: int) -> list[Ints]:
    """Split items, in their order, into parts that cost about so much each. A part's first item may cost any amount."""
    part_of_item = np.cumsum(costs) // cost_of_part
    return np.split(items, np.flatnonzero(np.diff(part_of_item)) + 1)


def changes(columns: Sequence[Ints]) -> Bools:
    """Return which rows differ from the row before. The first row does."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def search_sorted(ascending: Ints, wanted: Ints) -> Ints:
    """Compute `np.searchsorted`. In a long array, look-ups in order are several times quicker."""
    if wanted.ndim != 1 or len(ascending) <= _QUICK_TO_SEARCH or _has_long_runs(wanted):
        return np.searchsorted(ascending, wanted)
    order = np.argsort(wanted)
    index = np.empty(len(wanted), np.int64)
    index[order] = np.searchsorted(ascending, wanted[order])
    return index


def _has_long_runs(values: Ints) -> bool:
    """Return whether the values ascend for so long at a stretch that sorting them would gain nothing."""
    return bool(np.count_nonzero(values[1:] < values[:-1]) * _LONG_RUN < len(values))


def find_sorted(ascending: Ints, wanted: Ints) -> tuple[Ints, Bools]:
    """Return each wanted value's index in `ascending`, which is not empty, and whether it is there."""
    index = search_sorted(ascending, wanted)
    index.clip(max=len(ascending) - 1, out=index)
    return index, ascending[index] == wanted
