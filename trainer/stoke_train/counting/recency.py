"""The recency rule of completion, and the plain count beside it. The baselines and `stoke-predict` both score here.

A subject's *partners* are the entities that it has a fact with. Q queries of one subject, and its P partners.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stoke_common.arrays import Bools, Doubles, Ints, changes, slices
from stoke_common.facts import Facts, Queries

_OTHER_RELATION = 0.1  # what a fact weighs whose relation is not the query's
_WEIGHTS_AT_ONCE = 1 << 18
MOST_QUERIES = 256  # that are scored at once


def nearness(distance: Ints, has_relation: Any) -> Doubles:
    """Return what one fact adds to the recency of its object."""
    weights: Doubles = np.where(has_relation, 1, _OTHER_RELATION) / (1 + abs(distance))
    return weights


class PartnerScores(NamedTuple):
    rows: Ints  # [Q]: the numbers of the queries
    partners: Ints  # [P], in ascending order
    recency: Doubles  # [Q, P]: the summed `nearness` of the subject's facts with the partner
    frequency: Ints  # [Q, P]: how many of them have the query's relation


def score_partners(
    queries: Queries, facts_of: Callable[[Ints], Iterable[Facts]], left_out: Iterable[Facts] = ()
) -> Iterator[PartnerScores]:
    """Yield the scores for all queries, a few of one subject at a time.

    `facts_of` takes ascending subjects, and gives each one's facts in order of object. Each of `left_out` has, for
    every query, a fact that it must do without.
    """
    order = np.argsort(queries.subject, kind="stable")
    subjects, starts = np.unique(queries.subject[order], return_index=True)
    for of_subject, facts in zip(np.split(order, starts[1:]), facts_of(subjects), strict=True):
        first_facts = np.flatnonzero(changes([facts.object]))
        size = np.clip(_WEIGHTS_AT_ONCE // (1 + len(facts.time)), 1, MOST_QUERIES)
        for part in slices(len(of_subject), size):
            rows = of_subject[part]
            has_relation = facts.relation == queries.relation[rows, None]
            weights = nearness(facts.time - queries.time[rows, None], has_relation)
            for absent in left_out:
                is_absent = _is_the_same(absent[rows], facts)
                weights[is_absent] = 0
                has_relation[is_absent] = False
            recency = np.add.reduceat(weights, first_facts, axis=1)
            frequency = np.add.reduceat(has_relation, first_facts, axis=1, dtype=np.int32)
            yield PartnerScores(rows, facts.object[first_facts], recency, frequency)


def _is_the_same(some: Facts, others: Facts) -> Bools:
    """Return [some, others]: whether each of some facts is each of the others."""
    pairs = zip(some.columns(), others.columns(), strict=True)
    is_same: Bools = np.logical_and.reduce([one[:, None] == other for one, other in pairs])
    return is_same
