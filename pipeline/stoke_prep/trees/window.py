"""The kernels of the paper's trees, `rff` and `aff`, which take a few facts from each step of a window.

A layer's facts are ordered by *priority*: the cell `(_MOST_COUNTED - count, pair)`, where `count` is how often the pair
occurs in the window. So the commonest pair has the smallest priority, and comes first.
"""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.packed_ids import cell_column, cell_row, layer_time, pack_cell, pack_group_time, pair_relation
from stoke_prep.indexing.compiling import entry_kernel, kernel
from stoke_prep.indexing.queries import Query, QueryColumns, has_left_out_triple, query_at
from stoke_prep.indexing.timeline import ANY_RELATION, GraphIndex, Timeline, layers_between
from stoke_prep.trees.layout import LARGEST, ChosenBranches, TreeBuffers, insert_sorted, lay_out_each

_MOST_COUNTED = 1 << 20
_SPARE = 2  # priorities kept per layer beyond n: leaving a fact out demotes its pair and, for a self-loop, the inverse
_WAYS = 4  # the entries of the cache where one window may be kept
_CACHED_FROM = 96  # windows with fewer facts are quicker to count again
_BY_TIME, _BY_RELATION = range(2)  # the two timelines, each of which has its own half of the cache
_SCRAMBLE = 0x2545F4914F6CDD1D  # multiplying by it spreads numbers evenly, for hashing
_SMALLEST_TABLE = 4096  # of counts. It fits the quickest cache, and leaves few collisions in most windows.
_NO_RELATION = -1


class WindowSettings(NamedTuple):
    window: int
    facts_per_step: int
    query_relation_first: bool  # true for `rff`, false for `aff`


class WindowWorkspace(NamedTuple):
    """One thread's memory.

    A window's priorities depend on neither the query's answer nor its place in the shuffle, so those of crowded windows
    are cached. Without that, a hub's cost would be the square of its facts in a window.
    """

    counts: Ints  # a hash table of cells (count, pair), all zero between windows
    slot_of_fact: Ints  # where each fact of the window is counted
    cached_window: Ints  # [entries]: which window each entry of the cache holds
    cached_facts: Ints  # [entries]: that window's number of facts
    priorities: Ints  # [entries + 2, layers, n + _SPARE]; the last two entries hold windows that are not cached


