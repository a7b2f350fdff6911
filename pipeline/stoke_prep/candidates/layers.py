"""Kernels that read an entity's layers, from a query's cut backwards.

A layer's *age* is its steps before the cut, and its *turn* is how many layers lie between it and the cut. A query reads
a bounded part of its past, always in whole layers: so its cost does not grow with the history, and no id decides what
is read.
"""

import math

import numpy as np

from stoke_common.arrays import Doubles, Floats
from stoke_common.packed_ids import layer_relation, layer_time
from stoke_prep.candidates.definition import CandidateRules
from stoke_prep.candidates.features import HALF_LIVES
from stoke_prep.candidates.index import OLDEST, CandidateIndex
from stoke_prep.indexing.compiling import kernel
from stoke_prep.indexing.timeline import ANY_RELATION, Timeline, first_layer_from

NO_LAYER = -1
_FADE = ((1 + np.arange(OLDEST + 1)) * (1 + np.arange(OLDEST + 1) / 32)) ** -0.5


@kernel
def fade(age: int) -> float:
    """A weight that never quite forgets."""
    return float(_FADE[age]) if age <= OLDEST else 1 / math.sqrt((1 + age) * (1 + age / 32))


@kernel
def age_of(index: Timeline, layer: int, cut: int) -> int:
    return int(cut - layer_time(index.key[layer]))


@kernel
def _is_layer_of(index: Timeline, layer: int, entity: int, relation: int) -> bool:
    """For a layer that lies among the entity's layers with `relation`, or before them."""
    return bool(layer >= index.first_layer[entity] and layer_relation(index.key[layer]) == relation)


@kernel
def latest_layer(index: Timeline, entity: int, relation: int, cut: int) -> int:
    """The entity's last layer with `relation` up to step `cut`, or NO_LAYER."""
    layer = first_layer_from(index, entity, relation, max(cut + 1, 0)) - 1
    return layer if _is_layer_of(index, layer, entity, relation) else NO_LAYER


@kernel
def recent_layers(index: Timeline, entity: int, relation: int, cut: int, wanted: int) -> tuple[int, int]:
    """`latest` and `stop`, such that `range(latest, stop, -1)` are the fewest layers that hold `wanted` facts."""
    latest = stop = latest_layer(index, entity, relation, cut)
    while _is_layer_of(index, stop, entity, relation):
        if index.first_pair[latest + 1] - index.first_pair[stop + 1] >= wanted:
            break
        stop -= 1
    return latest, stop


@kernel
def facts_unless_over(index: Timeline, layer: int, most: int) -> tuple[int, int]:
    """Where the layer's facts start and end. It has none if they are more than `most`."""
    first, end = index.first_pair[layer], index.first_pair[layer + 1]
    return first, first if end - first > most else end


@kernel
def facts_in(index: Timeline, layer: int, wanted: int, rules: CandidateRules) -> tuple[int, int]:
    """Where the layer's facts start and end. It has none if it is crowded for a reader of `wanted` facts in all."""
    return facts_unless_over(index, layer, min(rules.crowd, 16 * wanted))


@kernel
def _count(timeline: Timeline, sums: Floats, decay: Doubles, entity: int, relation: int, cut: int, out: Doubles) -> int:
    layer = latest_layer(timeline, entity, relation, cut)
    if layer == NO_LAYER:
        for life in range(len(HALF_LIVES)):
            out[life] = 0
        return 0
    age = age_of(timeline, layer, cut)
    for life in range(len(HALF_LIVES)):
        out[life] = sums[layer, life] * decay[min(age, OLDEST), life]
    return 1 + age


@kernel
def count_facts(index: CandidateIndex, entity: int, cut: int, out: Doubles) -> int:
    """Fill `out` with the entity's facts, decayed by each half-life. Returns 1 + the latest one's age, or 0."""
    return _count(index.by_time, index.sums_by_time, index.decay, entity, ANY_RELATION, cut, out)


@kernel
def count_facts_with(index: CandidateIndex, entity: int, relation: int, cut: int, out: Doubles) -> int:
    """As `count_facts`, for the entity's facts with one relation."""
    return _count(index.by_relation, index.sums_by_relation, index.decay, entity, relation, cut, out)
