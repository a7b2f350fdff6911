"""The indexes that candidates are read from. Whatever they hold for a step comes from that step and earlier ones."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Floats, Ints
from stoke_prep.trees.affinity import Affinity, affinity
from stoke_prep.trees.compiling import kernel
from stoke_prep.trees.index import OBJECT_BITS, Timeline, changes

HALF_LIVES = (1, 4, 16, 128, math.inf)
OLDEST = 4095  # by this age, every finite half-life has left nothing that a feature's byte could show
DECAY = 0.5 ** (np.arange(OLDEST + 1)[:, None] / np.array(HALF_LIVES))  # [age, half-life]
MOST_OBJECTS = 256  # of one relation at one step, the commonest are kept


class Past(NamedTuple):
    by_time: Timeline
    by_relation: Timeline
    time_sums: Floats  # [layers, half-life]: the entity's facts up to each layer, decayed to it
    relation_sums: Floats  # the same for an entity's facts with one relation
    objects: Timeline  # each relation's layers, whose pairs are count << OBJECT_BITS | object
    affinity: Affinity
    decay: NDArray[np.float64]


def index_past(facts: Ints, by_time: Timeline, by_relation: Timeline, num_relations: int) -> Past:
    """`facts` is [F, 4], with times from 0. Repeats count once."""
    follows = affinity(facts, num_relations)
    sums = [np.empty((len(index.key), len(HALF_LIVES)), np.float32) for index in (by_time, by_relation)]
    for index, out in zip((by_time, by_relation), sums, strict=True):
        running_sums(index, DECAY, out)
    return Past(by_time, by_relation, sums[0], sums[1], _objects(by_relation, num_relations), follows, DECAY)


@kernel
def running_sums(index: Timeline, decay: NDArray[np.float64], sums: Floats) -> None:
    for subject in range(len(index.first_layer) - 1):
        for layer in range(index.first_layer[subject], index.first_layer[subject + 1]):
            goes_on = layer > index.first_layer[subject] and index.key[layer] >> 32 == index.key[layer - 1] >> 32
            for scale in range(sums.shape[1]):
                sums[layer, scale] = index.first_pair[layer + 1] - index.first_pair[layer]
                if goes_on:
                    gap = min(index.key[layer] - index.key[layer - 1], OLDEST)
                    sums[layer, scale] += sums[layer - 1, scale] * decay[gap, scale]


def _objects(by_relation: Timeline, num_relations: int) -> Timeline:
    """An entity's layer with a relation says how often it was then the object of the inverse."""
    entity = np.repeat(np.arange(len(by_relation.first_layer) - 1, dtype=np.int32), np.diff(by_relation.first_layer))
    key = (by_relation.key + (num_relations << 32)) % (num_relations << 33)
    count = np.diff(by_relation.first_pair)
    order = np.lexsort((-count, key))
    key, count, entity = key[order], count[order], entity[order]
    starts = np.flatnonzero(changes([key]))
    sizes = np.diff(starts, append=len(key))
    # Those that tie with the first to be left out go too, so that no id decides.
    floor = np.where(sizes > MOST_OBJECTS, count[np.minimum(starts + MOST_OBJECTS, len(key) - 1)], 0)
    kept = count > np.repeat(floor, sizes)
    key, pair = key[kept], count[kept].astype(np.int64) << OBJECT_BITS | entity[kept]
    starts = np.flatnonzero(changes([key]))
    first_layer = np.searchsorted(key[starts] >> 32, np.arange(2 * num_relations + 1))
    return Timeline(first_layer, key[starts] & 0xFFFFFFFF, np.append(starts, len(key)).astype(np.int32), pair)
