"""The baselines of a forecast. Two of them have a setting, which is chosen on valid."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from stoke_common.arrays import Doubles, Ints
from stoke_common.facts import Facts, Queries
from stoke_prep.shards import Catalog
from stoke_train.counting.decayed import running_counts
from stoke_train.counting.history import Groups, History
from stoke_train.evaluation.baselines.by_latest import LatestFactScorer, Rule
from stoke_train.evaluation.baselines.rules import RuleRanker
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
        half_life = self.settings["tuned_recency"]["half_life"]
        either_direction = self.settings["last_contact"]["either_direction"]
        ranker = RuleRanker(queries, self._protocol)
        recency, frequency, tuned = self._recency([_RECENCY, math.inf, half_life], ranker)
        last_contact = self._last_contact(either_direction, ranker)
        return {"recency": recency, "frequency": frequency, "last_contact": last_contact, "tuned_recency": tuned}

    @cached_property
    def settings(self) -> dict[str, dict[str, Any]]:
        """What was chosen, by baseline. A half-life is in steps."""
        ranker = RuleRanker(self._tuning_queries(), replace(self._protocol, negatives=None))
        train = Facts.from_array(self._catalog.facts("train"))
        pace = (1 + int(np.ptp(train.time))) * len(np.unique(train.subject)) / len(train)  # between one subject's facts
        half_lives = (pace * _HALF_LIVES_IN_PACES).tolist()
        directions = [False, True]
        of_directions = [self._last_contact(either_direction, ranker) for either_direction in directions]
        return {
            "last_contact": {"either_direction": _best(directions, of_directions)},
            "tuned_recency": {"half_life": _best(half_lives, self._recency(half_lives, ranker))},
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

    def _recency(self, half_lives: list[float], ranker: RuleRanker) -> Doubles:
        rules = [
            Rule(partial(_decayed_count, half_life), partial(_decayed_count, _TIES_LAST_LONGER * half_life))
            for half_life in half_lives
        ]
        return ranker.ranks(self._scorer(self._history, rules).scored(ranker.queries))

    def _last_contact(self, either_direction: bool, ranker: RuleRanker) -> Doubles:
        """It ignores relations: a fact's direction takes the relation's place or, if either will do, nothing does."""

        def direction(relation: Ints) -> Ints:
            return np.zeros_like(relation) if either_direction else relation // self._num_relations

        facts = self._history.facts
        if either_direction:
            facts = Facts.from_array(self._catalog.facts()).in_both_directions(self._num_relations)
        contacts = History(replace(facts, relation=direction(facts.relation)))
        queries = replace(ranker.queries, relation=direction(ranker.queries.relation))
        ranks: Doubles = ranker.ranks(self._scorer(contacts, [Rule(_step, _step)]).scored(queries))[0]
        return ranks

    def _scorer(self, seen: History, rules: list[Rule]) -> LatestFactScorer:
        return LatestFactScorer(seen, rules, self._catalog.manifest, self._protocol.is_candidate)


def _best(options: list[Any], ranks_of_each: Iterable[Doubles]) -> Any:
    """Return the option with the highest MRR."""
    return options[int(np.argmax([np.mean(1 / ranks) for ranks in ranks_of_each]))]


def _step(time: Ints, groups: Groups) -> Doubles:
    return time.astype(np.float64)


def _decayed_count(half_life: float, time: Ints, groups: Groups) -> Doubles:
    """Its logarithm, as decayed back to step 0. So it orders groups as their counts do at any later cut.

    It is rounded, so that counts which differ only by how they were summed tie.
    """
    logarithms = time / half_life + np.log2(running_counts(groups, time, half_life))
    rounded: Doubles = np.round(logarithms * 2**36)
    return rounded
