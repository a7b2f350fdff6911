"""The indexes that candidates are read from. Whatever they hold for a step comes from that step and earlier ones."""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Floats, changes, owners
from stoke_common.facts import Facts, inverse_of
from stoke_common.packed_ids import layer_relation, layer_time, pack_cell, pack_layer_key
from stoke_prep.candidates.affinity import Affinity, affinity
from stoke_prep.candidates.features import HALF_LIVES
from stoke_prep.candidates.stream_index import StreamIndex, stream_index
from stoke_prep.indexing.compiling import entry_kernel
from stoke_prep.indexing.timeline import GraphIndex, Timeline

OLDEST = 4095  # by this age, every finite half-life has left nothing that a feature's byte could show
MOST_OBJECTS = 256  # of one relation at one step, the commonest are kept


class CandidateIndex(NamedTuple):
    by_time: Timeline
    by_relation: Timeline
    num_relations: int
    sums_by_time: Floats  # [layers, half-life]: the entity's facts up to each layer, decayed to it
    sums_by_relation: Floats  # the same for an entity's facts with one relation
    # Its "subjects" are the relations. A layer's items are `pack_cell(count, entity)`: how often each was the object.
    objects_of_relation: Timeline
    affinity: Affinity
    stream: StreamIndex
    decay: Doubles  # [age, half-life]
    week: int = 0  # times that are a multiple of this apart are at the same point of a week; 0 if none are


def candidate_index(facts: Facts, graph: GraphIndex) -> CandidateIndex:
    """`graph` is the index of `facts`."""
    relation_affinity = affinity(facts, graph.num_relations)  # first, since it takes the most memory on the way
    decay = 0.5 ** (np.arange(OLDEST + 1)[:, None] / np.array(HALF_LIVES))
    return CandidateIndex(
        by_time=graph.by_time,
        by_relation=graph.by_relation,
        num_relations=graph.num_relations,
        sums_by_time=_decayed_sums(graph.by_time, decay),
        sums_by_relation=_decayed_sums(graph.by_relation, decay),
        objects_of_relation=_objects_of_relation(graph.by_relation, graph.num_relations),
        affinity=relation_affinity,
        stream=stream_index(facts, graph),
        decay=decay,
    )


def _decayed_sums(index: Timeline, decay: Doubles) -> Floats:
    sums = np.empty((len(index.key), len(HALF_LIVES)), np.float32)
    _fill_decayed_sums(index, decay, sums)
    return sums


@entry_kernel
def _fill_decayed_sums(index: Timeline, decay: Doubles, sums: Floats) -> None:
    for subject in range(len(index.first_layer) - 1):
        first = index.first_layer[subject]
        for layer in range(first, index.first_layer[subject + 1]):
            has_earlier = layer > first and layer_relation(index.key[layer]) == layer_relation(index.key[layer - 1])
            for life in range(sums.shape[1]):
                sums[layer, life] = index.first_pair[layer + 1] - index.first_pair[layer]
                if has_earlier:
                    gap = layer_time(index.key[layer]) - layer_time(index.key[layer - 1])
                    sums[layer, life] += sums[layer - 1, life] * decay[min(gap, OLDEST), life]


def _objects_of_relation(by_relation: Timeline, num_relations: int) -> Timeline:
    """An entity's layer with a relation says how often it was then the object of the inverse."""
    entity = owners(np.diff(by_relation.first_layer)).astype(np.int32)
    key = pack_layer_key(inverse_of(layer_relation(by_relation.key), num_relations), layer_time(by_relation.key))
    count = np.diff(by_relation.first_pair)
    order = np.lexsort((-count, key))
    key, count, entity = key[order], count[order], entity[order]

    starts = np.flatnonzero(changes([key]))
    sizes = np.diff(starts, append=len(key))
    # Those that tie with the first to be left out go too, so that no id decides.
    first_left_out = np.minimum(starts + MOST_OBJECTS, len(key) - 1)
    kept = count > np.repeat(np.where(sizes > MOST_OBJECTS, count[first_left_out], 0), sizes)
    key, counted = key[kept], pack_cell(count[kept], entity[kept])

    starts = np.flatnonzero(changes([key]))
    return Timeline(
        first_layer=np.searchsorted(layer_relation(key[starts]), np.arange(2 * num_relations + 1)),
        key=layer_time(key[starts]),
        first_pair=np.append(starts, len(key)).astype(np.int32),
        pair=counted,
    )
