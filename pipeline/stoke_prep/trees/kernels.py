"""The Numba kernels that choose branches and lay out trees.

They share one file because Numba's cache does not notice a change to a callee in another file. They are serial and
release the GIL: callers run them under threads, which, unlike `parallel=True`, survives a fork.

A `pair` is `relation << 24 | object` (see `index.Timeline`). A `rank` is `(MOST - count) << 40 | pair`, so that
ascending ranks are the `aff` order. A query is a row of subject, relation, time, and the relation, object and time of
the one fact of that subject which its tree must do without (relation -1 for none). It sees no fact more than
`ahead` steps after its own time, which in a forecast is negative.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from stoke_common.arrays import Ints
from stoke_prep.trees.compiling import kernel
from stoke_prep.trees.index import Timeline

_OBJECT = (1 << 24) - 1
_PAIR = (1 << 40) - 1
_TIME = (1 << 32) - 1
_MOST = 1 << 20
_NONE = (1 << 63) - 1
_PLACE_BITS = 13
_PLACE = (1 << _PLACE_BITS) - 1

WAYS = 4  # the places in the cache where one window may be kept
SPARE = 2  # ranks kept per layer beyond n: leaving a fact out demotes its pair and, for a self-loop, the inverse
POOL = 8  # `wide` looks at this many times its budget
_CACHED_FROM = 96  # windows with fewer facts are quicker to count again
_WEIGHTS = (3, 5, 22)  # what distance costs in `wide`: for the query's relation, its inverse, any other


_int = cast(Callable[[Any], int], np.int64)  # Numba would compile a callee again for each literal argument


class Trees(NamedTuple):
    """Buffers for the trees of a chunk of queries, in Arrow's list layout."""

    offsets: Ints
    mask_position: Ints
    tokens: Ints
    temporal_index: Ints
    displacement: Ints
    branch_id: Ints


class Scratch(NamedTuple):
    """One thread's working memory for `rff` and `aff`.

    A window's ranks depend on neither the query's answer nor its place in the shuffle, so those of crowded windows
    are kept. Without that, a hub's cost would be the square of its facts in a window.
    """

    slots: Ints  # a hash table of count << 40 | pair, all zero between windows
    places: Ints  # the slot of each fact of the window
    tags: Ints  # [entries, 2]: which window each entry of the cache holds, and its number of facts
    ranks: Ints  # [entries + 2, layers, n + SPARE]; the last two entries hold windows that are not kept


class Pool(NamedTuple):
    """Working memory for `wide`."""

    seen: Ints  # [E]: facts read, by object; all zero between queries
    shifts: Ints  # [POOL x budget]: the facts read, in order
    pairs: Ints
    best: Ints  # [budget]: cost << 13 | place in the pool, ascending
    cursors: Ints  # [2, 6]: each cursor's layer, and its cost


@kernel
def _first_from(index: Timeline, subject: int, key: int) -> int:
    """The subject's first layer whose key is at least `key`."""
    low, high = index.first_layer[subject], index.first_layer[subject + 1]
    while low < high:
        middle = (low + high) >> 1
        if index.key[middle] < key:
            low = middle + 1
        else:
            high = middle
    return int(low)


@kernel
def _window(index: Timeline, subject: int, base: int, first: int, last: int) -> tuple[int, int]:
    """The layers from step `first` to `last`. `base` is `relation << 32`, or 0 in the timeline of all relations."""
    if last < 0:
        return 0, 0
    high = low = _first_from(index, subject, base + max(first, 0))
    while high < index.first_layer[subject + 1] and index.key[high] <= base + last:
        high += 1
    return low, high


@kernel
def _insert(best: Ints, size: int, limit: int, value: int) -> int:
    """Put `value` among the `size` ascending values of `best`, keeping the `limit` smallest. Returns the new size."""
    if size == limit:
        if value >= best[size - 1]:
            return size
        size -= 1
    at = size
    while at > 0 and best[at - 1] > value:
        best[at] = best[at - 1]
        at -= 1
    best[at] = value
    return size + 1


@kernel
def _left_out(query: Ints, num_relations: int) -> tuple[int, int]:
    """The pairs under which the fact to leave out appears among the subject's neighbours, or -1."""
    if query[3] < 0:
        return -1, -1
    inverse = (query[3] + num_relations) % (2 * num_relations)
    return query[3] << 24 | query[4], (inverse << 24 | query[4] if query[4] == query[0] else -1)


