"""The chance that a whole fact occurs in the coming period. P proposed facts."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_train.models import built_in
from stoke_train.models.whitening import Whitening
from stoke_train.outlook.history import FEATURES

PERIODS = 24  # how many of the periods before a cut its network is tuned on
_STEPS, _BATCH, _RATE, _RANKER_RATE = 150, 512, 4e-3, 0.02
_PULL = 10.0  # towards the built-in weights: it decides where the past is short


class Examples(NamedTuple):
    """One period's shortlist."""

    features: Tensor  # [P, FEATURES], whitened
    ranked: Tensor  # [P]: the ranker's log-probability of the object, given subject and relation
    weight: Tensor  # [P]
    came_true: Tensor  # [P]


class Chances(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.whitening = Whitening(FEATURES)
        self.layers = nn.Sequential(nn.Linear(FEATURES, 96), nn.SiLU(), nn.Linear(96, 32), nn.SiLU(), nn.Linear(32, 1))
        self.trust = nn.Parameter(torch.zeros(2))  # in the ranker, and an offset. Only tuning sets them.

    @classmethod
    def built_in(cls) -> Self:
        network = cls()
        network.load_state_dict(built_in.weights("chances"))
        return network

    def forward(self, features: Tensor, ranked: Tensor | float = 0.0) -> Tensor:
        """[P]: logits."""
        logits: Tensor = self.layers(features)[:, 0] + self.trust[0] * (ranked + 2) + self.trust[1]
        return logits

    def tuned(self, periods: Sequence[Examples]) -> Self:
        """A copy that is fitted to `periods`, latest first. This is what calibrates it."""
        if not sum(len(period.weight) for period in periods):
            return self
        aged = (period._replace(weight=period.weight * 0.5 ** (age / PERIODS)) for age, period in enumerate(periods))
        features, ranked, weight, came_true = map(torch.cat, zip(*aged, strict=True))
        draws = torch.multinomial(weight, _STEPS * _BATCH, True, generator=torch.Generator().manual_seed(0))
        network, pull = deepcopy(self).requires_grad_(), 2 * _PULL / float(weight.sum())
        groups = [{"params": network.layers.parameters()}, {"params": [network.trust]}]
        optimizer = torch.optim.Adam(groups, fused=True)  # type: ignore[arg-type]
        for step, rows in enumerate(draws.view(_STEPS, _BATCH)):
            for group, rate in zip(optimizer.param_groups, (_RATE, _RANKER_RATE), strict=True):
                group["lr"] = rate * (1 - step / _STEPS)
            with torch.enable_grad():
                logits = network(features.index_select(0, rows), ranked[rows])
                F.binary_cross_entropy_with_logits(logits, came_true[rows]).backward()
            for now, start in zip(network.parameters(), self.parameters(), strict=True):
                assert now.grad is not None
                now.grad.add_(now.data - start.data, alpha=pull)
            optimizer.step()
            optimizer.zero_grad()
        return network
