"""What the plain twins of a forecast's features share. A fact is (s, r, o, t)."""

from math import sqrt

import numpy as np


def fading(age):
    return 1 / sqrt((1 + age) * (1 + age / 32))


def best(scores, count):
    scores = {name: np.float32(score) for name, score in scores.items() if score > 0}
    floor = sorted([*scores.values(), *[0] * count], reverse=True)[count - 1]
    kept = {name: float(score) for name, score in scores.items() if score >= floor}
    return kept if len(kept) <= count * 3 // 2 else {name: score for name, score in kept.items() if score > floor}


def layers(facts, cut, wanted, crowd):
    """(age, facts) from the latest step back, until `wanted` facts are passed. A crowded layer reads as empty."""
    found, passed = [], 0
    for step in sorted({fact[3] for fact in facts}, reverse=True):
        if passed >= wanted:
            break
        layer = [fact for fact in facts if fact[3] == step]
        found.append((cut - step, layer if len(layer) <= crowd else []))
        passed += len(layer)
    return found
