"""The chance that a whole fact occurs in the coming period. P proposed facts."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_train import built_in
from stoke_train.forecasting.event_features import Features
from stoke_train.models.whitening import Whitening

PERIODS = 40  # how many of the periods before a cut its network is tuned on
_STEPS, _BATCH, _RATE, _DIRECT_RATE = 200, 512, 4e-3, 0.02
_PULL = 10.0  # towards the built-in weights: it decides where the past is short
_NOISE = 0.2  # on the features, against learning a few periods by heart
_UNTUNED = 0.15  # of the final logit. Tuning overfits, and its worst errors rise to the top of the list.


class Examples(NamedTuple):
    """One period's shortlist."""

    features: Tensor  # [P, features], whitened
    direct: Tensor  # [P, D]: inputs that pass the network by. Only tuning gives them a weight.
    weight: Tensor  # [P]
    came_true: Tensor  # [P]


class ChanceNetwork(nn.Module):
    def __init__(self, feature_names: Sequence[str]) -> None:
        super().__init__()
        self.feature_names, width = feature_names, len(feature_names)
        self.whitening = Whitening(width)
        self.layers = nn.Sequential(nn.Linear(width, 96), nn.SiLU(), nn.Linear(96, 32), nn.SiLU(), nn.Linear(32, 1))

    @classmethod
    def built_in(cls) -> Self:
        edition = built_in.newest()
        network = cls(edition.chance_features)
        network.load_state_dict(edition.weights("chances"))
        return network

    def inputs(self, features: Features) -> Tensor:
        """[P, features]: those that it reads, whitened."""
        chosen = np.stack([features[name] for name in self.feature_names], axis=1)
        whitened: Tensor = self.whitening(torch.from_numpy(chosen))
        return whitened

    def forward(self, features: Tensor) -> Tensor:
        """[P]: logits."""
        logits: Tensor = self.layers(features)[:, 0]
        return logits

    def tuned_logits(self, coming: Examples, periods: Sequence[Examples]) -> Tensor:
        """By a copy that is fitted to `periods`, latest first. This is what calibrates them."""
        network, direct_weights = (
            deepcopy(self).requires_grad_(),
            torch.zeros(coming.direct.shape[1], requires_grad=True),
        )
        if sum(len(period.weight) for period in periods):
            aged = (own._replace(weight=own.weight * 0.5 ** (age / PERIODS)) for age, own in enumerate(periods))
            with torch.enable_grad():
                _fit(network, direct_weights, Examples(*map(torch.cat, zip(*aged, strict=True))))
        tuned = network(coming.features) + coming.direct @ direct_weights
        return torch.lerp(tuned, self(coming.features), _UNTUNED).detach()


def _fit(network: ChanceNetwork, direct_weights: Tensor, past: Examples) -> None:
    generator, pull = torch.Generator().manual_seed(0), 2 * _PULL / float(past.weight.sum())
    starts = {weights: weights.detach().clone() for weights in (*network.parameters(), direct_weights)}
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    optimizer.add_param_group({"params": [direct_weights]})
    draws = torch.multinomial(past.weight, _STEPS * _BATCH, True, generator=generator)
    for step, rows in enumerate(draws.view(_STEPS, _BATCH)):
        for group, rate in zip(optimizer.param_groups, (_RATE, _DIRECT_RATE), strict=True):
            group["lr"] = rate * (1 - step / _STEPS)
        features = past.features.index_select(0, rows)
        features += _NOISE * torch.randn(features.shape, generator=generator)
        logits = network(features) + past.direct[rows] @ direct_weights
        F.binary_cross_entropy_with_logits(logits, past.came_true[rows]).backward()
        for weights, start in starts.items():
            assert weights.grad is not None
            weights.grad.add_(weights.data - start, alpha=pull)
        optimizer.step()
        optimizer.zero_grad()
