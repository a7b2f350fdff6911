"""A group's expected rows or amount in the coming period: simple forecasts, mixed by how they did before."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from stoke_apps.forecasting.counts.smoothing import HALF_LIVES, Smoothing
from stoke_apps.forecasting.rhythm import decayed_steps
from stoke_common.arrays import Doubles
from stoke_train.counting.decayed import Unit

# The first guess of the weights, by half-life. The other forecasts start with none.
_FIRST_GUESS = {1 / 4: 0.15, 1 / 2: 0.15, 1: 0.15, 2: 0.15, 4: 0.1, 8: 0.1, 16: 0.1, math.inf: 0.1}
_PRIOR_DEVIATION = 0.3  # the standard deviation of that guess, for each weight
_HALF_LIFE = 6  # of a period's weight in the fit
_SIZE_POWER = 0.5  # an error counts as its square over this power of the group's size
_SLOW = 8


def simple_forecasts(past: Smoothing, unit: Unit, more: Sequence[Doubles] = ()) -> Doubles:
    """[groups so far, forecasts]: smoothing with each half-life, some variations of a slow one, and `more`."""
    period, slow = past.tally.period, past.forecast(unit, _SLOW)
    whole_time = decayed_steps(past.steps_so_far + period, _SLOW * period)
    since_first_row = slow * whole_time / decayed_steps(past.steps_known + period, _SLOW * period)
    as_the_others = np.full(len(slow), slow.sum() / past.size)
    by_own_rhythm = [slow * factor for factor in past.own_rhythms()]
    columns = [past.forecast(unit, life) for life in HALF_LIVES]
    return np.stack([*columns, since_first_row, as_the_others, *by_own_rhythm, *more], axis=1)[: past.size]


def _first_guess(width: int) -> Doubles:
    weights = np.zeros(width)
    weights[: len(HALF_LIVES)] = [_FIRST_GUESS.get(life, 0) for life in HALF_LIVES]
    return weights


class NormalEquations(NamedTuple):
    """One period's share of a weighted least-squares fit of the weights."""

    forecasts_by_forecasts: Doubles
    forecasts_by_truth: Doubles
    squared_error: float  # of the first guess
    independent: float  # about how many equal groups would say as much

    @classmethod
    def of(cls, forecasts: Doubles, truth: Doubles) -> Self:
        guess = forecasts @ _first_guess(forecasts.shape[1])
        size = np.abs(guess) + np.abs(guess).mean() + 1e-12
        weight = (size / size.mean()) ** -_SIZE_POWER
        weighted, influence = forecasts.T * weight, weight * size**2
        independent = influence.sum() ** 2 / (influence**2).sum()
        return cls(weighted @ forecasts, weighted @ truth, float(weight @ (truth - guess) ** 2), float(independent))


def mixed(forecasts: Doubles, periods: Sequence[NormalEquations]) -> Doubles:
    """By non-negative ridge regression towards the first guess, on the `periods` before, latest first."""
    weights = _first_guess(forecasts.shape[1])
    ages = 0.5 ** (np.arange(len(periods)) / _HALF_LIFE)
    if periods:
        products, targets, error, independent = (np.tensordot(ages, part, 1) for part in zip(*periods, strict=True))
        ridge = error / independent / _PRIOR_DEVIATION**2 + 1e-9 * np.trace(products)
        if ridge > 0:
            root = np.linalg.cholesky(products + ridge * np.eye(len(weights)))
            weights = nnls(root.T, np.linalg.solve(root, targets + ridge * weights))[0]
    return forecasts @ weights
