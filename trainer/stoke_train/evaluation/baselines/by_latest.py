"""Scoring by rules under which an entity's place changes only when it, or another, has a fact.

Such a rule gives each fact a number, and a candidate scores that of its latest fact with the query's subject and
relation. Ties go by its latest fact with anyone. So the cost goes with a subject's partners, and never with the steps
or the entities. R rules.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Bools, Doubles, Ints, offsets_of, slices
from stoke_common.facts import Queries, Triples
from stoke_common.packed_ids import cell_column, pack_cell
from stoke_common.true_answers import Lists
from stoke_prep.shards import Manifest
from stoke_train.counting.history import NEVER, NO_PLACE, Groups, History
from stoke_train.evaluation.baselines.rules import NO_SCORE, RuleScores

_QUERIES_AT_ONCE = 64


class Rule(NamedTuple):
    """Each gives a number for every fact of a history, from their steps and their groups. Higher is better."""

    score: Callable[[Ints, Groups], Doubles]  # a group has one subject, relation and object
    tie_breaker: Callable[[Ints, Groups], Doubles]  # a group has one relation and object


class LatestFactScorer:
    """Scores by `rules`, from the facts of `seen`. `is_candidate` is the protocol's."""

    def __init__(self, seen: History, rules: Sequence[Rule], manifest: Manifest, is_candidate: Bools | None) -> None:
        self._seen = seen
        self._visibility = manifest.visibility
        self._is_candidate = np.ones(manifest.num_entities, bool) if is_candidate is None else is_candidate
        self._pairs = seen.groups("subject", "relation", "object")
        self._objects = seen.groups("relation", "object")
        self._first_meetings = History(seen.facts[self._pairs.first_fact])
        # [R, facts + 1]: each rule's numbers for each fact, and last, at NO_PLACE, for having none.
        self._score, self._tie_breaker = np.full((2, len(rules), len(seen.facts) + 1), NO_SCORE)
        for number, rule in enumerate(rules):
            self._score[number, :-1] = rule.score(seen.facts.time, self._pairs)
            self._tie_breaker[number, :-1] = rule.tie_breaker(seen.facts.time, self._objects)

    def scored(self, queries: Queries) -> Iterator[tuple[Ints, RuleScores]]:
        """Yield the scores of a few queries at a time, with their numbers. Relations are as `seen` numbers them."""
        as_strangers = cache(lambda: self._all_as_strangers(queries))  # lists of negatives never ask for it
        by_subject = np.argsort(queries.subject, kind="stable")  # look-ups are quicker in order
        for part in slices(len(queries), _QUERIES_AT_ONCE):
            rows = by_subject[part]
            yield rows, self._scores(queries, rows, as_strangers)

    def _scores(self, every_query: Queries, rows: Ints, as_strangers: Callable[[], Ints]) -> RuleScores:
        queries, meetings = every_query[rows], self._first_meetings
        row, fact = meetings.groups("subject", "relation").members(queries, NEVER, self._visibility.cut(queries.time))
        partners = cell_column(np.sort(pack_cell(row, meetings.facts.object[fact])))
        return RuleScores(
            partners=Lists(offsets_of(np.bincount(row, minlength=len(queries))), partners),
            score=self._score[:, self._latest(self._pairs, queries, row, partners)],
            tie_breaker=lambda row, entity: self._tie_breaker[:, self._latest(self._objects, queries, row, entity)],
            all_as_strangers=lambda: as_strangers()[:, rows],
        )

    def _latest(self, groups: Groups, queries: Queries, row: Ints, entity: Ints) -> Ints:
        """Return the place of the latest fact that each entity's group has, as its row's query sees it, or NO_PLACE."""
        triples = Triples(queries.subject[row], queries.relation[row], entity)
        return groups.latest(triples, self._visibility.cut(queries.time)[row])

    def _all_as_strangers(self, queries: Queries) -> Ints:
        """Return [R, queries]: the half places of all candidates by the tie-breaker, where the answer is a stranger."""
        is_stranger = self._latest(self._pairs, queries, np.arange(len(queries)), queries.answer) == NO_PLACE
        asked = queries[is_stranger]
        latest_of_answer = self._latest(self._objects, asked, np.arange(len(asked)), asked.answer)
        places = np.zeros((len(self._tie_breaker), len(queries)), np.int64)
        places[:, is_stranger] = [
            self._by_tie_breaker(of_rule, asked, latest_of_answer) for of_rule in self._tie_breaker
        ]
        return places

    def _by_tie_breaker(self, tie_breaker: Doubles, asked: Queries, latest_of_answer: Ints) -> Ints:
        """Count the candidates that are ahead of each answer, and add those that are not behind it."""
        by_relation, cut = self._seen.groups("relation"), self._visibility.cut(asked.time)
        start, end = by_relation.span(asked, NEVER, cut)
        own = tie_breaker[latest_of_answer]
        distinct, bars = np.unique(np.stack([own, np.nextafter(own, -np.inf)]), return_inverse=True)
        bars_passed = np.searchsorted(distinct, tie_breaker).astype(np.int32)
        bars_passed[:-1] *= self._is_candidate[self._seen.facts.object]
        # With each fact an entity takes a new number, and gives up the one before.
        facts = by_relation.in_order
        taken, given_up = bars_passed[facts], bars_passed[self._objects.previous_fact[facts]]
        ahead, not_behind = _count_above(taken, start, end, bars) - _count_above(given_up, start, end, bars)
        half_places: Ints = ahead + np.where(latest_of_answer == NO_PLACE, self._is_candidate.sum(), not_behind)
        return half_places


def _count_above(values: Ints, start: Ints, end: Ints, bars: Ints) -> Ints:
    """For each bar, how many of `values[start:end]` are above it. The three are broadcast together.

    The values are parted by one bit after another, from the highest, and each range follows its bar's bit. This is a
    wavelet matrix, built as it is used.
    """
    least, counted = bars + 1, np.flatnonzero(values)  # a 0 is above no bar
    start, end = (np.broadcast_to(np.searchsorted(counted, at), bars.shape) for at in (start, end))
    values, above = values[counted], np.zeros_like(least)
    high_before = np.zeros(len(values) + 1, np.int64)
    for bit in reversed(range(int(max(values.max(initial=0), least.max(initial=0))).bit_length())):
        is_high, bar_is_high = (values & (1 << bit)) > 0, (least & (1 << bit)) > 0
        np.cumsum(is_high, out=high_before[1:])
        lows = len(values) - high_before[-1]
        above += np.where(bar_is_high, 0, high_before[end] - high_before[start])
        start, end = (np.where(bar_is_high, lows + high_before[at], at - high_before[at]) for at in (start, end))
        values = np.concatenate([values.compress(~is_high), values.compress(is_high)])
    counts: Ints = above + end - start
    return counts
