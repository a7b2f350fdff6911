"""The kernels of `wide` trees, which take the cheapest facts from the subject's whole timeline.

Six cursors walk away from the query's time, into the past and the future for each kind of relation, and the cheapest
moves next. So facts come in order of cost, and no more than the pool holds are ever read.
"""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.facts import inverse_of
from stoke_common.packed_ids import (
    layer_relation,
    layer_time,
    pack_placed,
    pair_object,
    pair_relation,
    placed_place,
    placed_value,
)
from stoke_prep.indexing.compiling import entry_kernel, kernel
from stoke_prep.indexing.queries import Query, QueryColumns, is_left_out, query_at
from stoke_prep.indexing.timeline import ANY_RELATION, GraphIndex, Timeline, first_layer_from
from stoke_prep.trees.layout import LARGEST, ChosenBranches, TreeBuffers, insert_sorted, lay_out

_POOL_PER_BUDGET = 8  # a tree is chosen from this many times its budget
_KINDS = _SAME, _INVERSE, _OTHER = range(3)  # of relation: the query's, its inverse, any other
_COST_OF_DISTANCE = (3, 5, 22)  # by kind
_PAST, _FUTURE = range(2)


class WideWorkspace(NamedTuple):
    times_read: Ints  # [entities]: the facts read with each object; all zero between queries
    pool_displacement: Ints  # the facts read, in order
    pool_pair: Ints
    cheapest: Ints  # [budget]: `pack_placed` of a cost and a place in the pool, ascending
    cursor_layer: Ints  # [kind, direction]
    cursor_cost: Ints  # [kind, direction]: LARGEST once it has nothing left


def wide_workspace(num_entities: int, budget: int) -> WideWorkspace:
    return WideWorkspace(
        times_read=np.zeros(num_entities, np.int32),
        pool_displacement=np.empty(_POOL_PER_BUDGET * budget, np.int64),
        pool_pair=np.empty(_POOL_PER_BUDGET * budget, np.int64),
        cheapest=np.empty(budget, np.int64),
        cursor_layer=np.empty((len(_KINDS), 2), np.int64),
        cursor_cost=np.empty((len(_KINDS), 2), np.int64),
    )


@kernel
def _cost(index: Timeline, query: Query, relation: int, layer: int, kind: int) -> int:
    """Return what a fact of `layer` costs, or LARGEST unless the query sees it as one with `relation`."""
    if not index.first_layer[query.subject] <= layer < index.first_layer[query.subject + 1]:
        return LARGEST
    time = layer_time(index.key[layer])
    if layer_relation(index.key[layer]) != relation or time > query.cut:
        return LARGEST
    return int((1 + 2 * abs(time - query.time)) * _COST_OF_DISTANCE[kind])


@kernel
def _read_pool(graph: GraphIndex, query: Query, work: WideWorkspace) -> int:
    """Fill the pool and `work.cheapest`, whose size it returns. An object's n-th fact costs n times as much."""
    inverse = inverse_of(query.relation, graph.num_relations)
    relation_of_kind = (query.relation, inverse, ANY_RELATION)
    future_starts = max(min(query.time, query.cut + 1), 0)
    for kind in range(len(relation_of_kind)):
        index = graph.by_time if kind == _OTHER else graph.by_relation
        relation = relation_of_kind[kind]
        future = first_layer_from(index, query.subject, relation, future_starts)
        work.cursor_layer[kind, _PAST] = future - 1
        work.cursor_layer[kind, _FUTURE] = future
        work.cursor_cost[kind, _PAST] = _cost(index, query, relation, future - 1, kind)
        work.cursor_cost[kind, _FUTURE] = _cost(index, query, relation, future, kind)
    budget = len(work.cheapest)
    read = 0
    size = 0
    while read < len(work.pool_pair):
        kind = 0
        direction = 0
        cost = LARGEST
        for other_kind in range(len(relation_of_kind)):
            for other_direction in range(2):
                if work.cursor_cost[other_kind, other_direction] < cost:
                    kind = other_kind
                    direction = other_direction
                    cost = work.cursor_cost[other_kind, other_direction]
        if cost == LARGEST or (size == budget and cost >= placed_value(work.cheapest[size - 1])):
            break
        index = graph.by_time if kind == _OTHER else graph.by_relation
        layer = work.cursor_layer[kind, direction]
        time = layer_time(index.key[layer])
        for fact in range(index.first_pair[layer], index.first_pair[layer + 1]):
            if read == len(work.pool_pair):
                break
            pair = index.pair[fact]
            has_own_cursor = kind == _OTHER and pair_relation(pair) in (query.relation, inverse)
            if has_own_cursor or is_left_out(query, query.subject, pair, time):
                continue
            work.times_read[pair_object(pair)] += 1
            work.pool_displacement[read] = time - query.time
            work.pool_pair[read] = pair
            priced = pack_placed(cost * work.times_read[pair_object(pair)], read)
            size = insert_sorted(work.cheapest, size, budget, priced)
            read += 1
        layer += 1 if direction == _FUTURE else -1
        work.cursor_layer[kind, direction] = layer
        work.cursor_cost[kind, direction] = _cost(index, query, relation_of_kind[kind], layer, kind)
    for place in range(read):
        work.times_read[pair_object(work.pool_pair[place])] = 0
    return size


@entry_kernel
def wide_trees(
    graph: GraphIndex, queries: QueryColumns, work: WideWorkspace, chosen: ChosenBranches, trees: TreeBuffers
) -> None:
    for row in range(len(queries.subject)):
        query = query_at(queries, row)
        size = _read_pool(graph, query, work)
        # Sort the chosen facts by displacement, each with its place in the pool, and then unpack them.
        for branch in range(size):
            place = placed_place(work.cheapest[branch])
            insert_sorted(chosen.displacement, branch, size, pack_placed(work.pool_displacement[place], place))
        for branch in range(size):
            placed = chosen.displacement[branch]
            chosen.displacement[branch] = placed_value(placed)
            chosen.pair[branch] = work.pool_pair[placed_place(placed)]
        lay_out(trees, row, query, chosen, size, graph.num_entities)
