"""The paper's trees (section 4.1), `rff` and `aff`, which take a few facts from each step of a window.

The rule is `_choose_for_query`. Each step of the window at which the subject has facts is a layer. A layer takes the
facts whose pair of relation and object is commonest in the window. `rff` first takes those with the query's relation.

A fact's *priority* is the cell `(_MOST_COUNTED - count, pair)`. So the commonest pair has the smallest, and is first.
"""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.packed_ids import cell_column, cell_row, layer_time, pack_cell, pack_group_time, pair_relation
from stoke_prep.indexing.compiling import entry_kernel, kernel
from stoke_prep.indexing.queries import Query, QueryColumns, has_left_out_triple, query_at
from stoke_prep.indexing.timeline import ANY_RELATION, GraphIndex, Timeline, layers_between
from stoke_prep.trees.layout import LARGEST, ChosenBranches, TreeBuffers, insert_sorted, lay_out_each
from stoke_prep.trees.window_cache import BY_RELATION, BY_TIME, SCRAMBLE, WindowCache, empty_cache, entry_for

_MOST_COUNTED = 1 << 20
_SPARE = 2  # priorities kept per layer beyond n: leaving a fact out demotes its pair and, for a self-loop, the inverse
_SMALLEST_TABLE = 4096  # of counts. It fits the quickest cache, and leaves few collisions in most windows.
_NO_RELATION = -1


class WindowSettings(NamedTuple):
    window: int
    facts_per_step: int
    query_relation_first: bool  # true for `rff`, false for `aff`


class WindowWorkspace(NamedTuple):
    """One thread's memory."""

    counts: Ints  # a hash table of cells (count, pair), all zero between windows
    slot_of_fact: Ints  # where each fact of the window is counted
    cache: WindowCache


def window_workspace(most_facts: int, most_layers: int, facts_per_step: int, cache_bytes: int) -> WindowWorkspace:
    """Make room for windows of up to `most_facts` facts in `most_layers` layers."""
    return WindowWorkspace(
        counts=np.zeros(max(_SMALLEST_TABLE, 4 * most_facts), np.int64),
        slot_of_fact=np.empty(most_facts, np.int64),
        cache=empty_cache(cache_bytes, most_layers, facts_per_step + _SPARE),
    )


