"""The lists that plain counting would give. Each is exactly as long as the model's, so that their shares compare."""

import math
from collections.abc import Iterator

import numpy as np

from stoke_apps.forecasting.counts.smoothing import HALF_LIVES, Smoothing, half_life_in_words
from stoke_apps.forecasting.lists.event_features import PARTS, Snapshot
from stoke_apps.forecasting.lists.proposals import ListFilter, best_rows, distinct
from stoke_common.arrays import Bools, Doubles
from stoke_common.facts import Triples
from stoke_train.counting.decayed import Unit
from stoke_train.counting.history import ROLES

_COUNTED: dict[str, Unit] = {"count": "steps", "rows": "rows", "periods": "periods"}
_REPLY_HALF_LIFE = 1


class CountingLists:
    """The lists of the simple rules.

    They choose among the model's `proposed` facts and all that have occurred.

    Ties, and the places that a rule cannot fill, go to the facts whose subject and whose object are busiest.
    """

    def __init__(self, past: Snapshot, counts: Smoothing, wanted: ListFilter, proposed: Triples, top: int) -> None:
        self._past = past
        self._counts = counts
        self._wanted = wanted
        self._top = top
        occurred, _ = past.counts(ROLES, math.inf)
        if wanted.new_only:
            occurred = occurred[:0]
        facts = distinct(occurred[wanted.allows(occurred, ROLES)], proposed)
        popularity = past.count_of(facts, PARTS["subject"], 8) * past.count_of(facts, PARTS["relation_object"], 8)
        facts = facts[np.argsort(-popularity.astype(np.float32), kind="stable")]
        self.facts = facts[np.argsort(getattr(facts, wanted.each), kind="stable")] if wanted.each else facts

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._scores(self.facts[:0])]

    def hits(self, came_true: Bools) -> dict[str, int]:
        """Return how many of each baseline's list came true. `came_true` is of `self.facts`."""
        owner = self._wanted.owners(self.facts)
        rows = np.arange(len(self.facts))
        if owner is not None:  # only the lists that can have a hit need to be made
            rows = np.flatnonzero(np.isin(owner, owner[came_true]))
            owner = owner[rows]
        return {
            name: int(came_true[rows][best_rows(scores, self._top, owner)].sum())
            for name, scores in self._scores(self.facts[rows])
        }

    def _scores(self, facts: Triples) -> Iterator[tuple[str, Doubles]]:
        past = self._past
        period = self._counts.tally.period
        if self._wanted.new_only:
            of_relation = past.count_of(facts, PARTS["relation"], math.inf)
            for life in HALF_LIVES:
                of_pair = past.count_of(facts, PARTS["pair"], life)
                yield f"active pairs, {half_life_in_words(life, period)}", of_pair * of_relation
        else:
            group = self._counts.group_of(facts)
            for name, unit in _COUNTED.items():
                for life in HALF_LIVES:
                    yield f"{name}, {half_life_in_words(life, period)}", self._counts.sums(unit, life)[group]
        yield "reply", np.where(past.is_new(facts), past.count_of(facts.swapped(), ROLES, _REPLY_HALF_LIFE), 0)
