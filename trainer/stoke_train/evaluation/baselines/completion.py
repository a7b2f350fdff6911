"""The baselines of completion, a subject at a time. Its *partners* are the entities that it has a fact with.

`frequency` counts the train facts `(s, r, candidate)`. `recency` sums 1 / (1 + distance in time) over the subject's
train facts with the candidate, a tenth as much where the relation is not the query's. Both break ties by the train
facts `(anyone, r, candidate)`.

Places are counted in *half places*, so that a tie stays a whole number: a candidate ahead of the answer counts 2, and
one level with it 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Bools, Doubles, Ints, slices
from stoke_common.facts import Facts, Queries
from stoke_common.packed_ids import pack_cell
from stoke_prep.shards import Catalog
from stoke_train.counting.sparse import SparseCounts
from stoke_train.evaluation.filters import Filter

_WEIGHTS_AT_ONCE, _FACTS_AT_ONCE = 1 << 18, 1 << 21


@dataclass(frozen=True, eq=False)
class _FactsOfAnySplit(Facts):
    """Those outside train give no score, but the filter needs them."""

    in_train: Bools


def ranks(catalog: Catalog, queries: Queries, filter: Filter) -> dict[str, Doubles]:
    manifest, tie_breaker = catalog.manifest, SparseCounts()
    degree = np.zeros(manifest.num_entities, np.int64)
    for chunk in catalog.visible_fact_chunks():
        facts = chunk.in_both_directions(manifest.num_relations)
        tie_breaker.add(facts.relation, facts.object)
        degree += np.bincount(facts.subject, minlength=len(degree))
    by_tie_breaker = _half_places_by_tie_breaker(tie_breaker, queries, manifest.num_entities)
    found = {name: np.empty(len(queries)) for name in ("recency", "frequency")}
    order = np.argsort(queries.subject, kind="stable")
    subjects, starts = np.unique(queries.subject[order], return_index=True)
    for of_subject, own_facts in zip(np.split(order, starts[1:]), _facts_of(catalog, subjects, degree), strict=True):
        for part in slices(len(of_subject), max(1, _WEIGHTS_AT_ONCE // len(own_facts))):
            rows = of_subject[part]
            for name, half_places in _half_places(queries[rows], own_facts, tie_breaker, by_tie_breaker[rows], filter):
                found[name][rows] = 1 + half_places / 2
    return found


def _half_places_by_tie_breaker(tie_breaker: SparseCounts, queries: Queries, num_entities: int) -> Ints:
    """Ahead of each answer among all entities, by the tie-breaker alone. The answer is level with itself here."""
    relation, own_count = queries.relation, tie_breaker.cells(queries.relation, queries.answer)
    of_relation, _, count = tie_breaker.entries(np.arange(relation.max() + 1))
    ascending = np.sort(pack_cell(of_relation, count))
    first_level = np.searchsorted(ascending, pack_cell(relation, own_count))
    first_ahead = np.searchsorted(ascending, pack_cell(relation, own_count + 1))
    ahead = np.searchsorted(ascending, pack_cell(relation + 1, 0)) - first_ahead
    level = np.where(own_count > 0, first_ahead - first_level, num_entities - ahead)  # counts of 0 are not stored
    half_places: Ints = 2 * ahead + level
    return half_places


def _facts_of(catalog: Catalog, subjects: Ints, degree: Ints) -> Iterator[_FactsOfAnySplit]:
    """For each of the ascending `subjects`, in order of object. To bound memory, each pass reads only some subjects."""
    pass_of_subject = np.cumsum(degree[subjects]) // _FACTS_AT_ONCE
    for wanted in np.split(subjects, np.flatnonzero(np.diff(pass_of_subject)) + 1):
        parts = []
        for split in catalog.manifest.shards:
            for chunk in map(Facts.from_array, catalog.fact_chunks(split)):
                both = chunk.in_both_directions(catalog.manifest.num_relations)
                own = both[np.isin(both.subject, wanted)]
                parts.append(_FactsOfAnySplit(**own.by_name(), in_train=np.full(len(own), split == "train")))
        facts = _FactsOfAnySplit.concatenate(parts)
        order = np.argsort(pack_cell(facts.subject, facts.object))
        for rows in np.split(order, np.searchsorted(facts.subject[order], wanted[1:])):
            yield facts[rows]


def _half_places(
    queries: Queries, facts: _FactsOfAnySplit, tie_breaker: SparseCounts, by_tie_breaker: Ints, filter: Filter
) -> Iterator[tuple[str, Ints]]:
    """For each baseline: ahead of the answer to each of one subject's queries. Arrays have a row for each query."""
    partners, first_fact_of_partner = np.unique(facts.object, return_index=True)
    asked, time = queries.relation[:, None], queries.time[:, None]
    has_relation, is_answer = facts.relation == asked, partners == queries.answer[:, None]
    first, last = filter.span(time)
    is_true_answer = has_relation & (facts.time >= first) & (facts.time <= last)
    is_candidate = ~np.logical_or.reduceat(is_true_answer, first_fact_of_partner, axis=1) & ~is_answer

    counts = tie_breaker.cells(asked, partners)
    if_level = 1 + np.sign(counts - counts[is_answer][:, None])  # each partner's half places, if its score ties
    # All other entities score 0, so they are behind an answer that scores, and else the tie-breaker places them.
    of_other_entities = by_tie_breaker - if_level.sum(axis=1)
    weights = {
        "recency": np.where(has_relation, 1, 0.1) / (1 + abs(facts.time - time)),
        "frequency": np.where(has_relation, 1, 0),
    }
    for name, weight in weights.items():
        scores = _rounded(np.add.reduceat(np.where(facts.in_train, weight, 0), first_fact_of_partner, axis=1))
        own_score = scores[is_answer]
        of_each = np.where(scores == own_score[:, None], if_level, np.where(scores > own_score[:, None], 2, 0))
        yield name, of_each.sum(axis=1, where=is_candidate) + np.where(own_score == 0, of_other_entities, 0)


def _rounded(values: NDArray[Any]) -> Ints:
    """Integers in the same order, which are equal where the values differ only by how they were summed."""
    return (values.astype(np.float64, copy=False).view(np.int64) + (1 << 15)) >> 16
