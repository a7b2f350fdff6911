"""The baselines of a forecast. Two of them have a setting, which is chosen on valid."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from stoke_common.arrays import Bools, Doubles, Ints
from stoke_common.facts import Facts, Queries
from stoke_common.resources import available_cores
from stoke_prep.shards import Catalog
from stoke_train.counting.decayed import running_counts
from stoke_train.evaluation.baselines.by_latest import LatestFactScorer, Rules
from stoke_train.evaluation.baselines.rules import RuleRanker, RuleScores
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.runtime.prefetch import in_threads

_RECENCY = 5  # its half-life, in steps
_HALF_LIVES_IN_PACES = 4.0 ** np.arange(-5, 4)
_TIES_LAST_LONGER = 6  # the tie-breaker's half-life over the score's
_MOST_TUNING_FACTS = 5000
_FACTS_AT_ONCE = 1 << 18  # unless one relation has more


class ForecastBaselines:
    def __init__(self, catalog: Catalog, protocol: RankingProtocol) -> None:
        self._catalog = catalog
        self._protocol = protocol
        self._num_relations = catalog.manifest.num_relations
        self._facts = Facts.from_array(catalog.facts())

    def ranks(self, queries: Queries) -> dict[str, Doubles]:
        half_life = self.settings["tuned_recency"]["half_life"]
        either_direction = self.settings["last_contact"]["either_direction"]
        ranker = RuleRanker(queries, self._protocol)
        recency, frequency, tuned = self._recency(np.array([_RECENCY, math.inf, half_life]), ranker)
        last_contact = self._last_contact(either_direction, ranker)
        return {"recency": recency, "frequency": frequency, "last_contact": last_contact, "tuned_recency": tuned}

    @cached_property
    def settings(self) -> dict[str, dict[str, Any]]:
        """Return what was chosen, by baseline. A half-life is in steps."""
        ranker = RuleRanker(self._tuning_queries(), replace(self._protocol, negatives=None))
        half_lives = self._pace() * _HALF_LIVES_IN_PACES
        directions = [False, True]
        of_directions = [self._last_contact(either_direction, ranker) for either_direction in directions]
        return {
            "last_contact": {"either_direction": _best(directions, of_directions)},
            "tuned_recency": {"half_life": _best(half_lives.tolist(), self._recency(half_lives, ranker))},
        }

    def _pace(self) -> float:
        """Return the mean number of steps between one subject's train facts."""
        train = Facts.from_array(self._catalog.facts("train"))
        subjects = np.count_nonzero(np.bincount(train.subject))
        return (1 + int(np.ptp(train.time))) * int(subjects) / len(train)

    def _tuning_queries(self) -> Queries:
        """Return the queries of facts spread evenly over valid or, where there is none, of train's latest."""
        has_valid = self._catalog.manifest.rows("valid") > 0
        facts = Facts.from_array(self._catalog.facts("valid" if has_valid else "train"))
        facts = facts[np.argsort(facts.time, kind="stable")]
        facts = facts[:: 1 + len(facts) // _MOST_TUNING_FACTS] if has_valid else facts[-_MOST_TUNING_FACTS:]
        return self._as_asked(facts).as_queries()

    def _as_asked(self, facts: Facts) -> Facts:
        return facts if self._protocol.objects_only else facts.in_both_directions(self._num_relations)

    def _recency(self, half_lives: Doubles, ranker: RuleRanker) -> Doubles:
        """Return [half-lives, queries]. No relation bears on another, so a few are ranked at a time, in threads."""
        rules = Rules(partial(_decayed_counts, half_lives), partial(_decayed_counts, _TIES_LAST_LONGER * half_lives))
        facts = self._as_asked(self._facts)
        facts_of_relation = np.bincount(facts.relation, minlength=2 * self._num_relations)
        part_of_relation = (np.cumsum(facts_of_relation) // _FACTS_AT_ONCE).astype(np.int16)
        part_of_fact = part_of_relation[facts.relation]
        part_of_query = part_of_relation[ranker.queries.relation]
        fact_rows = facts.to_array()  # one read of memory then fetches a whole fact
        ranks = np.empty((len(half_lives), len(ranker.queries)))

        def rank(part: int) -> None:
            rows = np.flatnonzero(part_of_query == part)
            of_part = Facts.from_array(fact_rows.take(np.flatnonzero(part_of_fact == part), axis=0))
            scored = self._scored(of_part, rules, ranker.queries[rows])
            ranks[:, rows] = ranker.ranks((rows[some], scores) for some, scores in scored)

        list(in_threads(rank, np.unique(part_of_query).tolist(), available_cores()))
        return ranks

    def _last_contact(self, either_direction: bool, ranker: RuleRanker) -> Doubles:
        """Rank by the subject's last contact with each entity.

        It ignores relations: a fact's direction takes the relation's place or, if either will do, nothing does.
        """

        def direction(relation: Ints) -> Ints:
            return np.zeros_like(relation) if either_direction else relation // self._num_relations

        if either_direction:
            facts = self._facts.in_both_directions(self._num_relations)
        else:
            facts = self._as_asked(self._facts)
        facts = replace(facts, relation=direction(facts.relation))
        queries = replace(ranker.queries, relation=direction(ranker.queries.relation))
        ranks: Doubles = ranker.ranks(self._scored(facts, Rules(_steps, _steps), queries), available_cores())[0]
        return ranks

    def _scored(self, facts: Facts, rules: Rules, queries: Queries) -> Iterable[tuple[Ints, RuleScores]]:
        manifest = self._catalog.manifest
        is_candidate = self._protocol.is_candidate
        if is_candidate is None:
            is_candidate = np.ones(manifest.num_entities, bool)
        cut = np.asarray(manifest.visibility.cut(queries.time), np.int64)
        return LatestFactScorer(facts, rules, queries, cut, is_candidate).scored()


def _best(options: list[Any], ranks_of_each: Iterable[Doubles]) -> Any:
    """Return the option with the highest MRR."""
    return options[int(np.argmax([np.mean(1 / ranks) for ranks in ranks_of_each]))]


def _steps(time: Ints, is_first: Bools, wanted: Ints) -> Doubles:
    return time[wanted].astype(np.float64)[None]


def _decayed_counts(half_lives: Doubles, time: Ints, is_first: Bools, wanted: Ints) -> Doubles:
    """Return the logarithm of each count, as decayed back to step 0. It orders groups as they stand at any later cut.

    It is rounded, so that counts which differ only by how they were summed tie.
    """
    logarithms = time[wanted, None] / half_lives + np.log2(running_counts(time, is_first, half_lives)[wanted])
    rounded: Doubles = np.round(logarithms * 2**36).T
    return rounded
