"""The features of a whole fact, from a list of the facts up to the cut."""

from collections import Counter
from math import inf, log1p


def plain_features(known, fact, cut, ahead):
    burst = Counter((s, r, t) for s, r, _, t in known)
    values = [ahead]
    for part in ("sro", "so", "sr", "ro", "s", "o", "r", ""):
        for asked in (fact, fact[::-1]) if part in ("sro", "so", "s", "o") else (fact,):
            group = [f for f in known if all(f["sro".index(role)] == asked["sro".index(role)] for role in part)]
            age = {f: (cut - f[3]) / ahead for f in group}
            values += [sum(0.5 ** (age[f] / life) for f in group) for life in (1 / 8, 1 / 2, 2, 8, 32, inf)]
            for life in (2, 16):
                values.append(sum(0.5 ** (age[f] / life) / burst[f[0], f[1], f[3]] for f in group))
                values.append(
                    sum(0.5 ** (age[f] / life) for f in group if any(g[:3] == f[:3] and g[3] < f[3] for g in known))
                )
            periods = {int(a): max(b for b in age.values() if int(b) == int(a)) for a in age.values()}
            values += [sum(0.5 ** (first / life) for first in periods.values()) for life in (2, 16)]
            values += [1 / (0.1 + pick(age.values())) if group else 0 for pick in (min, max)]
    return [log1p(32 * value) for value in values]
