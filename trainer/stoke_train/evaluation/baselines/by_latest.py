"""Ranking by rules under which an entity's place changes only when it, or another, has a fact.

Such a rule gives each fact a number, and a candidate scores that of its latest fact with the query's subject and
relation. Ties go by its latest fact with anyone. So the cost goes with a subject's partners, and never with the steps
or the entities.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Ints, owners, slices
from stoke_common.facts import Queries, Triples
from stoke_common.packed_ids import cell_column, cell_row, pack_cell
from stoke_prep.shards import Manifest
from stoke_train.counting.history import NEVER, NO_PLACE, Groups, History
from stoke_train.evaluation.protocol import RankingProtocol

_QUERIES_AT_ONCE = 64


class Rule(NamedTuple):
    """Each gives a number for every fact of a history, from their steps and their groups. Higher is better."""

    score: Callable[[Ints, Groups], Doubles]  # a group has one subject, relation and object
    tie_breaker: Callable[[Ints, Groups], Doubles]  # a group has one relation and object


class _Candidates(NamedTuple):
    """Some entities for each of some queries."""

    row: Ints
    with_subject: Ints  # the place in the history of its latest fact with the query's subject, or NO_PLACE
    with_anyone: Ints


class _Numbers(NamedTuple):
    """A rule's numbers for each fact, and last, at NO_PLACE, for having none."""

    score: Doubles
    tie_breaker: Doubles

    def half_places(self, others: _Candidates, answers: _Candidates) -> Doubles:
        """For each query: 2 for every candidate that is ahead of its answer, and 1 for every one that is level."""
        score, own_score = self.score[others.with_subject], self.score[answers.with_subject][others.row]
        second, own_second = self.tie_breaker[others.with_anyone], self.tie_breaker[answers.with_anyone][others.row]
        lead = np.where(score == own_score, _compared(second, own_second), _compared(score, own_score))
        return np.bincount(others.row, lead, len(answers.row)).astype(np.float64)


def _compared(other: Doubles, own: Doubles) -> Ints:
    return (other > own).astype(np.int8) + (other >= own)


class LatestFactRanker:
    """The rules read `seen`. The filter's true answers come from `truth`, which has the queries' own relations."""

    def __init__(self, seen: History, truth: History, manifest: Manifest, protocol: RankingProtocol) -> None:
        self._seen, self._truth, self._visibility, self._protocol = seen, truth, manifest.visibility, protocol
        self._is_candidate = (
            np.ones(manifest.num_entities, bool) if protocol.is_candidate is None else protocol.is_candidate
        )
        self._pairs, self._objects = seen.groups("subject", "relation", "object"), seen.groups("relation", "object")
        first_meetings = seen.facts[self._pairs.first_fact]
        self._first_meetings = History(first_meetings[self._is_candidate[first_meetings.object]])

    def ranks(self, rules: Sequence[Rule], queries: Queries, relation: Ints) -> list[Doubles]:
        """By each rule. `relation` is each query's, as `seen` numbers them."""
        time = self._seen.facts.time
        numbers = [
            _Numbers(
                np.append(rule.score(time, self._pairs), -np.inf),
                np.append(rule.tie_breaker(time, self._objects), -np.inf),
            )
            for rule in rules
        ]
        asked = Queries(queries.subject, relation, queries.answer, queries.time)
        half_places = np.zeros((len(rules), len(queries)))
        by_subject = np.argsort(queries.subject, kind="stable")  # look-ups are quicker in order
        for part in slices(len(queries), _QUERIES_AT_ONCE):
            rows = by_subject[part]
            half_places[:, rows] = self._of_lists(numbers, asked[rows], queries[rows])
        if not self._protocol.negatives:
            answers = self._candidates(asked, np.arange(len(asked)), asked.answer)
            is_new = answers.with_subject == NO_PLACE
            for own, of_rule in zip(half_places, numbers, strict=True):
                own[is_new] += self._as_strangers(of_rule.tie_breaker, asked[is_new], answers.with_anyone[is_new])
        return list(1 + half_places / 2)

    def _candidates(self, asked: Queries, row: Ints, entity: Ints) -> _Candidates:
        triples = Triples(asked.subject[row], asked.relation[row], entity)
        cut = self._visibility.cut(asked.time)[row]
        return _Candidates(row, self._pairs.latest(triples, cut), self._objects.latest(triples, cut))

    def _of_lists(self, numbers: list[_Numbers], asked: Queries, queries: Queries) -> list[Doubles]:
        """The half places of the negatives. Without those, what must be added to `_as_strangers` of all entities."""
        every_row = np.arange(len(asked))
        answers = self._candidates(asked, every_row, asked.answer)
        if self._protocol.negatives:
            offsets, entity = self._protocol.negatives.of(queries)
            listed = self._candidates(asked, owners(np.diff(offsets)), entity)
            return [of_rule.half_places(listed, answers) for of_rule in numbers]

        meetings = self._first_meetings
        row, fact = meetings.groups("subject", "relation").members(asked, NEVER, self._visibility.cut(asked.time))
        partners = self._candidates(asked, row, meetings.facts.object[fact])
        as_strangers = partners._replace(with_subject=np.full(len(row), NO_PLACE))
        row, fact = self._truth.groups("subject", "relation").members(
            queries, *self._protocol.filter.span(queries.time)
        )
        cells = np.union1d(pack_cell(row, self._truth.facts.object[fact]), pack_cell(every_row, asked.answer))
        true_answers = self._candidates(asked, cell_row(cells), cell_column(cells))
        return [
            of_rule.half_places(partners, answers)
            - of_rule.half_places(as_strangers, answers)
            - of_rule.half_places(true_answers, answers)
            for of_rule in numbers
        ]

    def _as_strangers(self, tie_breaker: Doubles, asked: Queries, latest_of_answer: Ints) -> Ints:
        """The half places of all entities, were none a partner of the subject. The answer is none either."""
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
