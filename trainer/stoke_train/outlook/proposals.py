"""The whole facts that are worth a chance, and those that plain counting would list. Facts are [P, 3]."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints
from stoke_train.outlook.history import Doubles, Past, key_of

HALF_LIVES = (1 / 4, 1 / 2, 1, 2, 4, 8, 16, 32, math.inf)  # of the baselines, in periods
_RELATIONS = 48  # the commonest, which are tried on an active pair


@dataclass(frozen=True)
class Wanted:
    """What narrows the list: ids, or None for any."""

    subject: int | None = None
    relation: int | None = None
    object: int | None = None
    new_only: bool = False

    def fits(self, facts: Ints, part: str) -> NDArray[np.bool_]:
        fits = np.ones(len(facts), bool)
        for column, wanted in enumerate((self.subject, self.relation, self.object)):
            if wanted is not None and "sro"[column] in part:
                fits &= facts[:, column] == wanted
        return fits


def _best(facts: Ints, scores: Doubles, count: int) -> tuple[Ints, Doubles]:
    """Of equal scores, those that come first."""
    floor = np.partition(scores, -count)[-count] if len(scores) > count else 0
    rows = np.flatnonzero(scores >= floor)
    rows = rows[np.argsort(-scores[rows], kind="stable")[:count]]
    return facts[rows], scores[rows]


def _busiest(
    past: Past, wanted: Wanted, part: str, half_life: float, count: int, swap: bool = False
) -> tuple[Ints, Doubles]:
    facts, counts = past.counts(part, half_life)
    facts = facts[:, ::-1] if swap else facts
    fits = wanted.fits(facts, part)
    return _best(facts[fits], counts[fits], count)


def _best_new(past: Past, facts: Ints, scores: Doubles, count: int) -> Ints:
    new = past.is_new(facts)
    return _best(facts[new], scores[new], count)[0]


def _other_relations(past: Past, wanted: Wanted, half_life: float, count: int, swap: bool = False) -> Ints:
    """The most active pairs, with the commonest relations that they have not had."""
    pairs, activity = _busiest(past, wanted, "so", half_life, 2 * count, swap)
    relations, frequency = _busiest(past, wanted, "r", math.inf, _RELATIONS)
    facts = np.repeat(pairs, len(relations), axis=0)
    facts[:, 1] = np.tile(relations[:, 1], len(pairs))
    return _best_new(past, facts, np.outer(activity, frequency).ravel(), count)


def _other_objects(past: Past, wanted: Wanted, count: int) -> Ints:
    """Busy subjects of a relation, with its busy objects. The root keeps one burst from filling the list."""
    subjects, acting = _busiest(past, wanted, "sr", 4, count // 4)
    objects, receiving = _busiest(past, wanted, "ro", 8, min(count, 2048))
    left, right = np.nonzero((subjects[:, 1, None] == objects[:, 1]) & (subjects[:, 0, None] != objects[:, 2]))
    facts = np.column_stack([subjects[left, :2], objects[right, 2]])
    return _best_new(past, facts, np.sqrt(acting[left]) * receiving[right], count)


def propose(past: Past, wanted: Wanted, count: int) -> Ints:
    """Up to `count` from each of a few sources."""
    new = [_other_relations(past, wanted, 2, count, swap) for swap in (False, True)]
    new += [_other_objects(past, wanted, count)]
    new += [_best_new(past, *_busiest(past, wanted, "sro", 4, count, swap=True), count)]
    old = [] if wanted.new_only else [_busiest(past, wanted, "sro", life, count)[0] for life in (1 / 2, 16)]
    facts = np.concatenate(new + old)
    return facts[np.sort(np.unique(key_of(facts), return_index=True)[1])]


def counted(past: Past, wanted: Wanted, half_life: float, count: int) -> Ints:
    """A baseline's list."""
    if wanted.new_only:
        return _other_relations(past, wanted, half_life, count)
    return _busiest(past, wanted, "sro", half_life, count)[0]
