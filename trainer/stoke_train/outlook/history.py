"""Counts of whole facts and their parts, as they stood at a cut. F facts, P proposed facts, which are [P, 3].

A *cut* is the last step that a forecast sees, and a *period* is as many steps as it looks ahead. Ages count in periods,
so that one model serves any unit of time.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Floats, Ints
from stoke_prep.trees.index import changes

Doubles = NDArray[np.float64]

_SHIFTS = {"s": 38, "r": 24, "o": 0}  # within `limits`, a whole fact fits 62 bits
_PARTS = ("sro", "so", "sr", "ro", "s", "o", "r", "")
_ALSO_REVERSED = ("sro", "so", "s", "o")
_HALF_LIVES = (1 / 8, 1 / 2, 2, 8, 32, math.inf)
_SLOW_LIVES = (2, 16)
FEATURES = (len(_PARTS) + len(_ALSO_REVERSED)) * (len(_HALF_LIVES) + 3 * len(_SLOW_LIVES) + 2) + 1


def key_of(facts: Ints, part: str = "sro") -> Ints:
    columns = (facts[:, "sro".index(role)].astype(np.int64) << _SHIFTS[role] for role in part)
    return sum(columns, np.zeros(len(facts), np.int64))


class _Groups:
    """The facts that share a part, such as subject and relation. Groups are numbered as they first appear."""

    def __init__(self, facts: Ints, part: str) -> None:
        self._part = part
        self._keys, first, group = np.unique(key_of(facts, part), return_index=True, return_inverse=True)
        self._number, self.first = np.argsort(np.argsort(first)), np.sort(first)
        self.of_fact = self._number[group].astype(np.int32)
        order = np.argsort(self.of_fact, kind="stable")
        self.before = np.empty(len(facts), np.int32)  # the step of the group's fact before each, or far in the past
        self.before[order[1:]], self.before[self.first] = facts[order[:-1], 3], np.iinfo(np.int32).min

    def find(self, facts: Ints) -> Ints:
        """Each one's group, or a number past all groups."""
        keys = key_of(facts, self._part)
        at = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[at] == keys, self._number[at], len(self._keys))


class History:
    def __init__(self, facts: Ints, entity_rank: Ints | None = None, relation_rank: Ints | None = None) -> None:
        """`facts` is [F, 4]. Repeats count once. Ties go by the names' ranks, as an id can tell what happens later."""
        ranked = facts
        if entity_rank is not None and relation_rank is not None:
            ranked = np.stack([entity_rank[facts[:, 0]], relation_rank[facts[:, 1]], entity_rank[facts[:, 2]]], axis=1)
        facts = facts[np.lexsort((key_of(ranked), facts[:, 3]))]
        self.facts = facts[changes(list(facts.T))]
        self.first, self.last = int(self.facts[0, 3]), int(self.facts[-1, 3])
        self.groups = {part: _Groups(self.facts, part) for part in _PARTS}
        bursts = np.cumsum(changes([self.facts[:, column] for column in (0, 1, 3)]))
        self.share_of_burst = 1 / np.bincount(bursts)[bursts]

    def end(self, cut: int) -> int:
        return int(np.searchsorted(self.facts[:, 3], cut, side="right"))

    def came_true(self, proposed: Ints, cut: int, ahead: int) -> NDArray[np.bool_]:
        return np.isin(key_of(proposed), key_of(self.facts[self.end(cut) : self.end(cut + ahead)]))


class Past:
    """All that a forecast reads of a history. It holds no fact after the cut."""

    def __init__(self, history: History, cut: int, ahead: int) -> None:
        end, self.cut, self.ahead = history.end(cut), cut, ahead
        self._facts, self._groups, self._share = history.facts[:end], history.groups, history.share_of_burst[:end]
        self._sizes = {part: int(np.searchsorted(groups.first, end)) for part, groups in self._groups.items()}
        self._weights: dict[float, Doubles] = {}

    @cached_property
    def _age(self) -> Doubles:
        age: Doubles = (self.cut - self._facts[:, 3].astype(np.float64)) / self.ahead
        return age

    def _decay(self, half_life: float) -> Doubles:
        if half_life not in self._weights:
            self._weights[half_life] = np.exp2(-np.minimum(self._age / half_life, 900))
        return self._weights[half_life]

    def counts(self, part: str, half_life: float) -> tuple[Ints, Doubles]:
        """The first fact of each group, [G, 3], and the group's decayed count."""
        groups = self._groups[part]
        counts = np.bincount(groups.of_fact[: len(self._facts)], self._decay(half_life))
        return self._facts[groups.first[: self._sizes[part]], :3], counts.astype(np.float64, copy=False)

    def is_new(self, proposed: Ints) -> NDArray[np.bool_]:
        return self._groups["sro"].find(proposed) >= self._sizes["sro"]

    def features(self, proposed: Ints) -> Floats:
        """[P, FEATURES], as logarithms. For each part, and some with subject and object swapped: its facts; the periods
        that had any; its facts with each burst counted once; those that were repeats; and its last and first age."""
        end, nearness = len(self._facts), 1 / (0.1 + self._age)
        repeats = self._groups["sro"].before[:end] > np.iinfo(np.int32).min
        weights = [self._decay(life) for life in _HALF_LIVES]
        weights += [self._decay(life) * factor for life in _SLOW_LIVES for factor in (self._share, repeats)]
        columns = [np.full(len(proposed), self.ahead, np.float64)]
        for part, groups in self._groups.items():
            group, size = groups.of_fact[:end], self._sizes[part]
            opens_period = (self.cut - groups.before[:end].astype(np.int64)) // self.ahead > self._age
            own = weights + [self._decay(life) * opens_period for life in _SLOW_LIVES]
            table = [np.bincount(group, weight, size + 1).astype(np.float64, copy=False) for weight in own]
            table += [np.zeros(size + 1), np.append(nearness[groups.first[:size]], 0)]
            np.maximum.at(table[-2], group, nearness)
            for asked in (proposed, proposed[:, ::-1])[: 1 + (part in _ALSO_REVERSED)]:
                at = groups.find(asked).clip(max=size)
                columns += [column[at] for column in table]
        features: Floats = np.log1p(32 * np.stack(columns, axis=1, dtype=np.float32))
        return features

    def steadiness(self, features: Floats) -> Floats:
        """[P, 4], about centred: each fact's own slow counts, and the log-odds that a period had it.

        Where facts come back in most periods, the logarithms in `features` press those odds close together.
        """
        span, first = (self.cut - int(self._facts[0, 3]) + 1) / self.ahead, 1 + len(_HALF_LIVES) + 2 * len(_SLOW_LIVES)
        lives = np.array(_SLOW_LIVES)
        had, of = (
            np.expm1(features[:, first : first + len(lives)]) / 32,
            lives / math.log(2) * (1 - 0.5 ** (span / lives)),
        )
        share = ((had + 0.3) / (of + 1)).clip(1e-3, 1 - 1e-3)
        counts = features[:, [1 + _HALF_LIVES.index(life) for life in (8, 32)]]
        return np.hstack([counts - 4, np.log(share / (1 - share)) + 1], dtype=np.float32)
