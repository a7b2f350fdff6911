"""The index of facts by entity and time, which trees and candidates are both read from."""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Ints, changes
from stoke_common.facts import Facts
from stoke_common.packed_ids import distinct_rows, pack_layer_key, pack_pair, pair_object
from stoke_prep.indexing.compiling import kernel

ANY_RELATION = 0  # the relation in every key of a timeline that is not by relation


class Timeline(NamedTuple):
    """Facts in both directions, in layers.

    A *layer* is the facts of one subject at one time or, in a timeline by relation, with one relation too.
    """

    first_layer: Ints  # [entities + 1]: where each subject's layers start
    key: Ints  # [layers]: `pack_layer_key`, ascending within a subject
    first_pair: Ints  # [layers + 1]: where each layer's facts start
    pair: Ints  # [facts]: `pack_pair`, ascending within a layer


class GraphIndex(NamedTuple):
    by_time: Timeline
    by_relation: Timeline
    num_entities: int
    num_relations: int  # without the inverses


def index_graph(facts: Facts, num_entities: int, num_relations: int) -> GraphIndex:
    """Index the facts. The times of `facts` are 0 or later. Repeats count once."""
    return GraphIndex(
        by_time=timeline(facts, num_entities, num_relations, by_relation=False),
        by_relation=timeline(facts, num_entities, num_relations, by_relation=True),
        num_entities=num_entities,
        num_relations=num_relations,
    )


def timeline(facts: Facts, num_entities: int, num_relations: int, *, by_relation: bool) -> Timeline:
    both = Facts.concatenate([facts, facts.inverted(num_relations)])
    if by_relation:
        subject, relation, time, target = distinct_rows([both.subject, both.relation, both.time, both.object])
    else:
        subject, time, relation, target = distinct_rows([both.subject, both.time, both.relation, both.object])
    del both
    starts = np.flatnonzero(changes([subject, time, relation] if by_relation else [subject, time]))
    return Timeline(
        first_layer=np.searchsorted(subject[starts], np.arange(num_entities + 1, dtype=np.int32)),
        key=pack_layer_key(relation[starts] if by_relation else ANY_RELATION, time[starts].astype(np.int64)),
        first_pair=np.append(starts.astype(np.int32), np.int32(len(target))),
        pair=pack_pair(relation, target),
    )


def objects_at(by_relation: Timeline, subject: int, relation: int, time: int) -> Ints:
    key = pack_layer_key(relation, time)
    first, end = by_relation.first_layer[subject : subject + 2]
    low, high = first + np.searchsorted(by_relation.key[first:end], [key, key + 1])
    objects: Ints = pair_object(by_relation.pair[by_relation.first_pair[low] : by_relation.first_pair[high]])
    return objects


@kernel
def first_layer_from(index: Timeline, subject: int, relation: int, time: int) -> int:
    """Return the subject's first layer with `relation` at `time` or later.

    If it has none, return the layer where one would be.
    """
    key = pack_layer_key(relation, time)
    low = index.first_layer[subject]
    high = index.first_layer[subject + 1]
    while low < high:
        middle = (low + high) >> 1
        if index.key[middle] < key:
            low = middle + 1
        else:
            high = middle
    return int(low)


@kernel
def layers_between(index: Timeline, subject: int, relation: int, first: int, last: int) -> tuple[int, int]:
    """Return where the subject's layers with `relation` from step `first` to `last` start and end."""
    if last < 0:
        return 0, 0
    low = first_layer_from(index, subject, relation, max(first, 0))
    high = low
    while high < index.first_layer[subject + 1] and index.key[high] <= pack_layer_key(relation, last):
        high += 1
    return low, high
