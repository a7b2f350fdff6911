"""The features of whole facts at a cut, from which their chances are worked out.

A *period* is as many steps as the forecast looks ahead. Ages and half-lives count in periods, so that one model serves
any unit of time. Features are only ever added: the built-in weights name those that they read.
"""

import math
from functools import cached_property

import numpy as np

from stoke_common.arrays import Bools, Doubles, Floats, changes
from stoke_common.facts import Triples
from stoke_train.counting.history import NEVER, ROLES, Groups, History, Role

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

    def __init__(self, history: History, cut: int, period: int) -> None:
        self._history, self._cut, self._period, self._facts = history, cut, period, history.as_of(cut)
        self._weights: dict[float, Doubles] = {}

    @cached_property
    def _age(self) -> Doubles:
        age: Doubles = (self._cut - self._facts.time.astype(np.float64)) / self._period
        return age

    def _decayed(self, half_life: float) -> Doubles:
        """Each fact's weight. The floor keeps it above 0, so that a very old fact is still ahead of none."""
        if half_life not in self._weights:
            self._weights[half_life] = np.exp2(-np.minimum(self._age / half_life, 900))
        return self._weights[half_life]

    def counts(self, by: tuple[Role, ...], half_life: float) -> tuple[Triples, Doubles]:
        """The first fact of each group, and the group's decayed count."""
        groups = self._history.groups(*by)
        size = int(groups.number_as_of(self._cut))
        return self._facts.triples[groups.first_fact[:size]], groups.sums(self._decayed(half_life), size)

    def is_new(self, facts: Triples) -> Bools:
        groups = self._history.groups(*ROLES)
        return groups.find(facts) >= groups.number_as_of(self._cut)

    def features(self, facts: Triples) -> Features:
        """`period`, and each of `_statistics` for each part: such as `pair_count_8`, or `swapped_pair_count_8`."""
        values: dict[str, Doubles] = {"period": np.full(len(facts), self._period, np.float64)}
        weights = self._fact_weights()
        for part, by in PARTS.items():
            groups = self._history.groups(*by)
            size = int(groups.number_as_of(self._cut))
            statistics = self._statistics(groups, size, weights)
            lookups = {part: facts, f"swapped_{part}": facts.swapped()} if part in _ALSO_SWAPPED else {part: facts}
            for prefix, asked in lookups.items():
                group = groups.find(asked).clip(max=size)
                values |= {f"{prefix}_{name}": of_group[group] for name, of_group in statistics.items()}
        return {name: np.log1p(_SCALE * column.astype(np.float32)) for name, column in values.items()}

    def _fact_weights(self) -> dict[str, Doubles]:
        """What each fact adds to the statistics that are plain sums.

        `count` is of all facts, `bursts` counts a subject's facts with one relation at one step as one, and `repeats`
        is of the facts that had occurred before.
        """
        facts = self._facts
        burst = np.cumsum(changes([facts.subject, facts.relation, facts.time]))
        part_of_burst = 1 / np.bincount(burst)[burst]
        is_repeat = self._history.groups(*ROLES).previous_step[: len(facts)] != NEVER
        weights = {f"count_{'all' if life == math.inf else life}": self._decayed(life) for life in _HALF_LIVES}
        for life in _SLOW_HALF_LIVES:
            weights[f"bursts_{life}"] = self._decayed(life) * part_of_burst
            weights[f"repeats_{life}"] = np.where(is_repeat, self._decayed(life), 0)
        return weights

    def _statistics(self, groups: Groups, size: int, weights: dict[str, Doubles]) -> dict[str, Doubles]:
        """Each has a value for the `size` groups so far, and then a 0 for any other.

        Beside the sums of `weights`, `periods` counts the periods that had a fact, and `latest` and `earliest` say how
        near those facts are.
        """
        seen = len(self._facts)
        period_of_previous = (self._cut - groups.previous_step[:seen].astype(np.int64)) // self._period
        is_first_in_period = period_of_previous > self._age
        weights = weights | {
            f"periods_{life}": np.where(is_first_in_period, self._decayed(life), 0) for life in _SLOW_HALF_LIVES
        }
        statistics = {name: groups.sums(weight, size + 1) for name, weight in weights.items()}
        statistics["latest"] = np.zeros(size + 1)
        np.maximum.at(statistics["latest"], groups.of_fact[:seen], self._nearness)
        statistics["earliest"] = np.append(self._nearness[groups.first_fact[:size]], 0)
        return statistics

    @cached_property
    def _nearness(self) -> Doubles:
        return 1 / (0.1 + self._age)

    def steadiness(self, features: Features) -> Features:
        """How steadily each fact has come back: its slow counts, and the log-odds that a period had it.

        Where facts come back in most periods, the logarithms in `features` press those odds close together. The
        constants that are added put each near 0.
        """
        steadiness = {name: features[name] - 4 for name in ("fact_count_8", "fact_count_32")}
        periods_so_far = (self._cut - self._history.first + 1) / self._period
        for life in _SLOW_HALF_LIVES:
            periods_with_it = np.expm1(features[f"fact_periods_{life}"]) / _SCALE
            all_periods = np.float64(life / math.log(2) * (1 - 0.5 ** (periods_so_far / life)))
            fraction = ((periods_with_it + 0.3) / (all_periods + 1)).clip(1e-3, 1 - 1e-3)
            steadiness[f"fact_log_odds_{life}"] = (np.log(fraction / (1 - fraction)) + 1).astype(np.float32)
        return steadiness
