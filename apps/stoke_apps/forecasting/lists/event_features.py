"""The features of whole facts at a cut, from which their chances are worked out.

A *period* is as many steps as the forecast looks ahead. Ages and half-lives count in periods, so that one model serves
any unit of time. Features are only ever added: the built-in weights name those that they read.
"""

import math
from functools import cached_property

import numpy as np

from stoke_common.arrays import Bools, Doubles, Floats, changes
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
_SCALE = 32  # a feature is log(1 + _SCALE x)


class Snapshot:
    """All that a forecast reads of a history. It holds no fact after the cut."""

    def __init__(self, decayed: DecayedCounts) -> None:
        self._decayed, self._history, self._facts = decayed, decayed.history, decayed.facts

    def _size(self, groups: Groups) -> int:
        return int(groups.number_as_of(self._decayed.cut))

    def counts(self, by: tuple[Role, ...], half_life: float) -> tuple[Triples, Doubles]:
        """The first fact of each group, and the group's decayed count."""
        counts = self._decayed.sums(self._history.groups(*by), half_life)[:-1]
        return self._facts.triples[self._history.groups(*by).first_fact[: len(counts)]], counts

    def count_of(self, facts: Triples, by: tuple[Role, ...], half_life: float) -> Doubles:
        """The decayed count of each fact's group."""
        groups = self._history.groups(*by)
        return self._decayed.sums(groups, half_life).take(groups.find(facts), mode="clip")

    def is_new(self, facts: Triples, by: tuple[Role, ...] = ROLES) -> Bools:
        groups = self._history.groups(*by)
        return groups.find(facts) >= self._size(groups)

    def features(self, facts: Triples) -> Features:
        """`period`, and each of `_statistics` for each part: such as `pair_count_8`, or `swapped_pair_count_8`."""
        features = {"period": _as_feature(np.full(len(facts), self._decayed.period, np.float64))}
        for part, by in PARTS.items():
            lookups = {part: facts, f"swapped_{part}": facts.swapped()} if part in _ALSO_SWAPPED else {part: facts}
            for prefix, asked in lookups.items():
                group = self._history.groups(*by).find(asked)
                for name, of_group in self._features_of_groups[part].items():
                    features[f"{prefix}_{name}"] = of_group.take(group, mode="clip")
        return features

    @cached_property
    def _features_of_groups(self) -> dict[str, Features]:
        weights = self._fact_weights()
        statistics = ((part, self._statistics(self._history.groups(*by), weights)) for part, by in PARTS.items())
        return {part: {name: _as_feature(values) for name, values in own.items()} for part, own in statistics}

    def _fact_weights(self) -> dict[str, Doubles]:
        """What each fact adds to the statistics that are plain sums.

        `count` is of all facts, `bursts` counts a subject's facts with one relation at one step as one, and `repeats`
        is of the facts that had occurred before.
        """
        facts = self._facts
        burst = np.cumsum(changes([facts.subject, facts.relation, facts.time]))
        part_of_burst = 1 / np.bincount(burst)[burst]
        is_repeat = self._history.groups(*ROLES).previous_step[: len(facts)] != NEVER
        weights = {f"count_{'all' if life == math.inf else life}": self._decayed.weights(life) for life in _HALF_LIVES}
        for life in _SLOW_HALF_LIVES:
            weights[f"bursts_{life}"] = self._decayed.weights(life) * part_of_burst
            weights[f"repeats_{life}"] = np.where(is_repeat, self._decayed.weights(life), 0)
        return weights

    def _statistics(self, groups: Groups, weights: dict[str, Doubles]) -> dict[str, Doubles]:
        """Each has a value for the groups so far, and then a 0 for any other.

        Beside the sums of `weights`, `periods` counts the periods that had a fact, and `latest` and `earliest` say how
        near those facts are.
        """
        seen, size, is_first_in_period = len(self._facts), self._size(groups), self._decayed.is_first_in_period(groups)
        weights = weights | {
            f"periods_{life}": np.where(is_first_in_period, self._decayed.weights(life), 0) for life in _SLOW_HALF_LIVES
        }
        statistics = {name: groups.sums(weight, size + 1) for name, weight in weights.items()}
        statistics["latest"] = np.zeros(size + 1)
        np.maximum.at(statistics["latest"], groups.of_fact[:seen], self._nearness)
        statistics["earliest"] = np.append(self._nearness[groups.first_fact[:size]], 0)
        return statistics

    @cached_property
    def _nearness(self) -> Doubles:
        return 1 / (0.1 + self._decayed.age)


def _as_feature(values: Doubles) -> Floats:
    return np.log1p(_SCALE * values.astype(np.float32))
