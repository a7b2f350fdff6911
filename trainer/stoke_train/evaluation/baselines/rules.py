"""What all baselines have in common. R rules, B queries.

A rule scores only a subject's *partners*, the entities that it has a fact with. All others are *strangers*, and stand
behind them. A tie-breaker orders equal scores, and so the strangers. That is why no rule needs a score for each entity.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Bools, Doubles, Ints, find_sorted
from stoke_common.facts import Queries
from stoke_common.packed_ids import pack_cell
from stoke_common.true_answers import Lists
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.ranks import Standings, half_places_of_arrays
from stoke_train.runtime.prefetch import prefetch

NO_SCORE = -np.inf  # a stranger's
_LEVEL = 1  # the half places of a tie


class RuleScores(NamedTuple):
    """What some rules say of some queries. Higher is better."""

    partners: Lists  # each query's, in ascending order
    score: Doubles  # [R, partners]. One rule may have NO_SCORE for an entity that another scores.
    tie_breaker: Callable[[Ints, Ints], NDArray[Any]]  # [R or 1, N], for N entities and the row of each
    # [R or 1, B]: the half places of all candidates by the tie-breaker alone. It is read where the answer has no score.
    all_as_strangers: Callable[[], Ints]


class RuleStandings:
    """The `Standings` by some rules' scores. Its results are [R, B]."""

    def __init__(self, scores: RuleScores, answer: Ints) -> None:
        self._scores = scores
        self._row_of_partner = scores.partners.rows
        self._cells = pack_cell(self._row_of_partner, scores.partners.ids)
        every_row = np.arange(len(answer))
        self._answer_score = self._score(every_row, answer)
        self._answer_tie_breaker = scores.tie_breaker(every_row, answer)

    def _score(self, row: Ints, entity: Ints) -> Doubles:
        if not len(self._cells):
            return np.full((len(self._scores.score), len(row)), NO_SCORE)
        place, is_partner = find_sorted(self._cells, pack_cell(row, entity))
        return np.where(is_partner, self._scores.score.take(place, axis=1), NO_SCORE)

    def _by_score(self, row: Ints, score: Doubles) -> Ints:
        return half_places_of_arrays(score, self._answer_score.take(row, axis=1))

    def _by_tie_breaker(self, row: Ints, entity: Ints, is_needed: Bools) -> Ints:
        """Return the half places where any rule needs them, and else 0. Looking a tie-breaker up is dear."""
        needed = np.flatnonzero(is_needed.any(axis=0))
        row = row[needed]
        tie_breaker = self._scores.tie_breaker(row, entity[needed])
        places = np.zeros(is_needed.shape, np.int8)
        places[:, needed] = half_places_of_arrays(tie_breaker, self._answer_tie_breaker.take(row, axis=1))
        return places

    def of_lists(self, lists: Lists) -> Ints:
        row = lists.rows
        by_score = self._by_score(row, self._score(row, lists.ids))
        is_level = by_score == _LEVEL
        return lists.sums(np.where(is_level, self._by_tie_breaker(row, lists.ids, is_level), by_score))

    def of_all(self, is_candidate: Bools | None) -> Ints:
        """Place all candidates as if they were strangers, and then correct the places of the partners."""
        partners = self._scores.partners
        score = self._scores.score
        row = self._row_of_partner
        has_score = score > NO_SCORE
        if is_candidate is not None:
            has_score &= is_candidate[partners.ids]
        answer_is_stranger = self._answer_score == NO_SCORE  # otherwise every stranger is behind it
        beside_stranger = answer_is_stranger.take(row, axis=1)
        by_score = self._by_score(row, score)
        is_level = by_score == _LEVEL
        by_tie_breaker = self._by_tie_breaker(row, partners.ids, has_score & (is_level | beside_stranger))
        as_partner = np.where(is_level, by_tie_breaker, by_score)
        as_stranger = by_tie_breaker * beside_stranger
        corrections = partners.sums((as_partner - as_stranger) * has_score)
        places: Ints = self._scores.all_as_strangers() * answer_is_stranger + corrections
        return places


class RuleRanker:
    """Ranks some queries under a protocol, by any rules. They need no stored rows, so it looks up their filter."""

    def __init__(self, queries: Queries, protocol: RankingProtocol) -> None:
        self.queries = queries
        self._protocol = protocol
        self._true_answers = protocol.filter.true_answers(queries.as_facts())

    def ranks(self, scored: Iterable[tuple[Ints, RuleScores]], threads: int = 1) -> Doubles:
        """Return [R, queries]. `scored` gives the scores a few queries at a time, each with those queries' numbers."""
        blocks = map(self._ranked, scored) if threads == 1 else prefetch(self._ranked, iter(scored), threads)
        numbers, ranks = zip(*blocks, strict=True)
        return np.concatenate(ranks, axis=1)[:, np.argsort(np.concatenate(numbers))]

    def _ranked(self, block: tuple[Ints, RuleScores]) -> tuple[Ints, Doubles]:
        rows, scores = block
        queries = self.queries[rows]
        standings: Standings = RuleStandings(scores, queries.answer)
        return rows, self._protocol.ranks(standings, queries, self._true_answers.others(queries.as_facts()))
