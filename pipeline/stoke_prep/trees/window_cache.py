"""A cache of the priorities of crowded windows, for `window.py`. It changes no tree.

A window's priorities depend on neither the query's answer nor its place in the shuffle. Without the cache, a hub's cost
would be the square of its facts in a window.
"""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Ints
from stoke_prep.indexing.compiling import kernel

BY_TIME, BY_RELATION = range(2)  # the two timelines, each of which has its own half of the cache
SCRAMBLE = 0x2545F4914F6CDD1D  # multiplying by it spreads numbers evenly, for hashing
_WAYS = 4  # the entries where one window may be kept
_CACHED_FROM = 96  # windows with fewer facts are quicker to count again
_MOST_LAYERS = 1 << 20


class WindowCache(NamedTuple):
    window: Ints  # [entries]: which window each entry holds
    facts: Ints  # [entries]: that window's number of facts
    priorities: Ints  # [entries + 2, layers, kept]. The last two entries hold windows that are not cached.


def empty_cache(size_in_bytes: int, most_layers: int, kept_per_layer: int) -> WindowCache:
    entry_bytes = 8 * (most_layers * kept_per_layer + 2)
    entries = max(1, size_in_bytes // (entry_bytes * 2 * _WAYS)) * 2 * _WAYS
    return WindowCache(
        window=np.zeros(entries, np.int64),
        facts=np.zeros(entries, np.int64),
        priorities=np.empty((entries + 2, most_layers, kept_per_layer), np.int64),
    )


@kernel
def entry_for(cache: WindowCache, timeline: int, low: int, high: int, facts: int) -> tuple[int, bool]:
    """Return the entry for the window of layers `low` to `high`, and whether it has that window's priorities already.

    A window takes the place of a smaller one, which is cheaper to count again.
    """
    uncached = len(cache.window) + timeline
    if facts < _CACHED_FROM:
        return uncached, False
    window = (low * _MOST_LAYERS + high - low) * 2 + timeline + 1  # unique, and never 0
    # Each timeline has its own sets of entries, so a query's second window never evicts its first.
    sets = len(cache.window) // (2 * _WAYS)
    hashed = (window * SCRAMBLE >> 32) & 0xFFFFFFFF
    first = (hashed % sets * 2 + timeline) * _WAYS
    smallest = first
    for entry in range(first, first + _WAYS):
        if cache.window[entry] == window:
            return entry, True
        if cache.facts[entry] < cache.facts[smallest]:
            smallest = entry
    if cache.facts[smallest] >= facts:
        return uncached, False
    cache.window[smallest] = window
    cache.facts[smallest] = facts
    return smallest, False
