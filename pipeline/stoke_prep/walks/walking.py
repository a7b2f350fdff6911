"""The kernel that walks from a query's subject, chooses candidates among those it reaches, and describes them.

*Mass* starts at the subject, and moves along edges for four hops. At each entity it is divided by the root of the
degree. Only the entities with most mass go on, and each by its nearest edges alone, so a hub costs no more than others.
Each entity that is reached has a *slot* in the workspace.
"""

import math
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Floats, Ints
from stoke_common.facts import inverse_of
from stoke_common.packed_ids import pair_object, pair_relation
from stoke_prep.indexing.compiling import entry_kernel, kernel
from stoke_prep.indexing.feature_bytes import StoredFeatures, store_as_bytes
from stoke_prep.indexing.queries import Query, QueryColumns, query_at
from stoke_prep.shards import Candidates
from stoke_prep.walks import definition as names
from stoke_prep.walks.definition import ADJOINING, ANY, ASKED, ERA, HOPS, MATCHING, NEAR, OF_TIME, WalkRules
from stoke_prep.walks.edges import (
    END_UNKNOWN,
    START_UNKNOWN,
    STILL_HOLDS,
    UNDATED,
    Edges,
    Span,
    degree,
    nearest_edges,
    pair_of,
    weigh,
)

_WALKS = len(names.WEIGHTINGS)
_PER_HOP = _WALKS * len(names.LAST_RELATIONS)
_FIRST_MASS = 256.0  # so that what is left after four hops still shows in a byte
_NO_SLOT = -1
# What mass counts for in the guess by which entities go on, and are kept: by weighting, and by the last relation.
_OF_WEIGHTING = np.array([0.02, 0.3, 1.0, 2.0, 0.5, 0.5])
_OF_LAST_RELATION = np.array([1.0, 0.1, 0.03])
_OF_HOP = np.array([30.0, 5.0, 1.0, 0.3])
_OF_ANYONES_ANSWER = 0.3


class WalkIndex(NamedTuple):
    by_subject: Edges
    by_relation: Edges
    num_relations: int


class Workspace(NamedTuple):
    """One thread's memory. Between queries, no entity has a slot."""

    slot_of: Ints  # [entities]
    entity: Ints  # [pool]
    features: Floats  # [pool, features]
    priority: Doubles  # [pool]: by which the best slots are chosen
    best: Ints  # the slots that were chosen last
    going_on: Doubles  # [beam, walks]: the mass of each of those
    edges: Ints  # those of one owner that are read
    weights: Doubles  # [walks]: of one edge
    query_features: Doubles
    used: Ints  # [1]: how many slots


def new_workspace(num_entities: int, rules: WalkRules) -> Workspace:
    return Workspace(
        slot_of=np.full(num_entities, _NO_SLOT, np.int32),
        entity=np.zeros(rules.pool, np.int32),
        features=np.zeros((rules.pool, len(names.FEATURES)), np.float32),
        priority=np.zeros(rules.pool),
        best=np.zeros(max(rules.beam, rules.candidates), np.int32),
        going_on=np.zeros((rules.beam, _WALKS)),
        edges=np.zeros(max(rules.of_subject, rules.of_via, rules.of_relation, rules.of_candidate), np.int64),
        weights=np.zeros(_WALKS),
        query_features=np.zeros(len(names.QUERY_FEATURES)),
        used=np.zeros(1, np.int64),
    )


@kernel
def _slot(work: Workspace, entity: int) -> int:
    """Return an entity's slot. One that has none gets one, unless the pool is full."""
    if work.slot_of[entity] == _NO_SLOT and work.used[0] < len(work.entity):
        slot = work.used[0]
        work.used[0] += 1
        work.slot_of[entity] = slot
        work.entity[slot] = entity
        work.priority[slot] = 0
        for feature in range(work.features.shape[1]):
            work.features[slot, feature] = 0
    return int(work.slot_of[entity])


