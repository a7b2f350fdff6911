"""Queries as the kernels read them."""

from typing import Any, NamedTuple

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.facts import NO_FACT, Facts, Queries
from stoke_common.packed_ids import pack_cell, pack_triple
from stoke_common.task import Visibility
from stoke_prep.indexing.compiling import kernel

NO_TRIPLE = -1


class Query(NamedTuple):
    """A query as kernels see it. It has no answer, so no kernel can read that."""

    subject: int
    relation: int
    time: int
    cut: int  # the last step that it sees
    # The one fact that it must do without. The index has it twice, once from each end.
    left_out_time: int
    left_out_triple: int  # `pack_triple`, or NO_TRIPLE
    left_out_inverse: int  # the same, of its inverse


class QueryColumns(NamedTuple):
    """The fields of `Query`, for many queries."""

    subject: Ints
    relation: Ints
    time: Ints
    cut: Ints
    left_out_time: Ints
    left_out_triple: Ints
    left_out_inverse: Ints


def query_columns(queries: Queries, left_out: Facts | None, visibility: Visibility, num_relations: int) -> QueryColumns:
    """Return the queries as kernels read them.

    `left_out` has, for each query, any one fact in either direction, or the relation NO_FACT.
    """
    if left_out is None:
        of_left_out = [np.full(len(queries), NO_TRIPLE)] * 3
    else:
        as_given, inverse = left_out.from_both_ends(num_relations)
        of_left_out = [left_out.time, _triples(as_given), _triples(inverse)]
    columns = (queries.subject, queries.relation, queries.time, visibility.cut(queries.time), *of_left_out)
    # Copies of one type, since Numba compiles again for a strided or read-only array.
    return QueryColumns(*(np.array(column, np.int64) for column in columns))


def _triples(facts: Facts) -> Ints:
    return np.where(facts.relation == NO_FACT, NO_TRIPLE, pack_triple(facts.subject, facts.relation, facts.object))


@kernel
def query_at(queries: QueryColumns, row: int) -> Query:
    return Query(
        queries.subject[row],
        queries.relation[row],
        queries.time[row],
        queries.cut[row],
        queries.left_out_time[row],
        queries.left_out_triple[row],
        queries.left_out_inverse[row],
    )


@kernel
def has_left_out_triple(query: Query, entity: int, pair: Any) -> Any:
    """Return whether a fact of `entity` is, but for its time, the one to do without. `pair` may be an array."""
    triple = pack_cell(entity, pair)
    return (triple == query.left_out_triple) | (triple == query.left_out_inverse)


@kernel
def is_left_out(query: Query, entity: int, pair: int, time: int) -> bool:
    """Return whether a fact in the timeline of `entity` is the one to do without."""
    return time == query.left_out_time and has_left_out_triple(query, entity, pair)