def window_workspace(most_facts: int, most_layers: int, facts_per_step: int, cache_bytes: int) -> WindowWorkspace:
    """For windows of up to `most_facts` facts in `most_layers` layers."""
    kept_per_layer = facts_per_step + _SPARE
    entry_bytes = 8 * (most_layers * kept_per_layer + 2)
    entries = max(1, cache_bytes // (entry_bytes * 2 * _WAYS)) * 2 * _WAYS
    return WindowWorkspace(
        counts=np.zeros(max(_SMALLEST_TABLE, 4 * most_facts), np.int64),
        slot_of_fact=np.empty(most_facts, np.int64),
        cached_window=np.zeros(entries, np.int64),
        cached_facts=np.zeros(entries, np.int64),
        priorities=np.empty((entries + 2, most_layers, kept_per_layer), np.int64),
    )


@kernel
def _cache_entry(work: WindowWorkspace, low: int, high: int, timeline: int, facts: int) -> tuple[int, bool]:
    """The entry for the window of layers `low` to `high`, and whether it holds that window's priorities already."""
    uncached = len(work.cached_window) + timeline
    if facts < _CACHED_FROM:
        return uncached, False
    window = (low * _MOST_COUNTED + high - low) * 2 + timeline + 1  # unique, and never 0
    # Each timeline has its own sets of entries, so a query's second window never evicts its first.
    sets = len(work.cached_window) // (2 * _WAYS)
    first = (((window * _SCRAMBLE >> 32) & 0xFFFFFFFF) % sets * 2 + timeline) * _WAYS
    smallest = first
    for entry in range(first, first + _WAYS):
        if work.cached_window[entry] == window:
            return entry, True
        if work.cached_facts[entry] < work.cached_facts[smallest]:
            smallest = entry
    if work.cached_facts[smallest] >= facts:
        return uncached, False
    work.cached_window[smallest], work.cached_facts[smallest] = window, facts
    return smallest, False


@kernel
def _prioritise(index: Timeline, low: int, high: int, timeline: int, work: WindowWorkspace) -> int:
    """Find the best priorities of each layer from `low` to `high`. Returns the entry of the cache that has them."""
    first = index.first_pair[low]
    facts = index.first_pair[high] - first
    entry, is_ready = _cache_entry(work, low, high, timeline, facts)
    if is_ready:
        return entry
    counts, table_size = work.counts, _SMALLEST_TABLE
    while table_size < 2 * facts:
        table_size *= 2
    for fact in range(facts):
        pair = index.pair[first + fact]
        slot = (pair * _SCRAMBLE >> 31) & (table_size - 1)
        while counts[slot] != 0 and cell_column(counts[slot]) != pair:
            slot = (slot + 1) & (table_size - 1)
        counts[slot] = pack_cell(cell_row(counts[slot]) + 1, pair)
        work.slot_of_fact[fact] = slot
    best, kept = work.priorities[entry], work.priorities.shape[2]
    for layer in range(high - low):
        for place in range(kept):
            best[layer, place] = LARGEST  # marks the end
    layer = 0
    for fact in range(facts):  # without a branch, which a processor would guess wrong
        layer += first + fact == index.first_pair[low + layer + 1]
        counted = counts[work.slot_of_fact[fact]]
        priority = pack_cell(_MOST_COUNTED - cell_row(counted), cell_column(counted))
        for place in range(kept):
            best[layer, place], priority = min(best[layer, place], priority), max(best[layer, place], priority)
    for fact in range(facts):
        counts[work.slot_of_fact[fact]] = 0
    return entry


@kernel
def _choose(priorities: Ints, skip: int, query: Query, leaves_out: bool, time: int, chosen: Ints, room: int) -> int:
    """Put the best `room` priorities of the layer at `time` in `chosen`, without relation `skip`. Returns how many.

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


def window_trees(
    graph: GraphIndex, queries: QueryColumns, settings: WindowSettings, work: WindowWorkspace, trees: TreeBuffers
) -> None:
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
        query = query_at(queries, row)
        first, last = query.time - settings.window, min(query.time + settings.window, query.cut)
        leaves_out = first <= query.left_out_time <= last
        low, high = layers_between(graph.by_time, query.subject, ANY_RELATION, first, last)
        entry = _prioritise(graph.by_time, low, high, _BY_TIME, work)
        # The `same_` layers are those with the query's relation, whose facts `rff` takes first.
        same_low = same_high = same_entry = 0
        taken_already = _NO_RELATION
        if settings.query_relation_first:
            same_low, same_high = layers_between(graph.by_relation, query.subject, query.relation, first, last)
            same_entry = _prioritise(graph.by_relation, same_low, same_high, _BY_RELATION, work)
            taken_already = query.relation
        starts[row], same_layer = size, same_low
        for layer in range(low, high):
            time = layer_time(graph.by_time.key[layer])
            start, end = size, size + settings.facts_per_step
            if time == query.time:
                end -= 1  # the query's own branch takes a place
            if same_layer < same_high and layer_time(graph.by_relation.key[same_layer]) == time:
                best = work.priorities[same_entry, same_layer - same_low]
                size += _choose(best, _NO_RELATION, query, leaves_out, time, chosen.pair[size:], end - size)
                same_layer += 1
            best = work.priorities[entry, layer - low]
            size += _choose(best, taken_already, query, leaves_out, time, chosen.pair[size:], end - size)
            for branch in range(start, size):  # from priorities to plain pairs
                chosen.displacement[branch] = time - query.time
                chosen.pair[branch] = cell_column(chosen.pair[branch])
        ends[row] = size
