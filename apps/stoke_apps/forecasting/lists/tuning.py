"""Tuning the network of chances on a log's own past. This is what calibrates it. P facts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoke_apps.forecasting.lists.chances import ChanceNetwork, Examples
from stoke_common.arrays import Bools, Doubles, Floats, Ints

PERIODS = 40  # how many of the periods before a cut its network is tuned on
_STEPS = 300
_BATCH = 320
_RATE = 4e-3
_DIRECT_RATE = 0.02
_RIDGE = 10.0  # the L2 penalty on moving from the built-in weights, which decide where the past is short
_NOISE = 0.2  # on the features, against learning a few periods by heart
_LEAST_ERROR = 0.1  # so that a fact whose untuned chance was right is drawn too
_BETAS = (0.9, 0.999)  # of Adam


class TrainingExamples(NamedTuple):
    """One period's shortlist, with what then happened."""

    facts: Examples
    weight: Doubles  # [P]
    came_true: Bools  # [P]
    untuned: Floats  # [P]: each one's chance before any tuning


def _drawn(weight: Doubles, error: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Return each step's facts, and what each fact weighs in a batch. This is importance sampling.

    A fact with a larger `error` has a larger gradient. It is drawn more often and weighs that much less. So a
    batch's gradient is the same on average, and less noisy than that of as many facts drawn by weight alone.
    """
    share = weight / weight.sum()
    favour = _LEAST_ERROR + np.abs(error, dtype=np.float64)
    favour /= share @ favour
    draws = np.repeat(np.arange(len(share)), rng.multinomial(_STEPS * _BATCH, share * favour))
    return rng.permutation(draws).reshape(_STEPS, _BATCH), (1 / (favour * _BATCH)).astype(np.float32)


def tuned(network: ChanceNetwork, periods: Sequence[TrainingExamples], direct_inputs: int) -> ChanceNetwork:
    """Return a copy, tuned by Adam on facts that are drawn from `periods`. The latest is first."""
    model = ChanceNetwork(network.layers, direct_inputs)
    rng = np.random.default_rng(0)
    if not periods:
        return model
    columns = zip(*(period.facts for period in periods), strict=True)
    past = Examples(*map(np.concatenate, columns))
    came_true = np.concatenate([period.came_true for period in periods])
    weight = np.concatenate([period.weight * 0.5 ** (age / PERIODS) for age, period in enumerate(periods)])
    draws, in_batch = _drawn(weight, came_true - np.concatenate([period.untuned for period in periods]), rng)
    # Drawing noise would take longer than a step, so each step takes other rows of the same noise.
    noise = _NOISE * rng.standard_normal((_BATCH + _STEPS, past.features.shape[1]), np.float32)
    start = model.weights.copy()
    ridge = 2 * _RIDGE / float(weight.sum())
    rate = np.full_like(start, _RATE)
    rate[-direct_inputs:] = _DIRECT_RATE
    mean = np.zeros_like(start)
    square = np.zeros_like(start)
    for step, rows in enumerate(draws):
        batch = Examples(*(column.take(rows, axis=0) for column in past))
        batch.features[:] += noise[step : step + _BATCH]
        gradient = model.gradient(batch, came_true[rows], in_batch[rows]) + ridge * (model.weights - start)
        mean += (1 - _BETAS[0]) * (gradient - mean)
        square += (1 - _BETAS[1]) * (gradient**2 - square)
        unbiased = (1 - _BETAS[1] ** (step + 1)) ** 0.5 / (1 - _BETAS[0] ** (step + 1))
        model.weights -= (1 - step / _STEPS) * unbiased * rate * mean / (np.sqrt(square) + 1e-8)
    return model
