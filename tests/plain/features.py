"""The copy head's features as plain sums over facts. This is their definition; docs/models.md describes them."""

from math import log1p, sqrt


def plain_features(known, query, branches, candidate, num_relations, definition):
    """`known` holds the facts in both directions, `query` is (s, r, t), and `branches` its tree's (object, shift)."""
    (s, r, t), c = query, candidate
    inverse = (r + num_relations) % (2 * num_relations)

    def count(subject=None, relation=None, target=None, reach=None):
        return sum(
            subject in (None, a)
            and relation in (None, p)
            and target in (None, b)
            and (reach is None or abs(when - t) <= reach)
            for a, p, b, when in known
        )

    found = {f"facts_within_{reach}": count(c, reach=reach) for reach in definition.reaches}
    found |= {"facts": count(c), "facts_as_answer": count(None, r, c), "facts_with_subject": count(s, None, c)}
    found |= {"is_subject": c == s, "asked_of_subject": count(s, r, c), "inverse_of_subject": count(s, inverse, c)}
    found |= {name: 0 for name in definition.features if name.startswith(("paths_", "answer_"))}
    for via in {target for target, _ in branches} - {s}:
        nearness = [1 / (1 + abs(shift)) for target, shift in branches if target == via]
        recent, near, rare = sum(nearness), max(nearness), 1 / sqrt(1 + count(via))
        if c != s:
            found["paths_via_rare"] += 4 * rare * log1p(count(via, None, c))
            found["paths_via_recent"] += 8 * sqrt(rare * recent) * min(1, recent) * log1p(count(via, None, c))
        crowd = count(via, reach=definition.path_reach)
        share, spread = sqrt((1 + count(s, None, via)) / (1 + count(via))), 1 / sqrt(max(1, crowd))
        for start, relation, end, when in known:
            if start != via or end == s or abs(when - t) > definition.path_reach or crowd > definition.crowd:
                continue
            today, closeness = when == t, 1 / (1 + abs(when - t))
            if end == c:
                found["paths_both_today"] += today and near == 1
                found["paths_today"] += 4 * share if today else 0
                found["paths_near"] += 8 * near * spread * closeness
                found["paths_via_partner"] += 16 * share * spread
                found["paths_as_asked"] += 4 * spread * closeness if relation == r else 0
            if via == c and relation == inverse:
                found["answer_today"] += today
                found["answer_nearby"] += 1
    return found