@kernel
def _rank_window(index: Timeline, low: int, high: int, which: int, scratch: Scratch) -> int:
    """Find the best ranks of each layer from `low` to `high`; returns the entry of `scratch.ranks` that has them."""
    slots, places, tags, ranks = scratch
    first = index.first_pair[low]
    facts = index.first_pair[high] - first
    entry = len(tags) + which
    if facts >= _CACHED_FROM:
        tag = ((low << 20) + high - low) * 2 + which + 1
        # Each timeline has its own half of the cache, so a query's second window never evicts its first.
        way = (((tag * 0x2545F4914F6CDD1D >> 32) & _TIME) % (len(tags) // (2 * WAYS)) * 2 + which) * WAYS
        smallest = way
        for candidate in range(way, way + WAYS):
            if tags[candidate, 0] == tag:
                return candidate
            if tags[candidate, 1] < tags[smallest, 1]:
                smallest = candidate
        if tags[smallest, 1] < facts:
            entry = smallest
            tags[entry, 0], tags[entry, 1] = tag, facts
    size = 16
    while size < 2 * facts:
        size *= 2
    for i in range(facts):
        pair = index.pair[first + i]
        slot = (pair * 0x2545F4914F6CDD1D >> 31) & (size - 1)
        while slots[slot] != 0 and slots[slot] & _PAIR != pair:
            slot = (slot + 1) & (size - 1)
        slots[slot] = (slots[slot] | pair) + (1 << 40)
        places[i] = slot
    for layer in range(low, high):
        best, kept = ranks[entry, layer - low], 0
        for i in range(index.first_pair[layer] - first, index.first_pair[layer + 1] - first):
            counted = slots[places[i]]
            kept = _insert(best, kept, len(best), (_MOST - (counted >> 40)) << 40 | counted & _PAIR)
        if kept < len(best):
            best[kept] = _NONE
    for i in range(facts):
        slots[places[i]] = 0
    return entry


@kernel
def _lay_out(trees: Trees, row: int, query: Ints, shifts: Ints, pairs: Ints, size: int, num_entities: int) -> None:
    """Write the sequence of one tree from its `size` branches, which are in order of displacement."""
    tokens, temporal, displacement, branch_id = trees.tokens, trees.temporal_index, trees.displacement, trees.branch_id
    at = start = trees.offsets[row]
    tokens[at], temporal[at], displacement[at], branch_id[at] = 1, 0, 0, 0
    at += 1
    position, previous, taken, asked = -2, _NONE, 0, False
    for branch in range(1, size + 2):
        is_query = not asked and (taken == size or shifts[taken] >= 0)
        if is_query:
            shift, relation, target, asked = 0, query[1], 3, True
        else:
            shift, relation, target = shifts[taken], pairs[taken] >> 24, 4 + (pairs[taken] & _OBJECT)
            taken += 1
        if shift != previous:
            position, previous = position + 3, shift
            tokens[at], temporal[at], displacement[at], branch_id[at] = 4 + query[0], position, shift, 0
            at += 1
        tokens[at], tokens[at + 1] = 4 + num_entities + relation, target
        temporal[at], temporal[at + 1] = position + 1, position + 2
        displacement[at], displacement[at + 1] = shift, shift
        branch_id[at], branch_id[at + 1] = branch, branch
        if is_query:
            trees.mask_position[row] = at + 1 - start
        at += 2
    tokens[at], temporal[at], displacement[at], branch_id[at] = 2, position + 3, 0, 0
    trees.offsets[row + 1] = at + 1


@kernel
def _choose(ranks: Ints, skip: int, own: int, mirror: int, own_layer: bool, chosen: Ints, room: int) -> int:
    """Put a layer's best `room` ranks in `chosen`, without relation `skip` and as if one fact had never been."""
    size = 0
    for i in range(len(ranks)):
        rank = ranks[i]
        if rank == _NONE or room == 0:
            break
        pair = rank & _PAIR
        is_own = pair in (own, mirror)
        if pair >> 24 != skip and not (is_own and own_layer):
            size = _insert(chosen, size, room, rank + (1 << 40 if is_own else 0))
    return size


@kernel
def window_trees(
    by_time: Timeline,
    by_relation: Timeline,
    queries: Ints,
    num_relations: int,
    ahead: int,
    window: int,
    per_step: int,
    repeats_first: bool,
    scratch: Scratch,
    shifts: Ints,
    pairs: Ints,
    trees: Trees,
) -> None:
    """The paper's trees: `rff` where `repeats_first`, else `aff`."""
    for row in range(len(queries)):
        query = queries[row]
        subject, relation, time = query[0], query[1], query[2]
        own, mirror = _left_out(query, num_relations)
        first, last = time - window, time + min(window, ahead)
        if not first <= query[5] <= last:
            own = mirror = -1
        low, high = _window(by_time, subject, _int(0), first, last)
        everything = _rank_window(by_time, low, high, _int(0), scratch)
        same_low = same_high = same = 0
        if repeats_first:
            same_low, same_high = _window(by_relation, subject, relation << 32, first, last)
            same = _rank_window(by_relation, same_low, same_high, _int(1), scratch)
        size, same_layer, skip = 0, same_low, relation if repeats_first else -1
        for layer in range(low, high):
            when = by_time.key[layer]
            start, end, own_layer = size, size + per_step - (when == time), when == query[5]
            if same_layer < same_high and by_relation.key[same_layer] & _TIME == when:
                ranks = scratch.ranks[same, same_layer - same_low]
                size += _choose(ranks, _int(-1), own, mirror, own_layer, pairs[size:], end - size)
                same_layer += 1
            ranks = scratch.ranks[everything, layer - low]
            size += _choose(ranks, skip, own, mirror, own_layer, pairs[size:], end - size)
            for i in range(start, size):
                shifts[i], pairs[i] = when - time, pairs[i] & _PAIR
        _lay_out(trees, row, query, shifts, pairs, size, len(by_time.first_layer) - 1)


@kernel
def _cost(index: Timeline, subject: int, base: int, layer: int, time: int, weight: int) -> int:
    """What a fact of `layer` costs in `wide`, or _NONE if the layer lies beyond the run of keys from `base`."""
    if not index.first_layer[subject] <= layer < index.first_layer[subject + 1] or index.key[layer] & ~_TIME != base:
        return _NONE
    return int((1 + 2 * abs((index.key[layer] & _TIME) - time)) * weight)


@kernel
def wide_trees(
    by_time: Timeline,
    by_relation: Timeline,
    queries: Ints,
    num_relations: int,
    ahead: int,
    pool: Pool,
    shifts: Ints,
    pairs: Ints,
    trees: Trees,
) -> None:
    """Trees from the whole timeline.

    Six cursors walk away from the query's time, into the past and the future for each kind of relation, and the
    cheapest moves next. So facts come in order of cost, and no more than the pool holds are ever read.
    """
    best, layers, costs = pool.best, pool.cursors[0], pool.cursors[1]
    for row in range(len(queries)):
        query = queries[row]
        subject, relation, time = query[0], query[1], query[2]
        inverse = (relation + num_relations) % (2 * num_relations)
        own, mirror = _left_out(query, num_relations)
        bases = (relation << 32, inverse << 32, _int(0))
        for kind in range(3):
            index = by_time if kind == 2 else by_relation
            future = _first_from(index, subject, bases[kind] + max(time + min(0, ahead + 1), 0))
            for cursor in range(2 * kind, 2 * kind + 2):
                layers[cursor] = future - 1 + cursor % 2
                costs[cursor] = _cost(index, subject, bases[kind], layers[cursor], time, _WEIGHTS[kind])
        if ahead < 0:
            costs[1] = costs[3] = costs[5] = _NONE
        read = size = _int(0)
        while read < len(pool.pairs):
            cursor, cost = 0, costs[0]
            for other in range(1, 6):
                if costs[other] < cost:
                    cursor, cost = other, costs[other]
            if cost == _NONE or (size == len(best) and cost >= best[size - 1] >> _PLACE_BITS):
                break
            kind, layer = cursor >> 1, layers[cursor]
            index = by_time if kind == 2 else by_relation
            when = index.key[layer] & _TIME
            for i in range(index.first_pair[layer], index.first_pair[layer + 1]):
                pair = index.pair[i]
                if read == len(pool.pairs):
                    break
                if (kind == 2 and pair >> 24 in (relation, inverse)) or (when == query[5] and pair in (own, mirror)):
                    continue
                pool.seen[pair & _OBJECT] += 1
                pool.shifts[read], pool.pairs[read] = when - time, pair
                size = _insert(best, size, len(best), cost * pool.seen[pair & _OBJECT] << _PLACE_BITS | read)
                read += 1
            layers[cursor] += cursor % 2 * 2 - 1
            costs[cursor] = _cost(index, subject, bases[kind], layers[cursor], time, _WEIGHTS[kind])
        for i in range(read):
            pool.seen[pool.pairs[i] & _OBJECT] = 0
        for i in range(size):
            place = best[i] & _PLACE
            _insert(shifts, i, len(best), pool.shifts[place] << _PLACE_BITS | place)
        for i in range(size):
            pairs[i] = pool.pairs[shifts[i] & _PLACE]
            shifts[i] >>= _PLACE_BITS
        _lay_out(trees, row, query, shifts, pairs, size, len(by_time.first_layer) - 1)


@kernel
def other_answers(train: Timeline, held_out: Timeline, queries: Ints, offsets: Ints, answers: Ints) -> None:
    """Merge each query's true answers from two timelines by relation, less its own.

    `queries` holds subject, relation, object and time. With empty `answers`, `offsets[row + 1]` gets a quick upper
    bound on the row's number of other answers instead.
    """
    at = 0
    for row in range(len(queries)):
        subject, base, time = _int(queries[row, 0]), _int(queries[row, 1]) << 32, _int(queries[row, 3])
        low, high = _window(train, subject, base, time, time)
        i, i_end = train.first_pair[low], train.first_pair[high]
        low, high = _window(held_out, subject, base, time, time)
        j, j_end = held_out.first_pair[low], held_out.first_pair[high]
        if len(answers) == 0:
            offsets[row + 1] = i_end - i + j_end - j - 1
            continue
        while i < i_end or j < j_end:
            left, right = train.pair[i] if i < i_end else _NONE, held_out.pair[j] if j < j_end else _NONE
            i, j = i + (left <= right), j + (right <= left)
            if min(left, right) & _OBJECT != queries[row, 2]:
                answers[at] = min(left, right) & _OBJECT
                at += 1
        offsets[row + 1] = at
