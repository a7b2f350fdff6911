"""Queries as the kernels read them."""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.facts import NO_FACT, Facts, Queries, inverse_of
from stoke_common.packed_ids import pack_pair
from stoke_common.task import Visibility
from stoke_prep.indexing.compiling import kernel

NO_PAIR = -1


class Query(NamedTuple):
    """It has no answer, so no kernel can read that."""

    subject: int
    relation: int
    time: int
    cut: int  # the last step that it sees
    # The one fact of the subject that it must do without. A fact from the subject to itself is there in both
    # directions, so it has a second pair.
    left_out_time: int
    left_out_pair: int  # or NO_PAIR
    left_out_inverse: int  # or NO_PAIR


class QueryColumns(NamedTuple):
    """The fields of `Query`, for many queries."""

    subject: Ints
    relation: Ints
    time: Ints
    cut: Ints
    left_out_time: Ints
    left_out_pair: Ints
    left_out_inverse: Ints


def query_columns(queries: Queries, left_out: Facts | None, visibility: Visibility, num_relations: int) -> QueryColumns:
    """`left_out` has, for each query, one of its subject's facts or the relation NO_FACT."""
    when = pair = inverse = np.full(len(queries), NO_PAIR)
    if left_out is not None:
        has_fact = left_out.relation != NO_FACT
        is_loop = has_fact & (left_out.object == queries.subject)
        when = left_out.time
        pair = np.where(has_fact, pack_pair(left_out.relation, left_out.object), NO_PAIR)
        inverse = np.where(is_loop, pack_pair(inverse_of(left_out.relation, num_relations), left_out.object), NO_PAIR)
    columns = (queries.subject, queries.relation, queries.time, visibility.cut(queries.time), when, pair, inverse)
    # Copies of one type, since Numba compiles again for a strided or read-only array.
    return QueryColumns(*(np.array(column, np.int64) for column in columns))


@kernel
def query_at(queries: QueryColumns, row: int) -> Query:
    return Query(
        queries.subject[row],
        queries.relation[row],
        queries.time[row],
        queries.cut[row],
        queries.left_out_time[row],
        queries.left_out_pair[row],
        queries.left_out_inverse[row],
    )


@kernel
def has_left_out_pair(query: Query, pair: int) -> bool:
    """Whether a fact of the query's subject has the relation and object of the one to do without."""
    return pair == query.left_out_pair or pair == query.left_out_inverse


@kernel
def is_left_out(query: Query, pair: int, time: int) -> bool:
    """Whether a fact of the query's subject is the one to do without."""
    return time == query.left_out_time and has_left_out_pair(query, pair)
