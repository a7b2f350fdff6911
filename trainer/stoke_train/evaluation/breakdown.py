"""The groups of queries that a ranking's metrics are broken down by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Bools, Ints, find_sorted
from stoke_common.facts import Facts, Queries
from stoke_common.intervals import IntervalQueries
from stoke_common.packed_ids import pack_cell, row_keys
from stoke_prep.shards import Batch, Catalog

# Each group of subjects by its fewest train facts.
_FREQUENCIES = {0: "0 facts", 1: "1 to 9", 10: "10 to 99", 100: "100 to 999", 1000: "1,000 or more"}


@dataclass(frozen=True, eq=False)
class RankedQueries(Queries):
    """What a ranking keeps of each row."""

    answer_in_tree: Bools
    answer_in_candidates: Bools

    @staticmethod
    def of(batch: Batch) -> "RankedQueries":
        kind = RankedQueries if batch.end is None else _RankedIntervalQueries
        return kind(
            **batch.queries.by_name(),
            answer_in_tree=batch.answer_in_tree(),
            answer_in_candidates=batch.answer_in_candidates(),
        )


@dataclass(frozen=True, eq=False)
class _RankedIntervalQueries(RankedQueries, IntervalQueries):
    pass


class QueryGroups(NamedTuple):
    groups: Ints  # each query's
    labels: Sequence[str]  # each group's


def groupings(catalog: Catalog, queries: RankedQueries) -> dict[str, QueryGroups]:
    yes_or_no = {"answer_in_tree": queries.answer_in_tree}
    if catalog.manifest.has_candidates:
        yes_or_no["answer_in_candidates"] = queries.answer_in_candidates
    if not catalog.manifest.visibility.sees_only_the_past:
        yes_or_no["fact_in_train"] = _is_in_train(catalog, queries.as_facts().at_start)
        yes_or_no["entity_unseen_in_train"] = _has_entity_unseen_in_train(catalog, queries)
    else:
        yes_or_no["entity_new_since_train"] = _has_entity_unseen_in_train(catalog, queries)
        yes_or_no["answer_new_to_subject"] = _is_answer_new_to_subject(catalog, queries)
    direction, relation = np.divmod(queries.relation, catalog.manifest.num_relations)
    return {
        "direction": QueryGroups(direction, ["object", "subject"]),
        **{name: QueryGroups(is_so.astype(np.int64), ["no", "yes"]) for name, is_so in yes_or_no.items()},
        "subject_frequency": _by_subject_frequency(catalog, queries),
        "relation": QueryGroups(relation, catalog.relations),
    }


def _by_subject_frequency(catalog: Catalog, queries: Queries) -> QueryGroups:
    """Group queries by how many train facts their subject is in, at either end."""
    facts = np.zeros(catalog.manifest.num_entities, np.int64)
    for chunk in map(Facts.from_array, catalog.fact_chunks("train")):
        ends = np.append(chunk.subject, chunk.object[chunk.object != chunk.subject])
        facts += np.bincount(ends, minlength=len(facts))
    groups = np.searchsorted(list(_FREQUENCIES), facts[queries.subject], "right") - 1
    return QueryGroups(groups, list(_FREQUENCIES.values()))


def _has_entity_unseen_in_train(catalog: Catalog, queries: Queries) -> Bools:
    is_unseen = np.ones(catalog.manifest.num_entities, bool)
    for facts in map(Facts.from_array, catalog.fact_chunks("train")):
        is_unseen[facts.subject] = False
        is_unseen[facts.object] = False
    return is_unseen[queries.subject] | is_unseen[queries.answer]


def _is_answer_new_to_subject(catalog: Catalog, queries: Queries) -> Bools:
    """Return whether subject and answer have no fact together, of any relation or direction, that the query sees."""
    pairs, pair_of_query = np.unique(pack_cell(queries.subject, queries.answer), return_inverse=True)
    first_meeting = np.full(len(pairs), np.iinfo(np.int64).max)
    for chunk in catalog.visible_fact_chunks():
        facts = chunk.in_both_directions(catalog.manifest.num_relations)
        pair, is_asked = find_sorted(pairs, pack_cell(facts.subject, facts.object))
        np.minimum.at(first_meeting, pair[is_asked], facts.time[is_asked])
    is_new: Bools = first_meeting[pair_of_query] > catalog.manifest.visibility.cut(queries.time)
    return is_new


def _is_in_train(catalog: Catalog, asked: Facts) -> Bools:
    is_there = np.zeros(len(asked), bool)
    for chunk in map(Facts.from_array, catalog.fact_chunks("train")):
        both = Facts.concatenate([asked, chunk.in_both_directions(catalog.manifest.num_relations)])
        of_asked, of_train = np.split(row_keys(both.columns()), [len(asked)])
        is_there |= np.isin(of_asked, of_train)
    return is_there
