"""Scoring by rules under which an entity's place changes only when it, or another, has a fact.

Such a rule gives each fact a number, and a candidate scores that of its latest fact with the query's subject and
relation. Ties go by its latest fact with anyone. So the cost goes with a subject's partners, and never with the steps
or the entities. R rules.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import (
    Bools,
    Doubles,
    Ints,
    changes,
    find_sorted,
    offsets_of,
    ranges,
    search_sorted,
    split_by_cost,
)
from stoke_common.facts import Facts, Queries
from stoke_common.packed_ids import distinct_rows, pack_group_time, pack_pair, pack_triple, pair_object, pair_relation
from stoke_common.true_answers import Lists
from stoke_train.evaluation.baselines.rules import NO_SCORE, RuleScores

_SPELLS_AT_ONCE = 1 << 17
_FOR_EVER = np.iinfo(np.int32).max
_NO_SPELL = -1

# It takes the steps of some groups' facts, marks for where each group starts, and the places of the facts that are
# wanted. It returns [R, wanted]. Higher is better.
Numbering = Callable[[Ints, Bools, Ints], Doubles]


class Rules(NamedTuple):
    score: Numbering  # a group has one subject, relation and object
    tie_breaker: Numbering  # a group has one relation and object


class _Spells:
    """The numbers of some groups of facts. A *spell* lasts from a fact of its group to the next, and has one number.

    The facts come by their group's `key`, and then by `time`. Spells that no cut from `first_cut` on sees are left out.
    """

    def __init__(self, key: Ints, time: Ints, numbering: Numbering, first_cut: int) -> None:
        is_first = changes([key])
        until = np.append(time[1:], np.int32(_FOR_EVER))[: len(time)]
        until[np.roll(is_first, -1)] = _FOR_EVER
        kept = np.flatnonzero(until > np.maximum(time, first_cut))
        self.key = key[kept]
        self.since = time[kept]
        self.until = until[kept]
        numbers = numbering(time, is_first, kept)
        self.numbers = np.append(numbers, np.full((len(numbers), 1), NO_SCORE), axis=1)  # the last is _NO_SPELL's
        self._starts = np.flatnonzero(changes([self.key]))  # a group goes by the place of its first spell
        self._group_keys = self.key[self._starts]

    @cached_property
    def _group_times(self) -> Ints:
        group = np.repeat(self._starts, np.diff(self._starts, append=len(self.key)))
        ascending: Ints = pack_group_time(group, self.since)
        return ascending

    def at(self, key: Ints, cut: Ints) -> Ints:
        """Return the spell that each group is in at its cut, or _NO_SPELL."""
        if not len(self.key):
            return np.full(len(key), _NO_SPELL)
        group, has_group = find_sorted(self._group_keys, key)
        spell = self._starts[group]
        has_begun = has_group & (self.since[spell] <= cut)
        later = np.flatnonzero(has_begun & (self.until[spell] <= cut))
        spell[later] = search_sorted(self._group_times, pack_group_time(spell[later], cut[later] + 1)) - 1
        return np.where(has_begun, spell, _NO_SPELL)


class LatestFactScorer:
    """Scores `queries` by `rules`. Each sees the `facts` up to its `cut`, and `is_candidate` marks its candidates."""

    def __init__(self, facts: Facts, rules: Rules, queries: Queries, cut: Ints, is_candidate: Bools) -> None:
        self._queries = queries
        self._cut = cut
        self._is_candidate = is_candidate
        first_cut = max(int(cut.min()), -1)
        facts = facts[np.flatnonzero(facts.time <= cut.max())]
        self._with_anyone = _spells_with_anyone(facts, rules.tie_breaker, first_cut)
        facts = facts[np.flatnonzero(np.isin(facts.subject, queries.subject))]
        self._with_subject = _spells_with_subject(facts, rules.score, first_cut)
        self._answer_spell = self._with_subject.at(pack_triple(queries.subject, queries.relation, queries.answer), cut)

    def scored(self) -> Iterator[tuple[Ints, RuleScores]]:
        """Yield the scores of a few queries at a time, with their numbers."""
        first_key = pack_triple(self._queries.subject, self._queries.relation, 0)
        order = np.argsort(first_key, kind="stable")  # look-ups are quicker in order
        start = np.searchsorted(self._with_subject.key, first_key[order])
        count = np.searchsorted(self._with_subject.key, first_key[order] + pack_triple(0, 1, 0)) - start
        for part in split_by_cost(np.arange(len(order)), count, _SPELLS_AT_ONCE):
            yield order[part], self._scores(order[part], start[part], count[part])

    def _scores(self, rows: Ints, start: Ints, count: Ints) -> RuleScores:
        """Score some queries, each from its subject's `count` spells at `start`."""
        spells = self._with_subject
        relation = self._queries.relation[rows]
        cut = self._cut[rows]
        spell = ranges(start, count)
        cut_of_spell = np.repeat(cut.astype(np.int32), count)
        is_current = (spells.since[spell] <= cut_of_spell) & (spells.until[spell] > cut_of_spell)
        # A partner that is behind the answer by every rule may as well be a stranger.
        answer_score = np.repeat(spells.numbers[:, self._answer_spell[rows]], count, axis=1)
        matters = (spells.numbers.take(spell, axis=1) >= answer_score).any(axis=0)
        kept = np.flatnonzero(is_current & matters)
        spell = spell[kept]

        def tie_breaker(row: Ints, entity: Ints) -> Doubles:
            anyone = self._with_anyone
            return anyone.numbers.take(anyone.at(pack_pair(relation[row], entity), cut[row]), axis=1)

        return RuleScores(
            partners=Lists(np.searchsorted(kept, offsets_of(count)), pair_object(spells.key[spell])),
            score=spells.numbers.take(spell, axis=1),
            tie_breaker=tie_breaker,
            all_as_strangers=lambda: self._all_as_strangers[:, rows],
        )

    @cached_property
    def _all_as_strangers(self) -> Ints:
        """Return [R, queries]: the half places of all candidates by the tie-breaker, where the answer is a stranger.

        Lists of negatives never ask for it.
        """
        spells = self._with_anyone
        is_stranger = self._answer_spell == _NO_SPELL
        asked = self._queries[is_stranger]
        cut = self._cut[is_stranger]
        answer_spell = spells.at(pack_pair(asked.relation, asked.answer), cut)
        of_candidates = np.flatnonzero(self._is_candidate[pair_object(spells.key)])
        begun = _Passed.by(cut, asked.relation, spells, of_candidates, spells.since)
        ended = _Passed.by(cut, asked.relation, spells, of_candidates, spells.until)
        places = np.zeros((len(spells.numbers), len(self._queries)), np.int64)
        for of_rule, numbers in zip(places, spells.numbers, strict=True):
            answer_number = numbers[answer_spell]
            just_below = np.nextafter(answer_number, -np.inf)
            distinct, bars = np.unique(np.stack([answer_number, just_below]), return_inverse=True)
            bars_passed = np.searchsorted(distinct, numbers).astype(np.int32)
            ahead, not_behind = begun.count_above(bars_passed, bars) - ended.count_above(bars_passed, bars)
            of_rule[is_stranger] = ahead + np.where(answer_spell == _NO_SPELL, self._is_candidate.sum(), not_behind)
        return places


