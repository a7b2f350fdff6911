"""Filters and the baselines of completion, one query and one candidate at a time."""

from fractions import Fraction


def directed(shards, split=None):
    return shards.facts(split, inverses=True).tolist()


def plain_ranks(shards, split, filter, score):
    """`score(s, r, candidate, t)` gives anything that can be ordered."""
    facts, ranks = directed(shards), []
    for s, r, answer, t in directed(shards, split):
        true = {o for a, p, o, when in facts if (a, p) == (s, r) and (filter == "static" or when == t)}
        candidates = set(range(len(shards.entities))) - {answer} - (set() if filter == "raw" else true)
        own, scores = score(s, r, answer, t), [score(s, r, candidate, t) for candidate in candidates]
        ranks.append(1 + sum(other > own for other in scores) + scores.count(own) / 2)
    return ranks


def completion_baselines(shards):
    train = directed(shards, "train")

    def anyone(r, c):
        return sum((p, o) == (r, c) for _, p, o, _ in train)

    def recency(s, r, c, t):
        own = (Fraction(1, (1 + abs(when - t)) * (1 if p == r else 10)) for a, p, o, when in train if (a, o) == (s, c))
        return sum(own), anyone(r, c)

    def frequency(s, r, c, t):
        return sum((a, p, o) == (s, r, c) for a, p, o, _ in train), anyone(r, c)

    return {"recency": recency, "frequency": frequency}