def window_trees(
    graph: GraphIndex, queries: QueryColumns, settings: WindowSettings, work: WindowWorkspace, trees: TreeBuffers
) -> None:
    """Write each query's tree into `trees`."""
    # Train is shuffled. Going by subject and time reads the index in order, which saves a quarter of the time.
    order = np.argsort(pack_group_time(queries.subject, queries.time.clip(0)))
    starts, ends = np.empty((2, len(order)), np.int64)
    chosen = ChosenBranches(*np.empty((2, len(trees.tokens) // 2), np.int64))  # a branch takes two tokens
    _choose_branches(graph, queries, order, settings, work, chosen, starts, ends)
    lay_out_each(queries, starts, ends, chosen, graph.num_entities, trees)


@entry_kernel
def _choose_branches(
    graph: GraphIndex,
    queries: QueryColumns,
    order: Ints,
    settings: WindowSettings,
    work: WindowWorkspace,
    chosen: ChosenBranches,
    starts: Ints,
    ends: Ints,
) -> None:
    size = 0
    for row in order:
        starts[row] = size
        size = _choose_for_query(graph, query_at(queries, row), settings, work, chosen, size)
        ends[row] = size


@kernel
def _choose_for_query(
    graph: GraphIndex, query: Query, settings: WindowSettings, work: WindowWorkspace, chosen: ChosenBranches, size: int
) -> int:
    """Add the query's branches to the `size` that are `chosen` already, and return the new size."""
    first = query.time - settings.window
    last = min(query.time + settings.window, query.cut)
    leaves_out = first <= query.left_out_time <= last
    low, high = layers_between(graph.by_time, query.subject, ANY_RELATION, first, last)
    of_any_relation = work.cache.priorities[_prioritise(graph.by_time, BY_TIME, low, high, work)]

    # The `same_` layers are those with the query's relation, whose facts `rff` takes first.
    same_low = 0
    same_high = 0
    taken_already = _NO_RELATION
    if settings.query_relation_first:
        same_low, same_high = layers_between(graph.by_relation, query.subject, query.relation, first, last)
        taken_already = query.relation
    of_same_relation = work.cache.priorities[_prioritise(graph.by_relation, BY_RELATION, same_low, same_high, work)]

    same_layer = same_low
    for layer in range(low, high):
        time = layer_time(graph.by_time.key[layer])
        start = size
        end = size + settings.facts_per_step
        if time == query.time:
            end -= 1  # the query's own branch takes a place
        if same_layer < same_high and layer_time(graph.by_relation.key[same_layer]) == time:
            best = of_same_relation[same_layer - same_low]
            size += _take_best(best, _NO_RELATION, query, leaves_out, time, chosen.pair[size:], end - size)
            same_layer += 1
        best = of_any_relation[layer - low]
        size += _take_best(best, taken_already, query, leaves_out, time, chosen.pair[size:], end - size)
        for branch in range(start, size):  # from priorities to plain pairs
            chosen.displacement[branch] = time - query.time
            chosen.pair[branch] = cell_column(chosen.pair[branch])
    return size


@kernel
def _take_best(priorities: Ints, skip: int, query: Query, leaves_out: bool, time: int, chosen: Ints, room: int) -> int:
    """Put the best `room` priorities of a layer in `chosen`, without relation `skip`, and return how many.

    If the query `leaves_out` a fact of this window, they are as if that fact had never been.
    """
    size = 0
    for i in range(len(priorities)):
        priority = priorities[i]
        if priority == LARGEST or room == 0 or (size == room and priority > chosen[size - 1]):
            break
        pair = cell_column(priority)
        if pair_relation(pair) == skip:
            continue
        if leaves_out and has_left_out_triple(query, query.subject, pair):
            if time == query.left_out_time:
                continue
            priority = pack_cell(cell_row(priority) + 1, pair)  # its pair occurs once less
        size = insert_sorted(chosen, size, room, priority)
    return size


@kernel
def _prioritise(index: Timeline, timeline: int, low: int, high: int, work: WindowWorkspace) -> int:
    """Find the best priorities of each layer from `low` to `high`, and return the cache's entry that holds them."""
    facts = index.first_pair[high] - index.first_pair[low]
    entry, is_ready = entry_for(work.cache, timeline, low, high, facts)
    if not is_ready:
        _count_pairs(index.pair[index.first_pair[low] : index.first_pair[high]], work)
        _keep_best(index, low, high, work, work.cache.priorities[entry])
        for fact in range(facts):
            work.counts[work.slot_of_fact[fact]] = 0
    return entry


@kernel
def _count_pairs(pairs: Ints, work: WindowWorkspace) -> None:
    counts = work.counts
    table_size = _SMALLEST_TABLE
    while table_size < 2 * len(pairs):
        table_size *= 2
    for fact in range(len(pairs)):
        pair = pairs[fact]
        slot = (pair * SCRAMBLE >> 31) & (table_size - 1)
        while counts[slot] != 0 and cell_column(counts[slot]) != pair:
            slot = (slot + 1) & (table_size - 1)
        counts[slot] = pack_cell(cell_row(counts[slot]) + 1, pair)
        work.slot_of_fact[fact] = slot


@kernel
def _keep_best(index: Timeline, low: int, high: int, work: WindowWorkspace, best: Ints) -> None:
    """Fill `best` from the counts. It does so without a branch, which a processor would guess wrong."""
    kept = best.shape[1]
    for layer in range(high - low):
        for place in range(kept):
            best[layer, place] = LARGEST  # marks the end
    first = index.first_pair[low]
    layer = 0
    for fact in range(index.first_pair[high] - first):
        layer += first + fact == index.first_pair[low + layer + 1]
        counted = work.counts[work.slot_of_fact[fact]]
        priority = pack_cell(_MOST_COUNTED - cell_row(counted), cell_column(counted))
        for place in range(kept):
            held = best[layer, place]
            best[layer, place] = min(held, priority)
            priority = max(held, priority)
