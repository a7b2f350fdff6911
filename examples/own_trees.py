"""A tree strategy of your own: `stoke-prep build --dataset icews14 --strategy examples.own_trees:choose`.

This one is a copy of the paper's `rff`, so it gives the trees that we build by default.
"""

from collections import Counter

WINDOW = 10
FACTS_PER_STEP = 2


def choose(query, facts):
    first, end = facts.time.searchsorted([query.time - WINDOW, query.time + WINDOW + 1])
    relations, objects, times = (column[first:end].tolist() for column in (facts.relation, facts.object, facts.time))
    pairs = list(zip(relations, objects, strict=True))
    count = Counter(pairs)
    taken = Counter([query.time])  # the query's own branch takes a place at its step
    kept = []
    # The query's relation first, and then the commonest. Ties keep the order in which the facts came.
    for i in sorted(range(len(pairs)), key=lambda i: (relations[i] != query.relation, -count[pairs[i]])):
        if taken[times[i]] < FACTS_PER_STEP:
            taken[times[i]] += 1
            kept.append(first + i)
    return kept
