"""The indexes that candidates are read from. Whatever they hold for a step comes from that step and earlier ones."""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Floats, changes, offsets_of
from stoke_common.facts import Facts, inverse_of
from stoke_common.packed_ids import distinct_rows, layer_relation, layer_time, pack_cell
from stoke_prep.candidates.affinity import Affinity, affinity
from stoke_prep.candidates.features import HALF_LIVES
from stoke_prep.candidates.stream_index import StreamIndex, stream_index
from stoke_prep.indexing.compiling import entry_kernel, kernel
from stoke_prep.indexing.timeline import GraphIndex, Timeline

OLDEST = 4095  # by this age, every finite half-life has left nothing that a feature's byte could show
MOST_OBJECTS = 256  # of one relation at one step, the commonest are kept
SUMS_EVERY = 4  # sums are stored for every so many layers, and carried on from there. Else they would fill the memory.


class CandidateIndex(NamedTuple):
    by_time: Timeline
    by_relation: Timeline
    num_relations: int
    sums_by_time: Floats  # [layers / SUMS_EVERY, half-life]: the entity's facts up to the layer, decayed to it
    sums_by_relation: Floats  # the same for an entity's facts with one relation
    # Its "subjects" are the relations. A layer's items are `pack_cell(count, entity)`: how often each was the object.
    objects_of_relation: Timeline
    affinity: Affinity
    stream: StreamIndex
    decay: Doubles  # [age, half-life]
    week: int = 0  # times that are a multiple of this apart are at the same point of a week; 0 if none are


def candidate_index(facts: Facts, graph: GraphIndex) -> CandidateIndex:
    """Index the facts for candidates. `graph` is the index of `facts`."""
    decay = 0.5 ** (np.arange(OLDEST + 1)[:, None] / np.array(HALF_LIVES))
    return CandidateIndex(  # those that take the most memory on the way come first
        objects_of_relation=_objects_of_relation(graph.by_relation, graph.num_relations),
        affinity=affinity(graph),
        stream=stream_index(facts, graph),
        by_time=graph.by_time,
        by_relation=graph.by_relation,
        num_relations=graph.num_relations,
        sums_by_time=_decayed_sums(graph.by_time, decay),
        sums_by_relation=_decayed_sums(graph.by_relation, decay),
        decay=decay,
    )


def _decayed_sums(index: Timeline, decay: Doubles) -> Floats:
    sums = np.zeros((1 + len(index.key) // SUMS_EVERY, len(HALF_LIVES)), np.float32)
    _fill_decayed_sums(index, decay, np.zeros(len(HALF_LIVES)), sums)
    return sums


@kernel
def add_layer(index: Timeline, decay: Doubles, entity: int, layer: int, sums: Doubles) -> None:
    """Turn the sums up to the layer before into those up to the entity's `layer`. They are rounded as when stored."""
    facts = index.first_pair[layer + 1] - index.first_pair[layer]
    gap = index.key[layer] - index.key[layer - 1]
    has_same_relation = layer_relation(index.key[layer]) == layer_relation(index.key[layer - 1])
    goes_on = layer > index.first_layer[entity] and has_same_relation
    for life in range(len(HALF_LIVES)):
        sums[life] = np.float32(facts + sums[life] * decay[min(gap, OLDEST), life] if goes_on else facts)


@entry_kernel
def _fill_decayed_sums(index: Timeline, decay: Doubles, running: Doubles, sums: Floats) -> None:
    for entity in range(len(index.first_layer) - 1):
        for layer in range(index.first_layer[entity], index.first_layer[entity + 1]):
            add_layer(index, decay, entity, layer, running)
            if layer % SUMS_EVERY == 0:
                for life in range(len(HALF_LIVES)):
                    sums[layer // SUMS_EVERY, life] = running[life]


def _objects_of_relation(by_relation: Timeline, num_relations: int) -> Timeline:
    """Return the timeline of each relation's objects.

    An entity's layer with a relation says how often it was then the object of the inverse.
    """
    count = np.diff(by_relation.first_pair)
    most = count.max()
    relation, time, shortfall, entity = distinct_rows(
        [
            inverse_of(layer_relation(by_relation.key).astype(np.int32), num_relations),
            layer_time(by_relation.key).astype(np.int32),
            np.subtract(most, count, out=count),
            np.repeat(np.arange(len(by_relation.first_layer) - 1, dtype=np.int32), np.diff(by_relation.first_layer)),
        ]
    )
    starts = np.flatnonzero(changes([relation, time]))
    relation = relation[starts]
    time = time[starts]
    sizes = np.diff(starts, append=len(entity))
    # Those that tie with the first to be left out go too, so that no id decides.
    first_left_out = np.minimum(starts + MOST_OBJECTS, len(entity) - 1)
    is_kept = shortfall < np.repeat(np.where(sizes > MOST_OBJECTS, shortfall[first_left_out], most), sizes)
    sizes = np.add.reduceat(is_kept, starts, dtype=np.int32)
    return Timeline(
        first_layer=np.searchsorted(relation[sizes > 0], np.arange(2 * num_relations + 1)),
        key=time[sizes > 0].astype(np.int64),
        first_pair=offsets_of(sizes[sizes > 0]).astype(np.int32),
        pair=pack_cell(most - shortfall[is_kept], entity[is_kept]),
    )
