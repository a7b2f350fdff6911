"""Kernels that read an entity's layers, from a query's cut backwards.

A layer's *age* is its steps before the cut, and its *turn* is how many layers lie between it and the cut. A query reads
a bounded part of its past, always in whole layers: so its cost does not grow with the history, and no id decides what
is read.
"""

import math

import numpy as np

from stoke_common.arrays import Doubles, Floats, Ints
from stoke_common.packed_ids import layer_relation, layer_time, pack_layer_key
from stoke_prep.candidates.definition import CandidateRules
from stoke_prep.candidates.features import HALF_LIVES
from stoke_prep.candidates.index import OLDEST, SUMS_EVERY, CandidateIndex, add_layer
from stoke_prep.candidates.workspace import Workspace
from stoke_prep.indexing.compiling import kernel, prefetch
from stoke_prep.indexing.timeline import Timeline, first_layer_from

NO_LAYER = -1
_PER_CACHE_LINE = 8  # numbers of 64 bits
_FADE = ((1 + np.arange(OLDEST + 1)) * (1 + np.arange(OLDEST + 1) / 32)) ** -0.5


@kernel
def fade(age: int) -> float:
    """Return a weight that never quite forgets."""
    return float(_FADE[age]) if age <= OLDEST else 1 / math.sqrt((1 + age) * (1 + age / 32))


@kernel
def age_of(index: Timeline, layer: int, cut: int) -> int:
    return int(cut - layer_time(index.key[layer]))


@kernel
def _is_layer_of(index: Timeline, layer: int, entity: int, relation: int) -> bool:
    """Return whether a layer is one of the entity's with `relation`. It lies among those, or before them."""
    return bool(layer >= index.first_layer[entity] and layer_relation(index.key[layer]) == relation)


@kernel
def latest_layer(index: Timeline, entity: int, relation: int, cut: int) -> int:
    """Return the entity's last layer with `relation` up to step `cut`, or NO_LAYER."""
    layer = first_layer_from(index, entity, relation, max(cut + 1, 0)) - 1
    return layer if _is_layer_of(index, layer, entity, relation) else NO_LAYER


@kernel
def find_latest_layers(index: Timeline, work: Workspace, count: int, relation: int, cut: int, out: Ints) -> None:
    """Fill `out` with `latest_layer` of the first `count` of `work.chosen`.

    Their binary searches take each step together, so that they wait for the memory together.
    """
    key = pack_layer_key(relation, max(cut, -1))
    left = work.layers_left
    most_left = 0
    for i in range(count):
        entity = work.entity[work.chosen[i]]
        out[i] = index.first_layer[entity]
        left[i] = index.first_layer[entity + 1] - index.first_layer[entity]
        most_left = max(most_left, left[i])
    while most_left > 1:
        for i in range(count):
            half = left[i] >> 1
            out[i] += half * (index.key[out[i] + half] <= key)
            left[i] -= half
            prefetch(index.key, out[i] + (left[i] >> 1))
        most_left -= most_left >> 1
    for i in range(count):  # an entity in the pool has a layer
        prefetch(index.first_pair, out[i])
        if index.key[out[i]] > key or layer_relation(index.key[out[i]]) != relation:
            out[i] = NO_LAYER


@kernel
def recent_layers(index: Timeline, entity: int, relation: int, cut: int, wanted: int) -> tuple[int, int]:
    """Return `latest` and `stop`: `range(latest, stop, -1)` are the fewest layers with `wanted` facts."""
    latest = latest_layer(index, entity, relation, cut)
    prefetch_recent(index, latest, min(wanted, latest - index.first_layer[entity]))
    return layers_back_from(index, entity, relation, latest, wanted)


@kernel
def layers_back_from(index: Timeline, entity: int, relation: int, latest: int, wanted: int) -> tuple[int, int]:
    """Do as `recent_layers`, where the latest is known."""
    stop = latest
    while _is_layer_of(index, stop, entity, relation):
        if index.first_pair[latest + 1] - index.first_pair[stop + 1] >= wanted:
            break
        stop -= 1
    return latest, stop


@kernel
def facts_unless_over(index: Timeline, layer: int, most: int) -> tuple[int, int]:
    """Return where the layer's facts start and end. It has none if they are more than `most`."""
    first = index.first_pair[layer]
    end = index.first_pair[layer + 1]
    return first, first if end - first > most else end


@kernel
def facts_in(index: Timeline, layer: int, wanted: int, rules: CandidateRules) -> tuple[int, int]:
    """Return where the layer's facts start and end.

    It has none if it is crowded for a reader of `wanted` facts in all.
    """
    return facts_unless_over(index, layer, min(rules.crowd, 16 * wanted))


@kernel
def prefetch_recent(index: Timeline, latest: int, wanted: int) -> None:
    """Start to fetch about so many facts up to the layer `latest`, and their layers."""
    end = index.first_pair[latest + 1]
    for back in range(0, wanted + _PER_CACHE_LINE, _PER_CACHE_LINE):
        prefetch(index.pair, end - 1 - back)
        prefetch(index.key, latest - back)
        prefetch(index.first_pair, latest - back)


@kernel
def prefetch_sums(sums: Floats, layer: int) -> None:
    prefetch(sums, layer // SUMS_EVERY * len(HALF_LIVES))


@kernel
def _count(timeline: Timeline, sums: Floats, decay: Doubles, entity: int, layer: int, cut: int, out: Doubles) -> int:
    if layer == NO_LAYER:
        for life in range(len(HALF_LIVES)):
            out[life] = 0
        return 0
    age = age_of(timeline, layer, cut)
    stored = layer // SUMS_EVERY
    for life in range(len(HALF_LIVES)):
        out[life] = sums[stored, life]
    for later in range(max(stored * SUMS_EVERY + 1, timeline.first_layer[entity]), layer + 1):
        add_layer(timeline, decay, entity, later, out)
    for life in range(len(HALF_LIVES)):
        out[life] *= decay[min(age, OLDEST), life]
    return 1 + age


@kernel
def count_facts(index: CandidateIndex, entity: int, latest: int, cut: int, out: Doubles) -> int:
    """Fill `out` with the entity's facts up to its `latest` layer, decayed by each half-life.

    Returns 1 + that layer's age, or 0 for NO_LAYER.
    """
    return _count(index.by_time, index.sums_by_time, index.decay, entity, latest, cut, out)


@kernel
def count_facts_with(index: CandidateIndex, entity: int, latest: int, cut: int, out: Doubles) -> int:
    """Do as `count_facts`, for the entity's facts with the relation of its `latest` layer by relation."""
    return _count(index.by_relation, index.sums_by_relation, index.decay, entity, latest, cut, out)
