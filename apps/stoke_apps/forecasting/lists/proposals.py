"""The whole facts that are worth a chance."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stoke_apps.forecasting.lists.event_features import PARTS, Snapshot
from stoke_common.arrays import Bools, Doubles, Ints, changes
from stoke_common.facts import Triples
from stoke_train.counting.history import Role, key_of

# So many of the commonest relations are tried on an active pair.
_RELATIONS = 48
_RELATIONS_FOR_EACH = 3
_TRIED_FIRST = 5  # times as many as are wanted


@dataclass(frozen=True)
class ListFilter:
    """What narrows the list: ids, or None for any. With `each`, every name in that role has a list of its own."""

    subject: int | None = None
    relation: int | None = None
    object: int | None = None
    new_only: bool = False
    each: Role | None = None

    def allows(self, facts: Triples, roles: tuple[Role, ...]) -> Bools:
        """Return whether each fact is wanted, to judge by these roles alone."""
        allowed = np.ones(len(facts), bool)
        for role in roles:
            if (wanted := getattr(self, role)) is not None:
                allowed &= getattr(facts, role) == wanted
        return allowed

    def owners(self, facts: Triples) -> Ints | None:
        """Return whose list each fact is on, or None where there is one list."""
        return getattr(facts, self.each) if self.each else None


def best_rows(scores: Doubles, count: int, owner: Ints | None = None) -> Ints:
    """Return the best `count`, of all or of each `owner`: by owner, and then best first. Ties go to the earlier row."""
    if owner is None:
        floor = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
        rows = np.flatnonzero(scores >= floor)
        return rows[np.argsort(-scores[rows], kind="stable")[:count]]
    rows = np.lexsort((-scores, owner))
    place = np.arange(len(scores))
    first_of_owner = np.maximum.accumulate(np.where(changes([owner[rows]]), place, 0))
    return rows[place - first_of_owner < count]


def distinct(*parts: Triples) -> Triples:
    """Return each fact once, in the order in which they first appear."""
    facts = Triples.concatenate(parts)
    return facts[np.sort(np.unique(key_of(facts), return_index=True)[1])]


class _Scored(NamedTuple):
    facts: Triples
    scores: Doubles

    def best(self, count: int, each: Role | None) -> "_Scored":
        return self.take(best_rows(self.scores, count, getattr(self.facts, each) if each else None))

    def take(self, rows: Bools | Ints) -> "_Scored":
        return _Scored(self.facts[rows], self.scores[rows])


class Proposer:
    """Wherever a method takes a `count`, it is of the whole list or, with `each`, of each name's."""

    def __init__(self, past: Snapshot, wanted: ListFilter) -> None:
        self._past = past
        self._wanted = wanted

    def propose(self, count: int) -> Triples:
        """Return up to `count` from each of a few sources."""
        sources = [
            self.pairs_with_other_relations(2, count),
            self.pairs_with_other_relations(2, count, swap=True),
            self.with_the_popular(count) if self._wanted.each else self._subjects_with_other_objects(count),
            self.replies(4, count),
        ]
        if not self._wanted.new_only:
            sources += [self._busiest("fact", half_life, count).facts for half_life in (1 / 2, 16)]
        return distinct(*sources)

    def _busiest(self, part: str, half_life: float, count: int, swap: bool = False) -> _Scored:
        """Return a fact of each of the busiest groups that share this part. With `swap`, its two ends change places."""
        facts, counts = self._past.counts(PARTS[part], half_life)
        if swap:
            facts = facts.swapped()
        each = self._wanted.each if self._wanted.each in PARTS[part] else None
        is_wanted = self._wanted.allows(facts, PARTS[part])
        if each and swap:  # only those who have had the role get a list
            is_wanted &= ~self._past.is_new(facts, (each,))
        return _Scored(facts, counts).take(is_wanted).best(count, each)

    def _best_new(self, scored: _Scored, count: int) -> Triples:
        if not self._wanted.each:  # looking facts up is slow, and the best few nearly always have enough new ones
            head = scored.best(_TRIED_FIRST * count, None).facts
            new = head[self._past.is_new(head)]
            if len(new) >= count:
                return new[:count]
        return scored.take(self._past.is_new(scored.facts)).best(count, self._wanted.each).facts

    def replies(self, half_life: float, count: int) -> Triples:
        """Return the latest facts, turned round, where that has not occurred."""
        return self._best_new(self._busiest("fact", half_life, count, swap=True), count)

    def pairs_with_other_relations(self, half_life: float, count: int, swap: bool = False) -> Triples:
        """Return the most active pairs, with the commonest relations that they have not had."""
        each = self._wanted.each
        pairs = self._busiest("pair", half_life, count if each else 2 * count, swap)
        relations = self._busiest("relation", math.inf, _RELATIONS_FOR_EACH if each else _RELATIONS)
        pair, relation = np.indices((len(pairs.facts), len(relations.facts))).reshape(2, -1)
        facts = replace(pairs.facts[pair], relation=relations.facts.relation[relation])
        return self._best_new(_Scored(facts, pairs.scores[pair] * relations.scores[relation]), count)

    def _subjects_with_other_objects(self, count: int) -> Triples:
        """Return busy subjects of a relation, with its busy objects. The root keeps one burst from filling the list."""
        acting = self._busiest("subject_relation", 4, count // 4)
        receiving = self._busiest("relation_object", 8, min(count, 2048))
        same_relation = acting.facts.relation[:, None] == receiving.facts.relation
        actor, receiver = np.nonzero(same_relation & (acting.facts.subject[:, None] != receiving.facts.object))
        facts = replace(acting.facts[actor], object=receiving.facts.object[receiver])
        return self._best_new(_Scored(facts, np.sqrt(acting.scores[actor]) * receiving.scores[receiver]), count)

    def with_the_popular(self, count: int) -> Triples:
        """Return every name in the role `each`, with the commonest ways to complete a fact that it has not had."""
        each = self._wanted.each
        assert each is not None
        owners = getattr(self._busiest(each, math.inf, 1).facts, each)
        # Where only new facts will do, a name may have had very many of the commonest.
        tried = count * (8 if self._wanted.new_only else 1)
        popular = self._busiest("relation_object" if each == "subject" else "subject_relation", 8, tried)
        owner, rest = np.indices((len(owners), len(popular.facts))).reshape(2, -1)
        facts = replace(popular.facts[rest], **{each: owners[owner]})
        return self._best_new(_Scored(facts, popular.scores[rest]).take(facts.subject != facts.object), count)
