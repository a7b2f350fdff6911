"""Tuning the network of chances on a log's own past. This is what calibrates it. P facts.

A backtest takes thousands of small steps here. So the gradient is written out in NumPy, in which a step takes about
half the time that it does in torch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from stoke_apps.forecasting.lists.chances import ChanceNetwork
from stoke_common.arrays import Bools, Doubles, Floats

PERIODS = 40  # how many of the periods before a cut its network is tuned on
_STEPS, _BATCH, _RATE, _DIRECT_RATE = 300, 512, 4e-3, 0.02
_RIDGE = 10.0  # the L2 penalty on moving from the built-in weights, which decide where the past is short
_NOISE = 0.2  # on the features, against learning a few periods by heart
_BETAS = (0.9, 0.999)  # of Adam
_LEAST_LOGIT, _MOST_RATE = -30, 50


class Examples(NamedTuple):
    features: Floats  # [P, features], whitened
    direct: Floats  # [P, D]: inputs that pass the network by. Only tuning gives them a weight.
    activity: Floats  # [P]: of the period, as `Smoothing.activity`


class Lessons(NamedTuple):
    """One period's shortlist, with what then happened."""

    facts: Examples
    weight: Doubles  # [P]
    came_true: Bools  # [P]


class TunedNetwork:
    """A copy of a `ChanceNetwork`, with a weight for each direct input. `weights` has all in one vector, those last."""

    def __init__(self, network: ChanceNetwork, direct_inputs: int) -> None:
        parts = [*(own.detach().numpy() for own in network.layers.parameters()), np.zeros(direct_inputs, np.float32)]
        self.weights: Floats = np.concatenate([own.ravel() for own in parts])
        flat = np.split(self.weights, np.cumsum([own.size for own in parts])[:-1])
        *layers, self._direct = (view.reshape(own.shape) for view, own in zip(flat, parts, strict=True))
        self._matrices, self._biases = layers[::2], layers[1::2]

    def _forward(self, facts: Examples) -> tuple[Floats, list[Floats], list[Floats]]:
        """The logits, each layer's input, and the sigmoid inside each SiLU."""
        inputs, sigmoids = [facts.features], []
        for matrix, bias in zip(self._matrices[:-1], self._biases[:-1], strict=True):
            hidden = inputs[-1] @ matrix.T + bias
            sigmoids.append(0.5 + 0.5 * np.tanh(0.5 * hidden))  # several times as quick as `expit`
            inputs.append(hidden * sigmoids[-1])
        logits = inputs[-1] @ self._matrices[-1][0] + self._biases[-1] + facts.direct @ self._direct
        return np.maximum(logits, _LEAST_LOGIT), inputs, sigmoids

    def log_rates(self, facts: Examples) -> Floats:
        """[P]: the chance is `1 - exp(-rate)`. In an average period, that is the sigmoid of the logit."""
        log_rates: Floats = np.log(np.logaddexp(0, self._forward(facts)[0]) * facts.activity)
        return log_rates

    def gradient(self, facts: Examples, came_true: Bools) -> Floats:
        """Of the mean negative log-likelihood, in the order of `weights`."""
        logits, inputs, sigmoids = self._forward(facts)
        rates = np.minimum(np.logaddexp(0, logits) * facts.activity, _MOST_RATE)
        slope = np.where(came_true, -1 / np.expm1(rates), 1) * expit(logits) * facts.activity / len(logits)
        parts, slope = [slope @ facts.direct], slope[:, None]
        for layer in reversed(range(len(inputs))):
            parts = [(slope.T @ inputs[layer]).ravel(), slope.sum(axis=0), *parts]
            if layer:
                sigmoid = sigmoids[layer - 1]
                slope = slope @ self._matrices[layer] * (sigmoid + inputs[layer] * (1 - sigmoid))
        return np.concatenate(parts)


def tuned(network: ChanceNetwork, periods: Sequence[Lessons], direct_inputs: int) -> TunedNetwork:
    """By Adam, on facts that are drawn from `periods`. The latest is first."""
    model, rng = TunedNetwork(network, direct_inputs), np.random.default_rng(0)
    if not periods:
        return model
    past = Examples(*map(np.concatenate, zip(*(own.facts for own in periods), strict=True)))
    came_true = np.concatenate([own.came_true for own in periods])
    weight = np.concatenate([own.weight * 0.5 ** (age / PERIODS) for age, own in enumerate(periods)])
    draws = rng.permutation(np.repeat(np.arange(len(weight)), rng.multinomial(_STEPS * _BATCH, weight / weight.sum())))
    # Drawing it would take longer than a step, so each step takes other rows of the same noise.
    noise = _NOISE * rng.standard_normal((_BATCH + _STEPS, past.features.shape[1]), np.float32)
    start, ridge = model.weights.copy(), 2 * _RIDGE / float(weight.sum())
    rate, (mean, square) = np.full_like(start, _RATE), np.zeros((2, len(start)), np.float32)
    rate[-direct_inputs:] = _DIRECT_RATE
    for step, rows in enumerate(draws.reshape(_STEPS, _BATCH)):
        batch = Examples(*(column.take(rows, axis=0) for column in past))
        batch.features[:] += noise[step : step + _BATCH]
        gradient = model.gradient(batch, came_true[rows]) + ridge * (model.weights - start)
        mean += (1 - _BETAS[0]) * (gradient - mean)
        square += (1 - _BETAS[1]) * (gradient**2 - square)
        unbiased = (1 - _BETAS[1] ** (step + 1)) ** 0.5 / (1 - _BETAS[0] ** (step + 1))
        model.weights -= (1 - step / _STEPS) * unbiased * rate * mean / (np.sqrt(square) + 1e-8)
    return model
