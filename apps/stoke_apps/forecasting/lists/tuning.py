"""Tuning the network of chances on a log's own past. This is what calibrates it. P facts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoke_apps.forecasting.lists.chances import ChanceNetwork, Examples
from stoke_common.arrays import Bools, Doubles

PERIODS = 40  # how many of the periods before a cut its network is tuned on
_STEPS, _BATCH, _RATE, _DIRECT_RATE = 300, 512, 4e-3, 0.02
_RIDGE = 10.0  # the L2 penalty on moving from the built-in weights, which decide where the past is short
_NOISE = 0.2  # on the features, against learning a few periods by heart
_BETAS = (0.9, 0.999)  # of Adam


class Lessons(NamedTuple):
    """One period's shortlist, with what then happened."""

    facts: Examples
    weight: Doubles  # [P]
    came_true: Bools  # [P]


def tuned(network: ChanceNetwork, periods: Sequence[Lessons], direct_inputs: int) -> ChanceNetwork:
    """A copy, tuned by Adam on facts that are drawn from `periods`. The latest is first."""
    model, rng = ChanceNetwork(network.layers, direct_inputs), np.random.default_rng(0)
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
