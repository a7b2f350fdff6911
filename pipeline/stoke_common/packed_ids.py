"""Several numbers packed into one 64-bit integer, which sorts and compares as the numbers would, in their order.

All packing is here. The widths rely on the limits in `stoke_common.limits`. The functions above `fact_hashes` take
single numbers or arrays of them, and work inside Numba kernels too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints, changes
from stoke_common.facts import Facts

Numbers = Any  # one whole number, or an array of them

_ENTITY_BITS = 24
_RELATION_BITS = 15  # inverses included
_PAIR_BITS = _RELATION_BITS + _ENTITY_BITS
_TIME_BITS = 32
_PLACE_BITS = 13


def pack_pair(relation: Numbers, entity: Numbers) -> Numbers:
    """Pack a *pair*, which is a relation and its object."""
    return np.int64(relation) << _ENTITY_BITS | entity


def pair_relation(pair: Numbers) -> Numbers:
    return pair >> _ENTITY_BITS


def pair_object(pair: Numbers) -> Numbers:
    return pair & ((1 << _ENTITY_BITS) - 1)


def pack_layer_key(relation: Numbers, time: Numbers) -> Numbers:
    """Return the key of a timeline's layer. With a negative time, it sorts before all of the relation's keys."""
    return (np.int64(relation) << _TIME_BITS) + time


def layer_relation(key: Numbers) -> Numbers:
    return key >> _TIME_BITS


def layer_time(key: Numbers) -> Numbers:
    return key & ((1 << _TIME_BITS) - 1)


def pack_cell(row: Numbers, column: Numbers) -> Numbers:
    """Pack a *cell* of a sparse table. The column is wide enough for a pair, which leaves the row 24 bits."""
    return np.int64(row) << _PAIR_BITS | column


def cell_row(cell: Numbers) -> Numbers:
    return cell >> _PAIR_BITS


def cell_column(cell: Numbers) -> Numbers:
    return cell & ((1 << _PAIR_BITS) - 1)


def pack_triple(subject: Numbers, relation: Numbers, entity: Numbers) -> Numbers:
    return pack_cell(subject, pack_pair(relation, entity))


def pack_group_time(group: Numbers, time: Numbers) -> Numbers:
    """Pack the number of a group of facts, of which there may be as many as facts, and a time from 0."""
    return np.int64(group) << _TIME_BITS | time


def pack_step_place(step: Numbers, place: Numbers) -> Numbers:
    """Pack a step to sort by, and the place of a fact or of a layer."""
    return np.int64(step) << _TIME_BITS | place


def step_of_packed(packed: Numbers) -> Numbers:
    return packed >> _TIME_BITS


def place_of_packed(packed: Numbers) -> Numbers:
    return packed & ((1 << _TIME_BITS) - 1)


def pack_placed(value: Numbers, place: Numbers) -> Numbers:
    """Pack a value to sort by, which may be negative, and a small number, such as its place in a wide tree's pool."""
    return np.int64(value) << _PLACE_BITS | place


def placed_value(placed: Numbers) -> Numbers:
    return placed >> _PLACE_BITS


def placed_place(placed: Numbers) -> Numbers:
    return placed & ((1 << _PLACE_BITS) - 1)


USABLE_IN_KERNELS = (
    pack_pair,
    pair_relation,
    pair_object,
    pack_layer_key,
    layer_relation,
    layer_time,
    pack_cell,
    cell_row,
    cell_column,
    step_of_packed,
    place_of_packed,
    pack_placed,
    placed_value,
    placed_place,
)


def fact_hashes(facts: Facts) -> NDArray[np.int64]:
    """Return a 64-bit hash of each fact. Stored digests are sums of these, so it never changes."""
    triples = pack_triple(facts.subject, facts.relation, facts.object).astype(np.uint64)
    return split_mix(split_mix(triples) + facts.time.astype(np.uint64)).view(np.int64)


def split_mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the SplitMix64 hash."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def row_keys(columns: Sequence[Ints]) -> Ints:
    """Return one integer for each row of some non-negative columns, which sort and compare as the rows do.

    Keys from two calls do not compare.
    """
    keys = np.zeros(len(columns[0]), np.int64)
    span = 1
    for column in columns:
        size = int(column.max(initial=0)) + 1
        if span * size >= 1 << 63:  # number the keys so far from 0, to make room
            keys = np.unique(keys, return_inverse=True)[1]
            span = len(keys)
        keys *= size
        keys += column
        span *= size
    return keys


def distinct_rows(columns: Sequence[Ints]) -> list[Ints]:
    """Return the distinct rows of some non-negative columns, in order."""
    widths = [int(column.max(initial=0)).bit_length() for column in columns]
    if sum(widths) > 63:
        order = np.lexsort(columns[::-1])
        ordered = [column[order] for column in columns]
        distinct = changes(ordered)
        return [column[distinct] for column in ordered]
    # A row that fits one integer sorts over ten times faster.
    packed = np.zeros(len(columns[0]), np.int64)
    for column, width in zip(columns, widths, strict=True):
        packed <<= width
        packed |= column
    packed.sort()
    packed = packed[changes([packed])]
    ordered = []
    for width in reversed(widths):
        ordered.insert(0, packed.astype(np.int32) & np.int32((1 << width) - 1))
        packed >>= width
    return ordered
