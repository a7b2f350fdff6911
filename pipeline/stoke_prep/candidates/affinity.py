"""How relations have followed one another between one pair of entities, as of each of a few steps.

The counts are taken again after each step at which the facts have grown by a tenth. So a query reads a *snapshot* from
its own past alone, and all snapshots together take a few times the memory of the last. Relations include the inverses.
"""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Floats, Ints, changes, slices
from stoke_common.packed_ids import (
    layer_time,
    pack_cell,
    pack_pair,
    pack_placed,
    pair_object,
    pair_relation,
    placed_place,
    placed_value,
)
from stoke_prep.candidates.features import Record
from stoke_prep.indexing.compiling import entry_kernel
from stoke_prep.indexing.timeline import GraphIndex, Timeline

_GROWTH = 1.1
_STEPS_BACK = 4  # a fact follows those of its pair's last steps,
_MOST_FOLLOWED = 32  # unless they are more than this
_SOON = 2  # the half-life of a gap, in the count of what follows soon
_LONGEST_GAP = 4095  # a longer one counts for nothing either
_SOON_BY_GAP = 0.5 ** (np.arange(_LONGEST_GAP + 1) / _SOON)
_FACTS_AT_ONCE = 1 << 19
_NONE = -1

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


class _PairHistory(NamedTuple):
    """This has, for each fact of the timeline by time, the earlier facts of its two entities. All are [facts]."""

    pair: Ints
    time: Ints
    previous: Ints  # their fact before it, or _NONE
    before_its_step: Ints  # their last fact at an earlier step, or _NONE


@entry_kernel
def _link_facts(timeline: Timeline, history: _PairHistory, latest_with: Ints) -> None:
    """Fill in the history. `latest_with` is [entities], and starts as _NONE."""
    for subject in range(len(timeline.first_layer) - 1):
        first = timeline.first_pair[timeline.first_layer[subject]]
        for fact in range(first, timeline.first_pair[timeline.first_layer[subject + 1]]):
            partner = pair_object(timeline.pair[fact])
            previous = latest_with[partner] if latest_with[partner] >= first else _NONE
            history.previous[fact] = previous
            latest_with[partner] = fact
            is_same_step = previous != _NONE and history.time[previous] == history.time[fact]
            history.before_its_step[fact] = history.before_its_step[previous] if is_same_step else previous


@entry_kernel
def _list_sequels(history: _PairHistory, facts: Ints, totals: Record, sequels: Ints) -> int:
    """Add `facts` to the totals. List each that one of them follows, and return how many those are.

    An item of `sequels` is `pack_placed(pack_pair(later relation, earlier relation), steps between them)`.
    """
    size = 0
    for fact in facts:
        relation = pair_relation(history.pair[fact])
        earlier = history.before_its_step[fact]
        totals[relation]["facts"] += 1
        if earlier != _NONE:
            totals[relation]["met_before"] += 1
        start = size
        steps = 0
        step = history.time[fact]
        while earlier != _NONE:
            if history.time[earlier] != step:
                steps += 1
                step = history.time[earlier]
            if steps > _STEPS_BACK:
                break
            if size - start == _MOST_FOLLOWED:
                size = start
                break
            relations = pack_pair(relation, pair_relation(history.pair[earlier]))
            sequels[size] = pack_placed(relations, min(history.time[fact] - step - 1, _LONGEST_GAP))
            size += 1
            earlier = history.previous[earlier]
    return size


class _Counter:
    """The counts so far. It is given facts by their place in the timeline, a snapshot's after the one's before."""

    def __init__(self, graph: GraphIndex) -> None:
        timeline = graph.by_time
        self.time = np.repeat(layer_time(timeline.key).astype(np.int32), np.diff(timeline.first_pair))
        self._history = _PairHistory(timeline.pair, self.time, np.empty_like(self.time), np.empty_like(self.time))
        _link_facts(timeline, self._history, np.full(graph.num_entities, _NONE, np.int32))
        self.totals = np.zeros(2 * graph.num_relations, RELATION_TOTALS)
        self.relation_pairs: Ints = np.empty(0, np.int64)
        self.followed: Doubles = np.empty(0)
        self.followed_soon: Doubles = np.empty(0)

    def add(self, facts: Ints) -> None:
        totals = self.totals
        size = len(self.totals)
        sequels: Ints = np.empty(_MOST_FOLLOWED * len(facts), np.int64)
        sequels = np.sort(sequels[: _list_sequels(self._history, facts, totals, sequels)])
        pairs = placed_value(sequels)
        gap = placed_place(sequels)
        starts = np.flatnonzero(changes([pairs]))
        pairs = pairs[starts]
        followed = np.diff(starts, append=len(sequels))
        soon = np.add.reduceat(_SOON_BY_GAP[gap], starts)
        at_once = np.add.reduceat(gap == 0, starts, dtype=np.int64)
        later = pair_relation(pairs)
        earlier = pair_object(pairs)
        totals["continued"] += np.bincount(later, at_once * (later == earlier), size)
        totals["following"] += np.bincount(later, followed, size)
        totals["following_soon"] += np.bincount(later, soon, size)
        totals["followed"] += np.bincount(earlier, followed, size)
        self.relation_pairs, place = np.unique(np.concatenate([self.relation_pairs, pairs]), return_inverse=True)
        self.followed = np.bincount(place, np.concatenate([self.followed, followed])).astype(np.float64)
        self.followed_soon = np.bincount(place, np.concatenate([self.followed_soon, soon])).astype(np.float64)


def _last_steps(time: Ints) -> Ints:
    """Return the last step of each snapshot of facts at these times."""
    steps, facts = np.unique(time, return_counts=True)
    so_far = facts.cumsum()
    chosen = [0]
    while (step := int(np.searchsorted(so_far, _GROWTH * so_far[chosen[-1]], side="right"))) < len(steps):
        chosen.append(step)
    return steps[chosen].astype(np.int64)


def affinity(graph: GraphIndex) -> Affinity:
    counter = _Counter(graph)
    last_steps = _last_steps(counter.time)
    snapshot_of_fact = np.searchsorted(last_steps, counter.time).astype(np.uint8)  # a billion facts have about 220
    totals = [counter.totals.copy()]
    keys = [counter.relation_pairs]
    followed = [counter.followed]
    followed_soon = [counter.followed_soon]
    for snapshot in range(len(last_steps)):
        facts = np.flatnonzero(snapshot_of_fact == snapshot)
        for part in slices(len(facts), _FACTS_AT_ONCE):
            counter.add(facts[part])
        totals.append(counter.totals.copy())
        keys.append(pack_cell(1 + snapshot, counter.relation_pairs))
        followed.append(counter.followed)
        followed_soon.append(counter.followed_soon)
    of_relation = np.stack(totals)
    of_all_relations = np.zeros(len(totals), RELATION_TOTALS)
    for name in RELATION_TOTALS.names or ():
        of_all_relations[name] = of_relation[name].sum(axis=1)
    return Affinity(
        last_step=last_steps,
        of_relation=of_relation,
        of_all_relations=of_all_relations,
        key=np.concatenate(keys),
        followed=np.concatenate(followed, dtype=np.float32),
        followed_soon=np.concatenate(followed_soon, dtype=np.float32),
    )
