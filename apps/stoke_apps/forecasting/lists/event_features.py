"""The features of whole facts at a cut, from which their chances are worked out.

A *period* is as many steps as the forecast looks ahead. Ages and half-lives count in periods, so that one model serves
any unit of time. Features are only ever added: the built-in weights name those that they read.
"""

import math
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array

from stoke_common.arrays import Bools, Doubles, Floats, Ints, changes
from stoke_common.facts import Triples
from stoke_train.counting.decayed import DecayedCounts
from stoke_train.counting.history import NEVER, ROLES, Groups, Role

Features = dict[str, Floats]  # by name, each with a value for each fact

# A fact is described by the groups of facts that share these parts of it.
PARTS: dict[str, tuple[Role, ...]] = {
    "fact": ROLES,
    "pair": ("subject", "object"),
    "subject_relation": ("subject", "relation"),
    "relation_object": ("relation", "object"),
    "subject": ("subject",),
    "object": ("object",),
    "relation": ("relation",),
    "graph": (),
}
_ALSO_SWAPPED = ("fact", "pair", "subject", "object")  # these are looked up again with subject and object swapped
_HALF_LIVES = (0.125, 0.5, 2, 8, 32, math.inf)
_SLOW_HALF_LIVES = (2, 16)
# Of a group. `count` is of all its facts, `bursts` counts a subject's facts with one relation at one step as one, and
# `repeats` is of the facts that had occurred before. `periods` counts the periods that had a fact, and `latest` and
# `earliest` say how near those facts are.
_STATISTICS = (
    *(f"count_{'all' if life == math.inf else life}" for life in _HALF_LIVES),
    *(f"{name}_{life}" for life in _SLOW_HALF_LIVES for name in ("bursts", "repeats")),
    *(f"periods_{life}" for life in _SLOW_HALF_LIVES),
    "latest",
    "earliest",
)
_SCALE = 32  # a feature is log(1 + _SCALE x)


class Snapshot:
    """All that a forecast reads of a history. It holds no fact after the cut."""

    def __init__(self, decayed: DecayedCounts) -> None:
        self._decayed = decayed
        self._history = decayed.history
        self._facts = decayed.facts
        self._of_groups: dict[str, Floats] = {}

    def _size(self, groups: Groups) -> int:
        return int(groups.number_as_of(self._decayed.cut))

    def counts(self, by: tuple[Role, ...], half_life: float) -> tuple[Triples, Doubles]:
        """Return the first fact of each group, and the group's decayed count."""
        counts = self._decayed.sums(self._history.groups(*by), half_life)[:-1]
        return self._facts.triples[self._history.groups(*by).first_fact[: len(counts)]], counts

    def count_of(self, facts: Triples, by: tuple[Role, ...], half_life: float) -> Doubles:
        """Return the decayed count of each fact's group."""
        groups = self._history.groups(*by)
        return self._decayed.sums(groups, half_life).take(groups.find(facts), mode="clip")

    def is_new(self, facts: Triples, by: tuple[Role, ...] = ROLES) -> Bools:
        groups = self._history.groups(*by)
        return groups.find(facts) >= self._size(groups)

    def features(self, facts: Triples) -> Features:
        """Return `period`, and each of `_STATISTICS` for each part, such as `swapped_pair_count_8`."""
        features = {"period": _as_feature(np.full(len(facts), self._decayed.period, np.float32))}
        for part, by in PARTS.items():
            lookups = {part: facts}
            if part in _ALSO_SWAPPED:
                lookups[f"swapped_{part}"] = facts.swapped()
            if part not in self._of_groups:
                self._of_groups[part] = self._statistics(self._history.groups(*by))
            for prefix, asked in lookups.items():
                statistics = self._of_groups[part].take(self._history.groups(*by).find(asked), axis=0, mode="clip")
                features |= zip((f"{prefix}_{name}" for name in _STATISTICS), _as_feature(statistics).T, strict=True)
        return features

    @cached_property
    def _fact_weights(self) -> Doubles:
        """Return [facts, sums]: what each fact adds to the statistics that are plain sums, in their order."""
        facts = self._facts
        burst = np.cumsum(changes([facts.subject, facts.relation, facts.time]))
        part_of_burst = 1 / np.bincount(burst)[burst]
        is_repeat = self._history.groups(*ROLES).previous_step[: len(facts)] != NEVER
        columns = [self._decayed.weights(life) for life in _HALF_LIVES]
        for life in _SLOW_HALF_LIVES:
            columns += [self._decayed.weights(life) * part_of_burst, self._decayed.weights(life) * is_repeat]
        return np.stack(columns, axis=1)

    def _statistics(self, groups: Groups) -> Floats:
        """Return [groups so far + 1, _STATISTICS]. The last row is for any other group, and is 0."""
        seen = len(self._facts)
        size = self._size(groups)
        group = groups.of_fact[:seen]
        plain_sums = self._fact_weights.shape[1]
        statistics = np.zeros((size + 1, len(_STATISTICS)), np.float32)
        is_in_group = csc_array((np.ones(seen), group, np.arange(seen + 1, dtype=np.int32)), (size + 1, seen))
        statistics[:, :plain_sums] = is_in_group @ self._fact_weights
        column = dict(zip(_STATISTICS, statistics.T, strict=True))
        firsts = np.flatnonzero(self._decayed.is_first_in_period(groups))
        for life in _SLOW_HALF_LIVES:
            column[f"periods_{life}"][:] = np.bincount(group[firsts], self._decayed.weights(life)[firsts], size + 1)
        column["latest"][:size] = self._nearness(groups.last_facts(seen, size))
        column["earliest"][:size] = self._nearness(groups.first_fact[:size])
        return statistics

    def _nearness(self, places: Ints) -> Doubles:
        return 1 / (0.1 + self._decayed.age[places])


def _as_feature(values: Floats) -> Floats:
    return np.log(1 + _SCALE * values)  # several times as quick as log1p
