"""The chance that a whole fact occurs in the coming period. P proposed facts."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.adam import adam

from stoke_apps.forecasting.lists.event_features import Features
from stoke_train.variants.forecaster import built_in
from stoke_train.variants.forecaster.whitening import Whitening

PERIODS = 40  # how many of the periods before a cut its network is tuned on
_STEPS, _BATCH, _RATE, _DIRECT_RATE = 300, 512, 4e-3, 0.02
_RIDGE = 10.0  # the L2 penalty on moving from the built-in weights, which decide where the past is short
_NOISE = 0.2  # on the features, against learning a few periods by heart


class Examples(NamedTuple):
    """One period's shortlist."""

    features: Tensor  # [P, features], whitened
    direct: Tensor  # [P, D]: inputs that pass the network by. Only tuning gives them a weight.
    activity: Tensor  # [P]: of the period, as `Smoothing.activity`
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

    def tuned(self, periods: Sequence[Examples], direct_inputs: int) -> "TunedNetwork":
        """A copy that is fitted to `periods`, latest first. This is what calibrates it."""
        network, direct_weights = deepcopy(self).requires_grad_(), torch.zeros(direct_inputs, requires_grad=True)
        if periods:
            aged = (own._replace(weight=own.weight * 0.5 ** (age / PERIODS)) for age, own in enumerate(periods))
            with torch.enable_grad():
                _fit(network, direct_weights, Examples(*map(torch.cat, zip(*aged, strict=True))))
        return TunedNetwork(network.requires_grad_(False), direct_weights.detach())


class TunedNetwork(NamedTuple):
    network: ChanceNetwork
    direct_weights: Tensor

    def rates(self, facts: Examples) -> Tensor:
        """[P]: the chance is `1 - exp(-rate)`. In an average period, that is the sigmoid of the logit."""
        logits = self.network(facts.features) + facts.direct @ self.direct_weights
        return F.softplus(logits.clamp(min=-30)) * facts.activity

    def log_rates(self, facts: Examples) -> Tensor:
        return self.rates(facts).log()


def _fit(network: ChanceNetwork, direct_weights: Tensor, past: Examples) -> None:
    generator, ridge = torch.Generator().manual_seed(0), 2 * _RIDGE / float(past.weight.sum())
    optimizers = [_Adam(list(network.parameters()), _RATE, ridge), _Adam([direct_weights], _DIRECT_RATE, ridge)]
    draws = torch.multinomial(past.weight, _STEPS * _BATCH, True, generator=generator)
    # Drawing it would take a third of a step, so each step takes other rows of the same noise.
    noise = _NOISE * torch.randn(_BATCH + _STEPS, past.features.shape[1], generator=generator)
    for step, rows in enumerate(draws.view(_STEPS, _BATCH)):
        batch = Examples(*(column.index_select(0, rows) for column in past))
        batch.features.add_(noise[step : step + _BATCH])
        rates = TunedNetwork(network, direct_weights).rates(batch)
        torch.where(batch.came_true > 0, -torch.log(-torch.expm1(-rates)), rates).mean().backward()
        for optimizer in optimizers:
            optimizer.step(1 - step / _STEPS)


class _Adam:
    """With an L2 penalty towards the first weights. Torch's own class would import its compiler, for over a second."""

    def __init__(self, weights: list[Tensor], rate: float, ridge: float) -> None:
        self._weights, self._rate, self._ridge = weights, rate, ridge
        self._starts, self._steps = [own.detach().clone() for own in weights], [torch.zeros(()) for _ in weights]
        self._means, self._squares = ([torch.zeros_like(own) for own in weights] for _ in range(2))

    @torch.no_grad()
    def step(self, share_of_rate: float) -> None:
        gradients = []
        for weights, start in zip(self._weights, self._starts, strict=True):
            assert weights.grad is not None
            gradients.append(weights.grad.add_(weights - start, alpha=self._ridge))
            weights.grad = None
        adam(
            self._weights, gradients, self._means, self._squares, [], self._steps, lr=self._rate * share_of_rate,
            beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False, fused=True,
        )  # fmt: skip
