"""The index by (entity, timestamp)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints

OBJECT_BITS = 24


class Timeline(NamedTuple):
    """Facts in both directions, in layers: the facts of one subject at one time or, by relation, with one relation too.

    A layer's key is its time, plus `relation << 32` in a timeline by relation. Keys ascend within a subject.
    """

    first_layer: Ints  # [E + 1]: each subject's layers
    key: Ints  # [layers]
    first_pair: Ints  # [layers + 1]: each layer's facts
    pair: Ints  # relation << OBJECT_BITS | object, ascending within a layer


def timeline(facts: Ints, num_entities: int, num_relations: int, *, by_relation: bool) -> Timeline:
    """Index `facts`, [F, 4], whose times start from 0 or later. Repeats count once."""
    s, r, o, t = facts.T
    columns = [np.concatenate(halves) for halves in ((s, o), (t, t), (r, r + num_relations), (o, s))]
    if by_relation:
        subject, relation, time, target = distinct_rows([columns[i] for i in (0, 2, 1, 3)])
    else:
        subject, time, relation, target = distinct_rows(columns)
    del columns
    starts = np.flatnonzero(changes([subject, time, relation] if by_relation else [subject, time]))
    key = time[starts].astype(np.int64)
    if by_relation:
        key |= relation[starts].astype(np.int64) << 32
    pair = relation.astype(np.int64)
    pair <<= OBJECT_BITS
    pair |= target
    return Timeline(
        first_layer=np.searchsorted(subject[starts], np.arange(num_entities + 1, dtype=np.int32)),
        key=key,
        first_pair=np.append(starts.astype(np.int32), np.int32(len(pair))),
        pair=pair,
    )


def objects_at(by_relation: Timeline, subject: int, relation: int, time: int) -> Ints:
    index, key = by_relation, (relation << 32) + time
    first, last = index.first_layer[subject : subject + 2]
    low, high = first + np.searchsorted(index.key[first:last], [key, key + 1])
    return index.pair[index.first_pair[low] : index.first_pair[high]] & ((1 << OBJECT_BITS) - 1)


def changes(columns: Sequence[Ints]) -> NDArray[np.bool_]:
    """Which rows differ from the row before."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def distinct_rows(columns: Sequence[Ints]) -> list[Ints]:
    """The distinct rows of some non-negative columns, in order."""
    bits = [int(column.max(initial=0)).bit_length() for column in columns]
    if sum(bits) > 63:
        order = np.lexsort(columns[::-1])
        ordered = [column[order] for column in columns]
        distinct = changes(ordered)
        return [column[distinct] for column in ordered]
    # A row that fits one integer sorts over ten times faster.
    packed = np.zeros(len(columns[0]), np.int64)
    for column, width in zip(columns, bits, strict=True):
        packed <<= width
        packed |= column
    packed.sort()
    packed = packed[changes([packed])]
    ordered = []
    for width in reversed(bits):
        ordered.insert(0, packed.astype(np.int32) & np.int32((1 << width) - 1))
        packed >>= width
    return ordered
