"""The baselines of a forecast. Two of them have a setting, which is chosen on valid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from stoke_common.arrays import Doubles, Ints
from stoke_common.facts import Facts, Queries
from stoke_prep.shards import Catalog
from stoke_train.counting.decayed import running_counts
from stoke_train.counting.history import Groups, History
from stoke_train.evaluation.baselines.by_latest import LatestFactRanker, Rule
from stoke_train.evaluation.protocol import RankingProtocol

_RECENCY = 5  # its half-life, in steps
_HALF_LIVES_IN_PACES = 4.0 ** np.arange(-5, 4)
_TIES_LAST_LONGER = 6  # the tie-breaker's half-life over the score's
_MOST_TUNING_FACTS = 5000


class ForecastBaselines:
    def __init__(self, catalog: Catalog, protocol: RankingProtocol) -> None:
        self._catalog, self._protocol = catalog, protocol
        self._num_relations = catalog.manifest.num_relations

    def ranks(self, queries: Queries) -> dict[str, Doubles]:
        half_lives = [_RECENCY, math.inf, self.settings["tuned_recency"]["half_life"]]
        recency, frequency, tuned = self._recency(half_lives, queries, self._protocol)
        (last_contact,) = self._last_contact(
            [self.settings["last_contact"]["either_direction"]], queries, self._protocol
        )
        return {"recency": recency, "frequency": frequency, "last_contact": last_contact, "tuned_recency": tuned}

    @cached_property
    def settings(self) -> dict[str, dict[str, Any]]:
        """What was chosen, by baseline. A half-life is in steps."""
        queries, protocol = self._tuning_queries(), replace(self._protocol, negatives=None)

        def best(options: list[Any], rank: Callable[[list[Any], Queries, RankingProtocol], Sequence[Doubles]]) -> Any:
            return options[int(np.argmax([np.mean(1 / ranks) for ranks in rank(options, queries, protocol)]))]

        train = Facts.from_array(self._catalog.facts("train"))
        pace = (1 + int(np.ptp(train.time))) * len(np.unique(train.subject)) / len(train)  # between one subject's facts
        return {
            "last_contact": {"either_direction": best([False, True], self._last_contact)},
            "tuned_recency": {"half_life": best((pace * _HALF_LIVES_IN_PACES).tolist(), self._recency)},
        }

    def _tuning_queries(self) -> Queries:
        """Of facts spread evenly over valid or, where there is none, of train's latest."""
        has_valid = self._catalog.manifest.rows("valid") > 0
        facts = Facts.from_array(self._catalog.facts("valid" if has_valid else "train"))
        facts = facts[np.argsort(facts.time, kind="stable")]
        facts = facts[:: 1 + len(facts) // _MOST_TUNING_FACTS] if has_valid else facts[-_MOST_TUNING_FACTS:]
        return self._as_asked(facts).as_queries()

    def _as_asked(self, facts: Facts) -> Facts:
        return facts if self._protocol.objects_only else facts.in_both_directions(self._num_relations)

    @cached_property
    def _history(self) -> History:
        return History(self._as_asked(Facts.from_array(self._catalog.facts())))

    def _recency(self, half_lives: list[float], queries: Queries, protocol: RankingProtocol) -> list[Doubles]:
        rules = [
            Rule(partial(_decayed_count, half_life), partial(_decayed_count, _TIES_LAST_LONGER * half_life))
            for half_life in half_lives
        ]
        ranker = LatestFactRanker(self._history, self._history, self._catalog.manifest, protocol)
        return ranker.ranks(rules, queries, queries.relation)

    def _last_contact(self, either_direction: list[bool], queries: Queries, protocol: RankingProtocol) -> list[Doubles]:
        """It ignores relations: a fact's direction takes the relation's place or, if either will do, nothing does."""
        ranks = []
        for is_either in either_direction:
            if is_either:
                facts = Facts.from_array(self._catalog.facts()).in_both_directions(self._num_relations)
                of_facts, of_queries = np.zeros_like(facts.relation), np.zeros_like(queries.relation)
            else:
                facts = self._history.facts
                of_facts, of_queries = facts.relation // self._num_relations, queries.relation // self._num_relations
            contacts = History(replace(facts, relation=of_facts))
            ranker = LatestFactRanker(contacts, self._history, self._catalog.manifest, protocol)
            ranks += ranker.ranks([Rule(_step, _step)], queries, of_queries)
        return ranks


def _step(time: Ints, groups: Groups) -> Doubles:
    return time.astype(np.float64)


def _decayed_count(half_life: float, time: Ints, groups: Groups) -> Doubles:
    """Its logarithm, as decayed back to step 0. So it orders groups as their counts do at any later cut.

    It is rounded, so that counts which differ only by how they were summed tie.
    """
    logarithms = time / half_life + np.log2(running_counts(groups, time, half_life))
    rounded: Doubles = np.round(logarithms * 2**36)
    return rounded
