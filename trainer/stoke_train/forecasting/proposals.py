"""The whole facts that are worth a chance, and those that plain counting would list."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Bools, Doubles
from stoke_common.facts import Triples
from stoke_train.counting.history import Role, key_of
from stoke_train.forecasting.event_features import PARTS, Snapshot

HALF_LIVES = (1 / 4, 1 / 2, 1, 2, 4, 8, 16, 32, math.inf)  # of the baselines, in periods
_RELATIONS = 48  # the commonest, which are tried on an active pair


@dataclass(frozen=True)
class ListFilter:
    """What narrows the list: ids, or None for any."""

    subject: int | None = None
    relation: int | None = None
    object: int | None = None
    new_only: bool = False

    def allows(self, facts: Triples, roles: tuple[Role, ...]) -> Bools:
        """To judge by these roles alone."""
        allowed = np.ones(len(facts), bool)
        for role in roles:
            if (wanted := getattr(self, role)) is not None:
                allowed &= getattr(facts, role) == wanted
        return allowed


class _Scored(NamedTuple):
    facts: Triples
    scores: Doubles

    def best(self, count: int) -> "_Scored":
        """Best first. Of equal scores, those that come first."""
        floor = np.partition(self.scores, -count)[-count] if len(self.scores) > count else 0
        rows = np.flatnonzero(self.scores >= floor)
        rows = rows[np.argsort(-self.scores[rows], kind="stable")[:count]]
        return _Scored(self.facts[rows], self.scores[rows])

    def where(self, kept: Bools) -> "_Scored":
        return _Scored(self.facts[kept], self.scores[kept])


class Proposer:
    def __init__(self, past: Snapshot, wanted: ListFilter) -> None:
        self._past, self._wanted = past, wanted

    def propose(self, count: int) -> Triples:
        """Up to `count` from each of a few sources."""
        sources = [
            self._pairs_with_other_relations(2, count),
            self._pairs_with_other_relations(2, count, swap=True),
            self._subjects_with_other_objects(count),
            self._best_new(self._busiest("fact", 4, count, swap=True), count),
        ]
        if not self._wanted.new_only:
            sources += [self._busiest("fact", half_life, count).facts for half_life in (1 / 2, 16)]
        facts = Triples.concatenate(sources)
        _, first_of_each = np.unique(key_of(facts), return_index=True)
        return facts[np.sort(first_of_each)]

    def by_counting(self, half_life: float, count: int) -> Triples:
        """A baseline's list."""
        if self._wanted.new_only:
            return self._pairs_with_other_relations(half_life, count)
        return self._busiest("fact", half_life, count).facts

    def _busiest(self, part: str, half_life: float, count: int, swap: bool = False) -> _Scored:
        """A fact of each of the busiest groups that share this part. With `swap`, its two ends change places."""
        facts, counts = self._past.counts(PARTS[part], half_life)
        if swap:
            facts = facts.swapped()
        return _Scored(facts, counts).where(self._wanted.allows(facts, PARTS[part])).best(count)

    def _best_new(self, scored: _Scored, count: int) -> Triples:
        return scored.where(self._past.is_new(scored.facts)).best(count).facts

    def _pairs_with_other_relations(self, half_life: float, count: int, swap: bool = False) -> Triples:
        """The most active pairs, with the commonest relations that they have not had."""
        pairs = self._busiest("pair", half_life, 2 * count, swap)
        relations = self._busiest("relation", math.inf, _RELATIONS)
        pair, relation = np.indices((len(pairs.facts), len(relations.facts))).reshape(2, -1)
        facts = replace(pairs.facts[pair], relation=relations.facts.relation[relation])
        return self._best_new(_Scored(facts, pairs.scores[pair] * relations.scores[relation]), count)

    def _subjects_with_other_objects(self, count: int) -> Triples:
        """Busy subjects of a relation, with its busy objects. The root keeps one burst from filling the list."""
        acting = self._busiest("subject_relation", 4, count // 4)
        receiving = self._busiest("relation_object", 8, min(count, 2048))
        same_relation = acting.facts.relation[:, None] == receiving.facts.relation
        actor, receiver = np.nonzero(same_relation & (acting.facts.subject[:, None] != receiving.facts.object))
        facts = replace(acting.facts[actor], object=receiving.facts.object[receiver])
        return self._best_new(_Scored(facts, np.sqrt(acting.scores[actor]) * receiving.scores[receiver]), count)
