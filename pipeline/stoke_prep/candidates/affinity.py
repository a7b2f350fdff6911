"""How relations have followed one another between one pair of entities, as of each of a few steps.

The counts are taken again after each step at which the facts have grown by a tenth. So a query reads a *snapshot* from
its own past alone, and all snapshots together take a few times the memory of the last. Relations include the inverses.
"""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Floats, Ints, changes, ranges, slices
from stoke_common.facts import Facts
from stoke_common.packed_ids import distinct_rows, pack_cell, pack_pair
from stoke_prep.candidates.features import Record

_GROWTH = 1.1
_STEPS_BACK = 4  # a fact follows those of its pair's last steps,
_MOST_FOLLOWED = 32  # unless they are more than this
_SOON = 2  # the half-life of a gap, in the count of what follows soon
_FACTS_AT_ONCE = 1 << 20

RELATION_TOTALS = np.dtype(
    [
        ("facts", np.float64),
        ("following", np.float64),  # how often it followed any relation
        ("following_soon", np.float64),
        ("followed", np.float64),  # how often any relation followed it
        ("met_before", np.float64),  # its facts whose pair had met before
        ("continued", np.float64),  # its facts that their pair also had one step earlier
    ]
)


class Affinity(NamedTuple):
    """Snapshot 0 is of no facts at all."""

    last_step: Ints  # [snapshots - 1]: of each later one
    of_relation: Record  # [snapshots, relations], as RELATION_TOTALS
    of_all_relations: Record  # [snapshots], as RELATION_TOTALS
    key: Ints  # `pack_cell(snapshot, pack_pair(later relation, earlier relation))`, ascending
    followed: Floats  # [keys]: how often the later relation followed the earlier
    followed_soon: Floats  # [keys]


class _Counter:
    """The counts so far. It is given facts by their row, in order of time."""

    def __init__(self, facts: Facts, num_relations: int) -> None:
        both = Facts.concatenate([facts, facts.inverted(num_relations)])
        subject, target, self.time, self._relation = distinct_rows(
            [both.subject, both.object, both.time, both.relation]
        )
        del both
        starts_pair = changes([subject, target])
        del subject, target
        # Here a layer is the facts of one pair at one step.
        starts_layer = starts_pair | changes([self.time])
        self._layer_start = np.flatnonzero(starts_layer).astype(np.int32)
        self._layer_of = np.cumsum(starts_layer, dtype=np.int32) - 1
        layers = np.arange(len(self._layer_start), dtype=np.int32)
        first_layer_of_pair = np.maximum.accumulate(np.where(starts_pair[self._layer_start], layers, 0))
        earliest_followed = np.maximum(first_layer_of_pair, layers - _STEPS_BACK)
        self._facts_followed = self._layer_start - self._layer_start[earliest_followed]

        self.totals = np.zeros(2 * num_relations, RELATION_TOTALS)
        self.relation_pairs: Ints = np.empty(0, np.int64)
        self.followed: Doubles = np.empty(0)
        self.followed_soon: Doubles = np.empty(0)

    def add(self, rows: Ints) -> None:
        relation, time, totals, size = self._relation, self.time, self.totals, len(self.totals)
        layer = self._layer_of[rows]
        followed = self._facts_followed[layer]
        totals["facts"] += np.bincount(relation[rows], minlength=size)
        totals["met_before"] += np.bincount(relation[rows[followed > 0]], minlength=size)
        followed = np.where(followed <= _MOST_FOLLOWED, followed, 0)
        later, earlier = np.repeat(rows, followed), ranges(self._layer_start[layer] - followed, followed)
        continues = (relation[later] == relation[earlier]) & (time[later] == time[earlier] + 1)
        soon = 0.5 ** ((time[later] - time[earlier] - 1) / _SOON)
        totals["continued"] += np.bincount(relation[later[continues]], minlength=size)
        totals["following"] += np.bincount(relation[later], minlength=size)
        totals["following_soon"] += np.bincount(relation[later], soon, size)
        totals["followed"] += np.bincount(relation[earlier], minlength=size)
        old_and_new = np.concatenate([self.relation_pairs, pack_pair(relation[later], relation[earlier])])
        self.relation_pairs, place = np.unique(old_and_new, return_inverse=True)
        self.followed = np.bincount(place, np.concatenate([self.followed, np.ones_like(soon)])).astype(np.float64)
        self.followed_soon = np.bincount(place, np.concatenate([self.followed_soon, soon])).astype(np.float64)


def affinity(facts: Facts, num_relations: int) -> Affinity:
    """The times of `facts` are 0 or later."""
    counter = _Counter(facts, num_relations)
    by_time = np.argsort(counter.time, kind="stable").astype(np.int32)
    step_ends = np.append(np.flatnonzero(changes([counter.time[by_time]]))[1:], len(by_time))
    last_steps: list[int] = []
    totals, keys = [counter.totals.copy()], [counter.relation_pairs]
    followed, followed_soon = [counter.followed], [counter.followed_soon]
    counted = 0
    while (step := int(np.searchsorted(step_ends, _GROWTH * counted, side="right"))) < len(step_ends):
        new_rows = by_time[counted : step_ends[step]]
        for part in slices(len(new_rows), _FACTS_AT_ONCE):
            counter.add(new_rows[part])
        counted += len(new_rows)
        last_steps.append(counter.time[new_rows[-1]])
        totals.append(counter.totals.copy())
        keys.append(pack_cell(len(last_steps), counter.relation_pairs))
        followed.append(counter.followed)
        followed_soon.append(counter.followed_soon)
    of_relation = np.stack(totals)
    of_all_relations = np.zeros(len(totals), RELATION_TOTALS)
    for name in RELATION_TOTALS.names or ():
        of_all_relations[name] = of_relation[name].sum(axis=1)
    return Affinity(
        last_step=np.array(last_steps, np.int64),
        of_relation=of_relation,
        of_all_relations=of_all_relations,
        key=np.concatenate(keys),
        followed=np.concatenate(followed, dtype=np.float32),
        followed_soon=np.concatenate(followed_soon, dtype=np.float32),
    )