@kernel
def _choose_best(work: Workspace, most: int) -> int:
    """Put the slots of the highest priority into `best`, and return how many. Ties go to the one reached first."""
    size = 0
    for slot in range(work.used[0]):
        priority = work.priority[slot]
        if priority <= 0 or (size == most and priority <= work.priority[work.best[size - 1]]):
            continue
        size = min(size + 1, most)
        place = size - 1
        while place > 0 and work.priority[work.best[place - 1]] < priority:
            work.best[place] = work.best[place - 1]
            place -= 1
        work.best[place] = slot
    return size


@kernel
def _last_relation(index: WalkIndex, query: Query, relation: int) -> int:
    if relation == query.relation:
        return names.SAME
    return names.INVERSE if relation == inverse_of(query.relation, index.num_relations) else names.OTHER


@kernel
def _spread(
    index: WalkIndex, rules: WalkRules, work: Workspace, query: Query, span: Span, hop: int, source: int, mass: Doubles
) -> None:
    """Move the mass of one entity along its edges."""
    count = nearest_edges(index.by_subject, source, query, rules.of_via if hop else rules.of_subject, work.edges)
    share = 1 / math.sqrt(max(degree(index.by_subject, source, query), 1))
    for edge in work.edges[:count]:
        pair = pair_of(index.by_subject, edge)
        slot = _slot(work, pair_object(pair))
        if slot == _NO_SLOT:
            continue
        last_relation = _last_relation(index, query, pair_relation(pair))
        weigh(index.by_subject, edge, span, rules.pace, work.weights)
        work.weights[ASKED] = work.weights[ERA] * (last_relation != names.OTHER)
        reached = 0.0
        for walk in range(_WALKS):
            moved = mass[walk] * share * work.weights[walk]
            work.features[slot, hop * _PER_HOP + last_relation * _WALKS + walk] += moved
            reached += _OF_WEIGHTING[walk] * moved
        work.priority[slot] += reached
        work.features[slot, names.GUESS] += reached * _OF_HOP[hop] * _OF_LAST_RELATION[last_relation]


@kernel
def _walk(index: WalkIndex, rules: WalkRules, work: Workspace, query: Query, span: Span) -> None:
    subject_slot = _slot(work, query.subject)
    work.best[0] = subject_slot
    for walk in range(_WALKS):
        work.going_on[0, walk] = _FIRST_MASS
    sources = 1
    for hop in range(HOPS):
        for place in range(sources):
            _spread(index, rules, work, query, span, hop, work.entity[work.best[place]], work.going_on[place])
        if hop == HOPS - 1:
            break
        work.priority[subject_slot] = 0  # No walk goes through the subject again.
        sources = _choose_best(work, rules.beam)
        for place in range(sources):
            arrived = work.features[work.best[place], hop * _PER_HOP : (hop + 1) * _PER_HOP]
            for walk in range(_WALKS):
                work.going_on[place, walk] = arrived[walk] + arrived[_WALKS + walk] + arrived[2 * _WALKS + walk]
            # These two weigh only a walk's last fact in their own way.
            work.going_on[place, MATCHING] = work.going_on[place, ERA]
            work.going_on[place, ADJOINING] = work.going_on[place, ERA]
        for slot in range(work.used[0]):
            work.priority[slot] = 0


@kernel
def _reach_anyones_answers(index: WalkIndex, rules: WalkRules, work: Workspace, query: Query, span: Span) -> None:
    """Add the relation's objects of about that time, so that a subject without facts has candidates too."""
    count = nearest_edges(index.by_relation, query.relation, query, rules.of_relation, work.edges)
    for edge in work.edges[:count]:
        slot = _slot(work, pair_object(pair_of(index.by_relation, edge)))
        weigh(index.by_relation, edge, span, rules.pace, work.weights)
        work.features[slot, names.GUESS] += _OF_ANYONES_ANSWER * (work.weights[NEAR] + work.weights[MATCHING])


