"""How relations have followed one another between one pair of entities, as of each of a few steps.

The counts are taken again after each step at which the facts have grown by a tenth. So a query reads counts from its
own past alone, and all of them together take a few times the memory of the last. R2 relations, with the inverses.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Floats, Ints, ranges
from stoke_prep.shards import both_directions
from stoke_prep.trees.index import changes, distinct_rows

GROWTH = 1.1
STEPS_BACK = 4  # a fact follows those of its pair's last steps,
MOST_BEFORE = 32  # unless they are more than this
SOON = 2  # the half-life of a gap, in the count of what follows soon
# Of each relation: its facts; how often it followed any, did so soon, and was followed by any; its facts whose pair had
# met before; and those that their pair also had one step earlier.
STATISTICS = FACTS, FOLLOWING, FOLLOWING_SOON, FOLLOWED, MET_BEFORE, CONTINUED = range(6)
_AT_ONCE = 1 << 20


class Affinity(NamedTuple):
    """Count 0 is of no facts at all."""

    steps: Ints  # [counts - 1]: the last step of each later one
    statistics: NDArray[np.float64]  # [counts, R2 + 1, STATISTICS]; the last row has the sums
    key: Ints  # count << 32 | later relation << 16 | earlier relation, ascending
    followed: Floats  # [keys, 2]: how often, and how often soon


def affinity(facts: Ints, num_relations: int) -> Affinity:
    """`facts` is [F, 4], with times from 0."""
    subject, target, time, relation = distinct_rows(list(both_directions(facts, num_relations).T[[0, 2, 3, 1]]))
    new_pair = changes([subject, target])
    del subject, target
    new_step = new_pair | changes([time])
    starts, layer = np.flatnonzero(new_step).astype(np.int32), np.cumsum(new_step, dtype=np.int32) - 1
    numbers = np.arange(len(starts), dtype=np.int32)
    first_of_pair = np.maximum.accumulate(np.where(new_pair[starts], numbers, 0))
    before = starts - starts[np.maximum(first_of_pair, numbers - STEPS_BACK)]  # for each layer, the facts it follows

    order = np.argsort(time, kind="stable").astype(np.int32)
    ends = np.append(np.flatnonzero(changes([time[order]]))[1:], len(order))
    size, done, steps = 2 * num_relations, 0, []
    totals, keys, counts = np.zeros((size, len(STATISTICS))), np.empty(0, np.int64), np.empty((0, 2))
    taken = [(totals.copy(), keys, counts)]
    while (at := int(np.searchsorted(ends, GROWTH * done, side="right"))) < len(ends):
        for first in range(done, ends[at], _AT_ONCE):
            rows = order[first : min(first + _AT_ONCE, ends[at])]
            lengths = before[layer[rows]]
            totals[:, FACTS] += np.bincount(relation[rows], minlength=size)
            totals[:, MET_BEFORE] += np.bincount(relation[rows], lengths > 0, size)
            lengths = lengths * (lengths <= MOST_BEFORE)
            later, earlier = np.repeat(rows, lengths), ranges(starts[layer[rows]] - lengths, lengths)
            continued = (relation[later] == relation[earlier]) & (time[later] == time[earlier] + 1)
            totals[:, CONTINUED] += np.bincount(relation[later], continued, size)
            totals[:, FOLLOWING] += np.bincount(relation[later], minlength=size)
            soon = 0.5 ** ((time[later] - time[earlier] - 1) / SOON)
            totals[:, FOLLOWING_SOON] += np.bincount(relation[later], soon, size)
            totals[:, FOLLOWED] += np.bincount(relation[earlier], minlength=size)
            new = relation[later].astype(np.int64) << 16 | relation[earlier]
            keys, place = np.unique(np.concatenate([keys, new]), return_inverse=True)
            weights = np.concatenate([counts, np.stack([np.ones_like(soon), soon], axis=1)])
            counts = np.stack([np.bincount(place, column) for column in weights.T], axis=1)
        done = int(ends[at])
        steps.append(time[order[done - 1]])
        taken.append((totals.copy(), len(steps) << 32 | keys, counts))
    statistics, all_keys, all_counts = zip(*taken, strict=True)
    with_sums = np.stack([np.vstack([table, table.sum(0)]) for table in statistics])
    return Affinity(
        np.array(steps, np.int64), with_sums, np.concatenate(all_keys), np.concatenate(all_counts, dtype=np.float32)
    )
