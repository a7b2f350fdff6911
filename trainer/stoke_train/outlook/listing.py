"""The list of likely facts at any cut of a history."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoke_common.arrays import Floats, Ints
from stoke_train.outlook.chances import PERIODS, Chances, Examples
from stoke_train.outlook.history import History, Past, key_of
from stoke_train.outlook.proposals import HALF_LIVES, Wanted, counted, propose
from stoke_train.prediction.context import Context

_PROPOSED, _SHORTLIST = 1500, 800  # or more, for a long list
_UNLIKELY = -9.0  # the least log-probability that is read from the ranker
_SHARED_FATE = 0.1  # one subject's facts come true together, so n of them count as n / (1 + 0.1 (n - 1))


class Listed(NamedTuple):
    facts: Ints  # [K, 3], likeliest first
    chance: Floats
    new: NDArray[np.bool_]


class Lister:
    """Nothing that it lists for a cut depends on a fact after that cut."""

    def __init__(self, history: History, context: Context, ahead: int, wanted: Wanted, top: int) -> None:
        self.history, self.ahead, self._context, self._wanted, self._top = history, ahead, context, wanted, top
        self._network = Chances.built_in().requires_grad_(False)
        self._shortlists: dict[int, tuple[Ints, NDArray[np.bool_], Examples]] = {}

    def before(self, cut: int, count: int) -> list[int]:
        """Up to `count` earlier cuts, a period apart, latest first. Each has a whole period behind it."""
        return list(range(cut - self.ahead, self.history.first + self.ahead - 2, -self.ahead)[:count])

    def needs(self, cuts: list[int]) -> list[int]:
        """The cuts to `prepare` for lists at these."""
        return sorted({needed for cut in cuts for needed in (cut, *self.before(cut, PERIODS))})

    def prepare(self, cut: int) -> None:
        past = Past(self.history, cut, self.ahead)
        facts = propose(past, self._wanted, max(_PROPOSED, 4 * self._top))
        counts = past.features(facts)
        features = self._network.whitening(torch.from_numpy(counts))
        best = np.argsort(-self._network(features).numpy(), kind="stable")[: max(_SHORTLIST, 2 * self._top)]
        facts = facts[best]
        steadiness = torch.from_numpy(past.steadiness(counts[best]))
        direct = torch.column_stack([self._ranked(facts, cut) + 2, torch.ones(len(facts)), steadiness])
        _, subject, sharing = np.unique(facts[:, 0], return_inverse=True, return_counts=True)
        weight = 1 / (1 + _SHARED_FATE * (sharing[subject] - 1))
        outcome = self.history.came_true(facts, cut, self.ahead)  # only later cuts read it
        examples = Examples(features[best], direct, *torch.tensor(np.stack([weight, outcome])).float())
        self._shortlists[cut] = facts, past.is_new(facts), examples

    def _ranked(self, facts: Ints, cut: int) -> Tensor:
        """The log-probability of each object, if its subject acts with its relation."""
        model, ranked = self._context.model, torch.empty(len(facts))
        _, first, row = np.unique(key_of(facts, "sr"), return_index=True, return_inverse=True)
        queries = np.column_stack([facts[first], np.full(len(first), cut + (model.manifest.horizon or 0))])
        size = min(256, model.most_queries)
        for start in range(0, len(queries), size):
            scores = self._context.scores(queries[start : start + size].astype(np.int32))
            own = np.flatnonzero((row >= start) & (row < start + size))
            logits = scores.logits[row[own] - start, facts[own, 2]]
            # What an entity outside the candidates gets depends on how many there are, those yet to come included.
            outside = logits < scores.choices.nan_to_num(neginf=0).amin(1)[row[own] - start]
            ranked[own] = (logits - scores.choices.logsumexp(1)[row[own] - start]).masked_fill(outside, _UNLIKELY)
        return ranked.clamp(min=_UNLIKELY)

    def likeliest(self, cut: int) -> Listed:
        facts, new, examples = self._shortlists[cut]
        earlier = [self._shortlists[before][2] for before in self.before(cut, PERIODS)]
        logits = self._network.tuned_logits(examples, earlier)
        best = np.argsort(-logits.numpy(), kind="stable")[: self._top]
        return Listed(facts[best], logits[best].sigmoid().numpy(), new[best])

    def by_counting(self, cut: int, count: int) -> list[Ints]:
        """A list for each of the baselines' half-lives."""
        past = Past(self.history, cut, self.ahead)
        return [counted(past, self._wanted, half_life, count) for half_life in HALF_LIVES]
