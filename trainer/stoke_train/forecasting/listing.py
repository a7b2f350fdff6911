"""The list of likely facts at any cut of a history."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Bools, Floats, slices
from stoke_common.facts import Queries, Triples
from stoke_train.counting.history import History, key_of
from stoke_train.forecasting.chances import PERIODS, ChanceNetwork, Examples
from stoke_train.forecasting.event_features import Snapshot
from stoke_train.forecasting.proposals import HALF_LIVES, ListFilter, Proposer
from stoke_train.prediction.context import Context

_PROPOSED, _SHORTLIST = 1500, 800  # or more, for a long list
_QUERIES_AT_ONCE = 256
_UNLIKELY = -9.0  # the least log-probability that is read from the ranker
_TYPICAL = -2.0  # about the mean of those log-probabilities
_CORRELATION = 0.1  # one subject's facts come true together, so n of them count as n / (1 + 0.1 (n - 1))


class EventList(NamedTuple):
    facts: Triples  # likeliest first
    chance: Floats
    is_new: Bools


class _Shortlist(NamedTuple):
    facts: Triples
    is_new: Bools
    examples: Examples


def came_true(history: History, facts: Triples, cut: int, ahead: int) -> Bools:
    return np.isin(key_of(facts), key_of(history.after(cut, ahead)))


class EventLister:
    """Nothing that it lists for a cut depends on a fact after that cut."""

    def __init__(self, history: History, context: Context, ahead: int, wanted: ListFilter, top: int) -> None:
        self.history, self.ahead, self._context, self._wanted, self._top = history, ahead, context, wanted, top
        self._network = ChanceNetwork.built_in().requires_grad_(False)
        self._shortlists: dict[int, _Shortlist] = {}

    def cuts_before(self, cut: int, count: int) -> list[int]:
        """Up to `count` earlier cuts, a period apart, latest first. Each has a whole period behind it."""
        earliest = self.history.first + self.ahead - 1
        return list(range(cut - self.ahead, earliest - 1, -self.ahead)[:count])

    def cuts_to_prepare(self, cuts: list[int]) -> list[int]:
        """For lists at these `cuts`: they themselves, and those that they are tuned on."""
        return sorted({needed for cut in cuts for needed in (cut, *self.cuts_before(cut, PERIODS))})

    def prepare(self, cut: int) -> None:
        """Make the shortlist of a cut, by the untuned network."""
        past = Snapshot(self.history, cut, self.ahead)
        proposed = Proposer(past, self._wanted).propose(max(_PROPOSED, 4 * self._top))
        features = past.features(proposed)
        inputs = self._network.inputs(features)
        best = np.argsort(-self._network(inputs).numpy(), kind="stable")[: max(_SHORTLIST, 2 * self._top)]
        facts = proposed[best]
        steadiness = [torch.from_numpy(column[best]) for column in past.steadiness(features).values()]
        ranked, bias = self._object_log_probabilities(facts, cut) - _TYPICAL, torch.ones(len(facts))
        _, subject, facts_of_subject = np.unique(facts.subject, return_inverse=True, return_counts=True)
        examples = Examples(
            features=inputs[best],
            direct=torch.column_stack([ranked, bias, *steadiness]),
            weight=torch.from_numpy(1 / (1 + _CORRELATION * (facts_of_subject[subject] - 1))).float(),
            came_true=torch.from_numpy(came_true(self.history, facts, cut, self.ahead)).float(),  # for later cuts alone
        )
        self._shortlists[cut] = _Shortlist(facts, past.is_new(facts), examples)

    def _object_log_probabilities(self, facts: Triples, cut: int) -> Tensor:
        """By the ranker: of each fact's object, if its subject acts with its relation."""
        model, found = self._context.model, torch.empty(len(facts))
        _, first, query_of_fact = np.unique(
            key_of(facts, ("subject", "relation")), return_index=True, return_inverse=True
        )
        time = np.full(len(first), cut + model.manifest.visibility.horizon)
        queries = Queries.unanswered(facts.subject[first], facts.relation[first], time)
        for part in slices(len(queries), min(_QUERIES_AT_ONCE, model.most_queries)):
            scores = self._context.scores(queries[part])
            own = np.flatnonzero((query_of_fact >= part.start) & (query_of_fact < part.stop))
            row = query_of_fact[own] - part.start
            logits = scores.logits[row, facts.object[own]]
            # What an entity outside the candidates gets depends on how many there are, those yet to come included.
            is_outside = logits < scores.choices.nan_to_num(neginf=0).amin(1)[row]
            found[own] = (logits - scores.choices.logsumexp(1)[row]).masked_fill(is_outside, _UNLIKELY)
        return found.clamp(min=_UNLIKELY)

    def likeliest(self, cut: int) -> EventList:
        shortlist = self._shortlists[cut]
        earlier = [self._shortlists[before].examples for before in self.cuts_before(cut, PERIODS)]
        logits = self._network.tuned_logits(shortlist.examples, earlier)
        best = np.argsort(-logits.numpy(), kind="stable")[: self._top]
        return EventList(shortlist.facts[best], logits[best].sigmoid().numpy(), shortlist.is_new[best])

    def by_counting(self, cut: int, count: int) -> list[Triples]:
        """A list for each of the baselines' half-lives."""
        proposer = Proposer(Snapshot(self.history, cut, self.ahead), self._wanted)
        return [proposer.by_counting(half_life, count) for half_life in HALF_LIVES]