@kernel
def _describe_candidate(
    index: WalkIndex, rules: WalkRules, work: Workspace, query: Query, span: Span, slot: int
) -> None:
    """Write the features that come from a candidate's own facts."""
    edges = index.by_subject
    entity = work.entity[slot]
    features = work.features[slot]
    features[names.DEGREE] = degree(edges, entity, query)
    features[names.IS_SUBJECT] = entity == query.subject
    first_start = -1
    last_end = -1
    nearest = -1
    for edge in work.edges[: nearest_edges(edges, entity, query, rules.of_candidate, work.edges)]:
        weigh(edges, edge, span, rules.pace, work.weights)
        is_as_answer = _last_relation(index, query, pair_relation(pair_of(edges, edge))) == names.INVERSE
        for weighting in range(OF_TIME):
            features[(names.AS_ANSWER if is_as_answer else names.OWN) + weighting] += work.weights[weighting]
        if edges.bounds[edge] != UNDATED:
            if nearest < 0:
                nearest = abs(edges.start[edge] - span.start)
                first_start = edges.start[edge]
            first_start = min(first_start, edges.start[edge])
            last_end = max(last_end, edges.end[edge])
    if nearest >= 0 and span.bounds != UNDATED:
        features[names.AFTER_FIRST] = max(span.start - first_start, 0) / rules.pace
        features[names.BEFORE_FIRST] = max(first_start - span.start, 0) / rules.pace
        features[names.AFTER_LAST] = max(span.start - last_end, 0) / rules.pace
        features[names.NEAREST_START] = nearest / rules.pace


@kernel
def _describe_query(index: WalkIndex, rules: WalkRules, work: Workspace, query: Query, span: Span, count: int) -> None:
    features = work.query_features
    features[names.LENGTH] = (span.end - span.start) / rules.pace
    features[names.END_UNKNOWN] = (span.bounds == END_UNKNOWN) | (span.bounds == UNDATED)
    features[names.START_UNKNOWN] = (span.bounds == START_UNKNOWN) | (span.bounds == UNDATED)
    features[names.STILL_HOLDS] = span.bounds == STILL_HOLDS
    features[names.SUBJECT_DEGREE] = degree(index.by_subject, query.subject, query)
    features[names.CANDIDATES] = count
    features[names.SUBJECT_ASKED] = 0
    features[names.SUBJECT_ASKED_NEAR] = 0
    features[names.SUBJECT_NEAR] = 0
    for edge in work.edges[: nearest_edges(index.by_subject, query.subject, query, rules.of_subject, work.edges)]:
        weigh(index.by_subject, edge, span, rules.pace, work.weights)
        features[names.SUBJECT_NEAR] += work.weights[NEAR]
        if pair_relation(pair_of(index.by_subject, edge)) == query.relation:
            features[names.SUBJECT_ASKED] += work.weights[ANY]
            features[names.SUBJECT_ASKED_NEAR] += work.weights[NEAR]


@entry_kernel
def fill_candidates(
    index: WalkIndex,
    rules: WalkRules,
    stored: StoredFeatures,
    queries: QueryColumns,
    ends: Ints,
    bounds: Ints,
    work: Workspace,
    out: Candidates,
) -> None:
    """Write each query's candidates. `out` has room for `rules.candidates` of each query."""
    for row in range(len(queries.subject)):
        query = query_at(queries, row)
        span = Span(query.time, ends[row], bounds[row])
        _reach_anyones_answers(index, rules, work, query, span)
        _walk(index, rules, work, query, span)
        for slot in range(work.used[0]):
            work.priority[slot] = work.features[slot, names.GUESS]
        count = _choose_best(work, rules.candidates)

        first = out.offsets[row]
        out.offsets[row + 1] = first + count
        for place in range(count):
            slot = work.best[place]
            _describe_candidate(index, rules, work, query, span, slot)
            out.entity[first + place] = work.entity[slot]
            store_as_bytes(work.features[slot], stored.of_candidate, out.features[first + place])
        _describe_query(index, rules, work, query, span, count)
        store_as_bytes(work.query_features, stored.of_query, out.query_features[row])

        for entity in work.entity[: work.used[0]]:
            work.slot_of[entity] = _NO_SLOT
        work.used[0] = 0
