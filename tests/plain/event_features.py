"""The features of a whole fact, by name, from a list of the facts up to the cut."""

from collections import Counter
from math import inf, log1p

# The places in a fact that each part reads.
PARTS = {
    "fact": (0, 1, 2),
    "pair": (0, 2),
    "subject_relation": (0, 1),
    "relation_object": (1, 2),
    "subject": (0,),
    "object": (2,),
    "relation": (1,),
    "graph": (),
}


def plain_features(known, fact, cut, ahead):
    values = {"period": ahead}
    for part, places in PARTS.items():
        lookups = {part: fact}
        if part in ("fact", "pair", "subject", "object"):
            lookups[f"swapped_{part}"] = fact[::-1]
        for prefix, asked in lookups.items():
            group = [f for f in known if all(f[place] == asked[place] for place in places)]
            values |= {f"{prefix}_{name}": value for name, value in statistics(known, group, cut, ahead).items()}
    return {name: log1p(32 * value) for name, value in values.items()}


def statistics(known, group, cut, ahead):
    burst, age = Counter((s, r, t) for s, r, _, t in known), {f: (cut - f[3]) / ahead for f in group}
    repeats = [f for f in group if any(g[:3] == f[:3] and g[3] < f[3] for g in known)]
    first_of_period = {int(a): max(b for b in age.values() if int(b) == int(a)) for a in age.values()}
    lives = {"0.125": 1 / 8, "0.5": 1 / 2, "2": 2, "8": 8, "32": 32, "all": inf}
    found = {f"count_{label}": sum(0.5 ** (age[f] / life) for f in group) for label, life in lives.items()}
    for life in (2, 16):
        found[f"bursts_{life}"] = sum(0.5 ** (age[f] / life) / burst[f[0], f[1], f[3]] for f in group)
        found[f"repeats_{life}"] = sum(0.5 ** (age[f] / life) for f in repeats)
        found[f"periods_{life}"] = sum(0.5 ** (first / life) for first in first_of_period.values())
    found["latest"] = 1 / (0.1 + min(age.values())) if group else 0
    found["earliest"] = 1 / (0.1 + max(age.values())) if group else 0
    return found
