"""The index that walks read, and what each of its facts counts for. An *edge* is an interval in one direction."""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Ints, offsets_of
from stoke_common.intervals import Bounds, Intervals
from stoke_common.packed_ids import cell_column, cell_row, distinct_rows, pack_cell, pack_pair
from stoke_prep.indexing.compiling import kernel
from stoke_prep.indexing.queries import NO_TRIPLE, Query
from stoke_prep.walks.definition import ADJOINING, ANY, ERA, MATCHING, NEAR

UNDATED = int(Bounds.UNDATED)
END_UNKNOWN = int(Bounds.END_UNKNOWN)
START_UNKNOWN = int(Bounds.START_UNKNOWN)
STILL_HOLDS = int(Bounds.STILL_HOLDS)
_PACES_IN_AN_ERA = 15
_WITHOUT_A_TIME = 0.1  # what a fact counts for, where it or the query has none


class Edges(NamedTuple):
    """Edges by their *owner*, which is their subject or their relation, and then by their start."""

    first: Ints  # [owners + 1]
    start: Ints
    triple: Ints  # `pack_triple`
    end: Ints
    bounds: Ints


class Span(NamedTuple):
    """A query's interval."""

    start: int
    end: int
    bounds: int


def edges_of(intervals: Intervals, num_relations: int, by: str, owners: int) -> Edges:
    """Index the intervals as edges. The times of `intervals` are 0 or later. Repeats count once."""
    both = intervals.in_both_directions(num_relations)
    columns = [getattr(both, by), both.time, both.subject, both.relation, both.object, both.end, both.bounds]
    owner, start, subject, relation, target, end, bounds = distinct_rows(columns)
    first = offsets_of(np.bincount(owner, minlength=owners))
    triple = pack_cell(subject, pack_pair(relation, target))
    return Edges(first, start.astype(np.int32), triple, end.astype(np.int32), bounds.astype(np.int32))


@kernel
def pair_of(edges: Edges, edge: int) -> int:
    return int(cell_column(edges.triple[edge]))


@kernel
def _is_left_out(edges: Edges, edge: int, query: Query) -> bool:
    triple = edges.triple[edge]
    has_the_triple = (triple == query.left_out_triple) | (triple == query.left_out_inverse)
    return bool(has_the_triple and edges.start[edge] == query.left_out_time)


@kernel
def _first_not_before(edges: Edges, owner: int, start: int, triple: int) -> int:
    low = edges.first[owner]
    high = edges.first[owner + 1]
    while low < high:
        middle = (low + high) >> 1
        if edges.start[middle] < start or (edges.start[middle] == start and edges.triple[middle] < triple):
            low = middle + 1
        else:
            high = middle
    return int(low)


@kernel
def degree(by_subject: Edges, entity: int, query: Query) -> int:
    """Return how many edges an entity has, but for the query's own."""
    count = by_subject.first[entity + 1] - by_subject.first[entity]
    for triple in (query.left_out_triple, query.left_out_inverse):
        if triple != NO_TRIPLE and cell_row(triple) == entity:
            first = _first_not_before(by_subject, entity, query.left_out_time, triple)
            count -= _first_not_before(by_subject, entity, query.left_out_time, triple + 1) - first
    return int(count)


@kernel
def nearest_edges(edges: Edges, owner: int, query: Query, most: int, nearest: Ints) -> int:
    """Put into `nearest` the owner's edges that start nearest to the query, but for its own. Return how many."""
    first = edges.first[owner]
    end = edges.first[owner + 1]
    later = _first_not_before(edges, owner, query.time, 0)
    earlier = later - 1
    count = 0
    while count < most and (earlier >= first or later < end):
        if earlier < first or (later < end and edges.start[later] - query.time <= query.time - edges.start[earlier]):
            edge = later
            later += 1
        else:
            edge = earlier
            earlier -= 1
        if not _is_left_out(edges, edge, query):
            nearest[count] = edge
            count += 1
    return count


@kernel
def weigh(edges: Edges, edge: int, span: Span, pace: int, weights: Doubles) -> None:
    """Write what an edge counts for under each weighting of time."""
    weights[ANY] = 1
    bounds = edges.bounds[edge]
    if bounds == UNDATED or span.bounds == UNDATED:
        weights[ERA] = _WITHOUT_A_TIME
        weights[NEAR] = _WITHOUT_A_TIME**2
        weights[MATCHING] = _WITHOUT_A_TIME**2
        weights[ADJOINING] = _WITHOUT_A_TIME**2
        return
    start = edges.start[edge]
    end = edges.end[edge]
    gap = max(start - span.end, span.start - end, 0)
    mismatch = 0
    if bounds != START_UNKNOWN and span.bounds != START_UNKNOWN:
        mismatch += abs(start - span.start)
    if bounds != END_UNKNOWN and span.bounds != END_UNKNOWN:
        mismatch += abs(end - span.end)
    mismatch = max(mismatch, gap) + pace * (bounds != span.bounds)
    to_adjoin = min(abs(start - span.end), abs(span.start - end))

    weights[ERA] = _closeness(gap, pace * _PACES_IN_AN_ERA) ** 3
    weights[NEAR] = _closeness(gap, pace) ** 2
    weights[MATCHING] = _closeness(mismatch, pace) ** 2
    weights[ADJOINING] = _closeness(to_adjoin, pace) ** 2


@kernel
def _closeness(steps: int, scale: int) -> float:
    """Return 1 for no steps, and a half for `scale` steps."""
    return scale / (scale + steps)