def _spells_with_subject(facts: Facts, numbering: Numbering, first_cut: int) -> _Spells:
    subject, relation, target, time = distinct_rows([facts.subject, facts.relation, facts.object, facts.time])
    return _Spells(pack_triple(subject, relation, target), time, numbering, first_cut)


def _spells_with_anyone(facts: Facts, numbering: Numbering, first_cut: int) -> _Spells:
    relation, target, time, _ = distinct_rows([facts.relation, facts.object, facts.time, facts.subject])
    return _Spells(pack_pair(relation, target), time, numbering, first_cut)


class _Passed(NamedTuple):
    """The spells of each query's relation that have begun, or that have ended, by its cut."""

    in_order: Ints  # spells, by relation and then by that step
    start: Ints  # [queries]: where each query's are among those
    end: Ints

    @classmethod
    def by(cls, cut: Ints, relation: Ints, spells: _Spells, among: Ints, step: Ints) -> "_Passed":
        among = among[step[among] <= cut.max(initial=-1)]
        keys = pack_group_time(pair_relation(spells.key[among]), step[among])
        order = np.argsort(keys)
        bounds = [pack_group_time(relation, 0), pack_group_time(relation, np.maximum(cut + 1, 0))]
        start, end = np.searchsorted(keys[order], bounds)
        return cls(among[order], start, end)

    def count_above(self, values: Ints, bars: Ints) -> Ints:
        return _count_above(values[self.in_order], self.start, self.end, bars)


def _count_above(values: Ints, start: Ints, end: Ints, bars: Ints) -> Ints:
    """Return, for each bar, how many of `values[start:end]` are above it. The three are broadcast together.

    The values are parted by one bit after another, from the highest, and each range follows its bar's bit. This is a
    wavelet matrix, built as it is used.
    """
    counted = np.flatnonzero(values)  # a 0 is above no bar
    values = values[counted]
    start = np.broadcast_to(np.searchsorted(counted, start), bars.shape)
    end = np.broadcast_to(np.searchsorted(counted, end), bars.shape)
    least = bars + 1
    above = np.zeros_like(least)
    high_before = np.zeros(len(values) + 1, np.int32)
    largest = int(max(values.max(initial=0), least.max(initial=0)))
    for bit in reversed(range(largest.bit_length())):
        is_high = (values & (1 << bit)) > 0
        bar_is_high = (least & (1 << bit)) > 0
        np.cumsum(is_high, out=high_before[1:])
        lows = len(values) - high_before[-1]
        above += np.where(bar_is_high, 0, high_before[end] - high_before[start])
        start = np.where(bar_is_high, lows + high_before[start], start - high_before[start])
        end = np.where(bar_is_high, lows + high_before[end], end - high_before[end])
        values = np.concatenate([values.compress(~is_high), values.compress(is_high)])
    counts: Ints = above + end - start
    return counts
