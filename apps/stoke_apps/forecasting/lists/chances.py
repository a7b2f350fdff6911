"""The network for the chance that a whole fact occurs in the coming period. P facts.

It is written out in NumPy, gradient and all. A backtest takes thousands of small steps with it, each in about half the
time that torch takes, and a list need not wait for torch to load. `pretraining` fits the built-in weights.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from stoke_apps.forecasting.lists.event_features import Features
from stoke_common.arrays import Bools, Floats
from stoke_train.variants.forecaster import built_in

_LEAST_LOGIT = -30
_MOST_RATE = 50


class Examples(NamedTuple):
    features: Floats  # [P, features], whitened
    direct: Floats  # [P, D]: inputs that pass the network by. Only tuning gives them a weight.
    activity: Floats  # [P]: of the period, as `Smoothing.activity`

    @classmethod
    def plain(cls, features: Floats) -> Self:
        """Make examples in an average period, and without direct inputs."""
        return cls(features, features[:, :0], np.ones(len(features), np.float32))


class ChanceNetwork:
    """Layers with SiLU between them, and then a weight for each direct input. `weights` has all in one vector."""

    def __init__(self, layers: Sequence[Floats], direct_inputs: int = 0) -> None:
        """Make a network. `layers` has each one's matrix and then its bias. They are copied."""
        parts = [*layers, np.zeros(direct_inputs, np.float32)]
        self.weights: Floats = np.concatenate([piece.ravel() for piece in parts])
        flat = np.split(self.weights, np.cumsum([piece.size for piece in parts])[:-1])
        *self.layers, self._direct = (view.reshape(piece.shape) for view, piece in zip(flat, parts, strict=True))
        self._matrices = self.layers[::2]
        self._biases = self.layers[1::2]

    def _forward(self, facts: Examples) -> tuple[Floats, list[Floats], list[Floats]]:
        """Return the logits, each layer's input, and the sigmoid inside each SiLU."""
        inputs = [facts.features]
        sigmoids = []
        for matrix, bias in zip(self._matrices[:-1], self._biases[:-1], strict=True):
            hidden = inputs[-1] @ matrix.T + bias
            sigmoids.append(0.5 + 0.5 * np.tanh(0.5 * hidden))  # several times as quick as `expit`
            inputs.append(hidden * sigmoids[-1])
        logits = inputs[-1] @ self._matrices[-1][0] + self._biases[-1] + facts.direct @ self._direct
        return np.maximum(logits, _LEAST_LOGIT), inputs, sigmoids

    def log_rates(self, facts: Examples) -> Floats:
        """Return [P]: the chance is `1 - exp(-rate)`. In an average period, that is the sigmoid of the logit."""
        log_rates: Floats = np.log(np.logaddexp(0, self._forward(facts)[0]) * facts.activity)
        return log_rates

    def gradient(self, facts: Examples, came_true: Bools, weight: Floats) -> Floats:
        """Return the gradient of the negative log-likelihoods, summed with each fact's `weight`.

        It is in the order of `weights`.
        """
        logits, inputs, sigmoids = self._forward(facts)
        rates = np.minimum(np.logaddexp(0, logits) * facts.activity, _MOST_RATE)
        slope = np.where(came_true, -1 / np.expm1(rates), 1) * expit(logits) * facts.activity * weight
        parts = [slope @ facts.direct]
        ones = np.ones_like(slope)
        slope = slope[:, None]
        for layer in reversed(range(len(inputs))):
            parts = [(slope.T @ inputs[layer]).ravel(), ones @ slope, *parts]
            if layer:
                sigmoid = sigmoids[layer - 1]
                slope = slope @ self._matrices[layer] * (sigmoid + inputs[layer] * (1 - sigmoid))
        return np.concatenate(parts)


class BuiltInChances:
    """The network before any tuning, and the whitening of the features that it reads."""

    def __init__(self) -> None:
        edition = built_in.newest()
        stored = edition.weights("chances", "numpy")
        self.feature_names = edition.chance_features
        self._mean = stored["whitening.mean"]
        self._rotation = stored["whitening.rotation"] / stored["whitening.spread"][:, None]
        self.network = ChanceNetwork([stored[f"layers.{i}.{part}"] for i in (0, 2, 4) for part in ("weight", "bias")])

    def whitened(self, features: Features) -> Floats:
        """Return the features uncorrelated, as [P, features]."""
        stacked = np.stack([features[name] for name in self.feature_names]).T
        whitened: Floats = (stacked - self._mean) @ self._rotation
        return whitened

    def log_rates(self, whitened: Floats) -> Floats:
        return self.network.log_rates(Examples.plain(whitened))
