"""A forecast's baselines `recency` and `frequency`, whose half-lives are in steps. They go a relation at a time.

They score a candidate by the facts `(s, r, candidate)`, decayed or counted, and break ties by `(anyone, r, candidate)`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Ints, owners, slices
from stoke_common.facts import Facts, Queries, Triples
from stoke_prep.shards import Catalog, Manifest
from stoke_train.counting.history import NEVER, History, RunningCounts
from stoke_train.evaluation.baselines.passes import ids_of_each_pass
from stoke_train.evaluation.baselines.ties import rounded
from stoke_train.evaluation.rivals import Rivals


class _HalfLives(NamedTuple):
    of_score: float
    of_tie_breaker: float


_BASELINES = {"recency": _HalfLives(5, 30), "frequency": _HalfLives(math.inf, math.inf)}
_SCORES_AT_ONCE = 1 << 18
_NO_RIVAL = -1  # a score below all others


def ranks(catalog: Catalog, queries: Queries, rivals: Rivals) -> dict[str, Doubles]:
    order = np.lexsort((queries.time, queries.relation))
    relations, starts = np.unique(queries.relation[order], return_index=True)
    found = {name: np.empty(len(queries)) for name in _BASELINES}
    for rows, facts in zip(np.split(order, starts[1:]), _facts_of(catalog, relations), strict=True):
        relation = _Relation(History(facts), catalog.manifest)
        for part in slices(len(rows), max(1, _SCORES_AT_ONCE // relation.num_objects)):
            for name, own in relation.ranks(queries[rows[part]], rivals):
                found[name][rows[part]] = own
    return found


def _facts_of(catalog: Catalog, relations: Ints) -> Iterator[Facts]:
    """For each of the ascending `relations`, which may be inverses."""
    count = catalog.manifest.num_relations
    sizes = np.sum([np.bincount(chunk.relation, minlength=count) for chunk in catalog.visible_fact_chunks()], axis=0)
    for wanted in ids_of_each_pass(relations, sizes[relations % count]):
        chunks = (chunk.in_both_directions(count) for chunk in catalog.visible_fact_chunks())
        facts = Facts.concatenate(chunk[np.isin(chunk.relation, wanted)] for chunk in chunks)
        order = np.argsort(facts.relation, kind="stable")
        for rows in np.split(order, np.searchsorted(facts.relation[order], wanted[1:])):
            yield facts[rows]


class _Relation:
    """One relation's history. Its queries must come in order of time. Scores have a column for each of its objects."""

    def __init__(self, history: History, manifest: Manifest) -> None:
        self._history, self._manifest = history, manifest
        self._by_subject, self._by_object = history.groups("subject"), history.groups("object")
        self.num_objects = len(self._by_object)
        self._of_anyone = {
            name: RunningCounts(history, self._by_object, lives.of_tie_breaker) for name, lives in _BASELINES.items()
        }

    def ranks(self, queries: Queries, rivals: Rivals) -> Iterator[tuple[str, Doubles]]:
        every_row, column_of_fact = np.arange(len(queries)), self._by_object.of_fact
        answer, cut = self._by_object.find(queries.as_facts()), self._manifest.visibility.cut(queries.time)
        distinct_cuts, cut_of_row = np.unique(cut, return_inverse=True)
        row, fact = self._by_subject.members(queries, NEVER, cut)
        filtered_row, filtered_fact = self._by_subject.members(queries, *rivals.filter.span(queries.time))
        num_rivals = self._manifest.num_entities if rivals.is_rival is None else np.count_nonzero(rivals.is_rival)
        listed = self._cells_of(queries, *rivals.negatives.of(queries)) if rivals.negatives else None
        for name, lives in _BASELINES.items():
            weights = 0.5 ** ((cut[row] - self._history.facts.time[fact]) / lives.of_score)
            cell = row * self.num_objects + column_of_fact[fact]
            scores = rounded(np.bincount(cell, weights, len(queries) * self.num_objects)).reshape(len(queries), -1)
            at_each_cut = [rounded(self._of_anyone[name].advance_to(step)) for step in distinct_cuts.tolist()]
            tie_breaker = np.stack(at_each_cut)[cut_of_row]
            own_score, own_tie_breaker = scores[every_row, answer], tie_breaker[every_row, answer]
            if listed:
                yield name, _ranks_among(listed, scores, tie_breaker, answer)
                continue

            scores[filtered_row, column_of_fact[filtered_fact]] = _NO_RIVAL
            scores[every_row, answer] = _NO_RIVAL
            is_level = scores == own_score[:, None]
            is_ahead = (scores > own_score[:, None]) | (is_level & (tie_breaker > own_tie_breaker[:, None]))
            tied = np.count_nonzero(is_level & (tie_breaker == own_tie_breaker[:, None]), axis=1)
            # An answer with nothing to show also ties with every entity that is never an object of the relation.
            tied[(own_score == 0) & (own_tie_breaker == 0)] += num_rivals - self.num_objects
            yield name, 1 + np.count_nonzero(is_ahead, axis=1) + tied / 2

    def _cells_of(self, queries: Queries, offsets: Ints, entities: Ints) -> tuple[Ints, Ints]:
        """The row and column of each listed entity. One that is never an object has the column after the last."""
        row = owners(np.diff(offsets))
        return row, self._by_object.find(Triples(queries.subject[row], queries.relation[row], entities))


def _ranks_among(listed: tuple[Ints, Ints], scores: Ints, tie_breaker: Ints, answer: Ints) -> Doubles:
    row, column = listed
    lead, lead_in_ties = (
        np.pad(values, [(0, 0), (0, 1)])[row, column] - values[row, answer[row]] for values in (scores, tie_breaker)
    )
    places = (1 + np.sign(np.where(lead == 0, lead_in_ties, lead))) / 2
    return 1 + np.bincount(row, places, len(answer)).astype(np.float64)
