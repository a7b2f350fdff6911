"""The chance that a group has any row by each horizon.

Each window has a *rate*, and the chance of a row in it, where there was none before, is `1 - exp(-rate)`. The log of
the rate is linear in some inputs, with weights that are fitted to the periods before the cut. Rates add up, so a
chance never falls with the horizon.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize

from stoke_apps.forecasting.counts.smoothing import Smoothing
from stoke_common.arrays import Bools, Doubles, Floats, Ints

_RIDGE = 10.0  # the L2 penalty on moving from the first guess, which decides where the past is short
_HALF_LIFE = 16  # of a period's weight in the fit
_LATER = -0.5  # the first guess of how the log of a rate falls, once a window has passed without a row
_MOST_LOG_RATE = 2.5


class Inputs(NamedTuple):
    """The inputs of n groups at one cut."""

    common: Floats  # [n, inputs]; the first is a guess of the log of the rate in an average period
    own_rhythms: Floats  # [windows, n, cycles]: logs
    activity: Doubles  # [windows]

    @classmethod
    def of(cls, past: Smoothing, group: Ints, first_columns: Sequence[Floats] = ()) -> Self:
        windows = range(len(past.tally.horizons))
        rhythms = np.zeros((len(windows), len(group), len(past.rhythm.cycles)), np.float32)
        for window in windows:
            for cycle, factor in enumerate(past.own_rhythms(window)):
                rhythms[window, :, cycle] = np.log(factor[group])
        common = np.column_stack([*first_columns, past.occurrence_inputs(group)])
        return cls(common, rhythms, np.array([past.activity(window) for window in windows]))

    def of_window(self, window: int) -> Floats:
        """Return [n, inputs], of which the last is 1."""
        return np.column_stack([self.common, self.own_rhythms[window], np.ones(len(self.common), np.float32)])


class Outcomes(NamedTuple):
    """What followed an earlier cut."""

    cut: int
    inputs: Inputs
    wait: Ints  # as `Tally.waits`
    weight: Doubles


class Rates:
    def __init__(self, earlier: Sequence[Outcomes], cut: int, horizons: tuple[int, ...], width: int) -> None:
        """Fit the chance of any row to the earlier periods.

        `width` is that of `Inputs.of_window`. A window that had not ended by the cut is not read.
        """
        self._weights = []
        for window, (before, end) in enumerate(zip((0, *horizons), horizons, strict=False)):
            first_guess = np.zeros(width)
            first_guess[0] = 1
            first_guess[-1] = _LATER if window else 0
            parts = []
            ended = [period for period in earlier if period.cut + end <= cut]
            for period in ended:
                waiting = period.wait > before
                weight = period.weight[waiting] * 0.5 ** ((cut - period.cut) / horizons[0] / _HALF_LIFE)
                offset = np.full(len(weight), np.log(period.inputs.activity[window]))
                parts.append((period.inputs.of_window(window)[waiting], offset, period.wait[waiting] <= end, weight))
            columns = map(np.concatenate, zip(*parts, strict=True))
            self._weights.append(_fit(first_guess, *columns) if parts else first_guess)

    def log_rates(self, inputs: Inputs) -> Doubles:
        """Return [n, windows]."""
        by_window = [inputs.of_window(window) @ weights for window, weights in enumerate(self._weights)]
        log_rates: Doubles = np.stack(by_window, axis=1) + np.log(inputs.activity)
        return log_rates


def chances_by_horizon(log_rates: Doubles) -> Doubles:
    chances: Doubles = -np.expm1(-np.exp(np.minimum(log_rates, _MOST_LOG_RATE)).cumsum(axis=1))
    return chances


def least_chance(mean: Doubles, variance: Doubles) -> Doubles:
    """Return the least chance of any row, where so many are expected that a negative binomial all but rules out none.

    Elsewhere it is 0.
    """
    variance = np.maximum(variance, mean * 1.001) + 1e-12
    of_none = (mean / variance) ** (mean**2 / (variance - mean))
    least: Doubles = np.where(of_none < 0.01, 1 - np.maximum(of_none, 1e-6), 0)
    return least


def _fit(first_guess: Doubles, inputs: Floats, offset: Doubles, occurred: Bools, weight: Doubles) -> Doubles:
    """Fit a binomial regression with the complementary log-log link."""
    values = inputs.astype(np.float64)

    def rates(weights: Doubles) -> Doubles:
        rate: Doubles = np.exp((values @ weights + offset).clip(-30, 6))
        return rate

    def loss_and_slope(weights: Doubles) -> tuple[float, Doubles]:
        rate = rates(weights)
        moved = weights - first_guess
        loss = np.where(occurred, -np.log(-np.expm1(-rate)), rate)
        slope = np.where(occurred, -rate / np.expm1(rate), rate)
        return float(weight @ loss + _RIDGE / 2 * moved @ moved), (weight * slope) @ values + _RIDGE * moved

    def curvature(weights: Doubles) -> Doubles:
        rate = rates(weights)
        of_each_row = np.where(occurred, rate / np.expm1(rate) * (rate / -np.expm1(-rate) - 1), rate)
        # This only guides the search, so float32 will do.
        scaled = inputs * np.sqrt(weight * of_each_row.clip(min=0)).astype(np.float32)[:, None]
        hessian: Doubles = scaled.T @ scaled + _RIDGE * np.eye(len(weights))
        return hessian

    fitted: Doubles = minimize(
        loss_and_slope, first_guess, method="trust-exact", jac=True, hess=curvature, options={"gtol": 1e-3}
    ).x
    return fitted
