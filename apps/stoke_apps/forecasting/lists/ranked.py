"""What a run's forecaster says of whole facts, as further inputs to their chances."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from stoke_common.arrays import Floats, Ints, find_sorted, slices
from stoke_common.facts import Queries, Triples
from stoke_train.counting.history import key_of

if TYPE_CHECKING:
    from stoke_apps.prediction.context import Context

_QUERIES_AT_ONCE = 256
_UNLIKELY = -9.0  # the least log-probability that is read
_TYPICAL = -2.0  # about the mean of the log-probabilities


class RankedFacts(NamedTuple):
    keys: Ints  # ascending
    log_probability: Floats  # of each fact's object, if its subject acts with its relation

    @classmethod
    def by(cls, run: "Context", facts: Triples, cut: int) -> Self:
        facts, found = facts[np.argsort(key_of(facts))], np.empty(len(facts), np.float32)
        _, first, query_of_fact = np.unique(
            key_of(facts, ("subject", "relation")), return_index=True, return_inverse=True
        )
        time = np.full(len(first), cut + run.model.manifest.visibility.horizon)
        queries = Queries.unanswered(facts.subject[first], facts.relation[first], time)
        for part in slices(len(queries), min(_QUERIES_AT_ONCE, run.model.most_queries)):
            scores = run.scores(queries[part])
            own = np.flatnonzero((query_of_fact >= part.start) & (query_of_fact < part.stop))
            row = query_of_fact[own] - part.start
            logits = scores.logits[row, facts.object[own]]
            # What an entity outside the candidates gets depends on how many there are, those yet to come included.
            is_outside = logits < scores.choices.nan_to_num(neginf=0).amin(1)[row]
            found[own] = (logits - scores.choices.logsumexp(1)[row]).masked_fill(is_outside, _UNLIKELY).numpy()
        return cls(key_of(facts), found.clip(min=_UNLIKELY))

    def inputs(self, facts: Triples) -> list[Floats]:
        place, is_ranked = find_sorted(self.keys, key_of(facts))
        return [np.where(is_ranked, self.log_probability[place] - _TYPICAL, 0), is_ranked.astype(np.float32)]
