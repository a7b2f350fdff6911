"""A group's expected rows in the coming period: simple forecasts, mixed by how they did before."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from stoke_apps.forecasting.counts.experts import Record, log_likelihoods, posterior
from stoke_apps.forecasting.counts.smoothing import HALF_LIVES, Smoothing, Tally
from stoke_apps.forecasting.rhythm import decayed_steps
from stoke_common.arrays import Doubles

# The first guess of the weights, by half-life. The other forecasts start with none.
_FIRST_GUESS = {1 / 4: 0.15, 1 / 2: 0.15, 1: 0.15, 2: 0.15, 4: 0.1, 8: 0.1, 16: 0.1, math.inf: 0.1}
_PRIOR_DEVIATION = 0.3  # the standard deviation of that guess, for each weight
_HALF_LIFE = 6  # of a period's weight in the fit
_SIZE_POWER = 0.5  # an error counts as its square over this power of the group's size
_SLOW = 8  # periods, as a half-life
_TURNS = 4  # A level that is multiplied by a rhythm has at least so many of its turns as a half-life.
_FOR_THE_MIX_ALONE = (len(HALF_LIVES), len(HALF_LIVES) + 1)  # two columns of `simple_forecasts`
_TRENDS = ((1 / 4, 1, 1), (1 / 4, 2, 0.5), (1 / 2, 2, 0.5))  # two half-lives, and the power of their ratio
_BLENDS = tuple(product((1 / 4, 1 / 2, 1), (2, 8, math.inf)))  # two half-lives: what is new fades back to the usual
_PERIODS_READ = 24
_MOST_TO_CHOOSE = 30_000  # more groups than this are mostly too small to tell, and their errors would fill the memory


class RowMeans:
    """One mix is fitted to all groups. Each group then chooses between that and plain smoothing, by its own errors."""

    def __init__(self, tally: Tally, smoothing: Callable[[int], Smoothing]) -> None:
        self._tally = tally
        self._smoothing = smoothing
        self._simple = lru_cache(1)(lambda cut: simple_forecasts(smoothing(cut)))
        self._equations = cache(self._find_equations)
        self._record = cache(self._find_record)
        self._choices = lru_cache(1)(self._find_choices)
        self.at = cache(self._find_means)

    def _find_equations(self, cut: int) -> "NormalEquations":
        forecasts = self._simple(cut)
        return NormalEquations.of(forecasts, self._tally.happened(cut, "rows")[: len(forecasts)])

    def _mix(self, cut: int) -> Doubles:
        cuts = self._tally.cuts_before(cut, _PERIODS_READ)
        periods = [self._equations(earlier_cut) for earlier_cut in reversed(cuts)]
        return mixed(self._simple(cut), periods[::-1])

    def _find_choices(self, cut: int) -> Doubles:
        mix = self._mix(cut)
        past = self._smoothing(cut)
        simple = self._simple(cut)
        plain = [past.plain_forecast("rows", life)[: past.size] for life in HALF_LIVES]
        by_life = dict(zip(HALF_LIVES, simple.T, strict=False))
        trends = [_with_trend(by_life[fast], by_life[slow], power) for fast, slow, power in _TRENDS]
        blends = [np.sqrt(by_life[fast] * by_life[slow]) for fast, slow in _BLENDS]
        smoothed = np.delete(simple, _FOR_THE_MIX_ALONE, axis=1)
        return np.column_stack([mix, smoothed, *plain, *trends, _with_trend(plain[0], plain[2], 1), *blends])

    def _find_record(self, cut: int) -> Record:
        """Judge each forecast of an earlier period by the gamma deviance.

        Under squared errors, a group's busiest time would decide all later ones.
        """
        choices = self._choices(cut)
        ratio = (self._tally.happened(cut, "rows")[: len(choices), None] + 1) / (choices + 1)
        return Record((ratio - 1 - np.log(ratio)).clip(min=0).astype(np.float32), np.ones(len(choices), np.float32))

    def _find_means(self, cut: int) -> Doubles:
        size = int(self._tally.groups.number_as_of(cut))
        if size > _MOST_TO_CHOOSE:
            return self._mix(cut)
        records = [self._record(earlier_cut) for earlier_cut in reversed(self._tally.cuts_before(cut, _PERIODS_READ))]
        choices = self._choices(cut)
        of_mix = 0.05 + 0.85 * (size - 1) / (size + 9)  # the more groups it was fitted to, the more it is trusted
        prior = np.append(of_mix, np.full(choices.shape[1] - 1, (1 - of_mix) / (choices.shape[1] - 1)))
        weights = posterior(log_likelihoods(records[::-1], choices.shape), prior)
        # A geometric mean, so that a forecast which is many times too high does little harm with a small weight.
        means: Doubles = np.expm1((weights * np.log1p(choices)).sum(axis=1))
        return means


def _with_trend(fast: Doubles, slow: Doubles, power: float) -> Doubles:
    """Return the fast smoothing, carried on the way that it has gone from the slow one."""
    carried_on: Doubles = fast * ((fast + 1) / (slow + 1)).clip(0.5, 1.5) ** power
    return carried_on


def simple_forecasts(past: Smoothing) -> Doubles:
    """Return [groups so far, forecasts]: smoothing with each half-life, and some variations of a slow one."""
    period = past.tally.period
    slow = past.forecast("rows", _SLOW)
    whole_time = decayed_steps(past.steps_so_far + period, _SLOW * period)
    since_first_row = slow * whole_time / decayed_steps(past.steps_known + period, _SLOW * period)
    as_the_others = np.full(len(slow), slow.sum() / past.size)
    by_own_rhythm = []
    for cycle, factor in zip(past.rhythm.cycles, past.own_rhythms(), strict=True):
        half_life = max(_SLOW, _TURNS * cycle.steps / period)
        has_rhythm = (factor != 1).any()
        by_own_rhythm.append(past.forecast("rows", half_life) * factor if has_rhythm else slow)
    columns = [past.forecast("rows", life) for life in HALF_LIVES]
    return np.stack([*columns, since_first_row, as_the_others, *by_own_rhythm], axis=1)[: past.size]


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
        weighted = forecasts.T * weight
        influence = weight * size**2
        independent = influence.sum() ** 2 / (influence**2).sum()
        return cls(weighted @ forecasts, weighted @ truth, float(weight @ (truth - guess) ** 2), float(independent))


def mixed(forecasts: Doubles, periods: Sequence[NormalEquations]) -> Doubles:
    """Mix the forecasts by non-negative ridge regression towards the first guess.

    It is fitted on the `periods` before, which come latest first.
    """
    weights = _first_guess(forecasts.shape[1])
    ages = 0.5 ** (np.arange(len(periods)) / _HALF_LIFE)
    if periods:
        products, targets, error, independent = (np.tensordot(ages, part, 1) for part in zip(*periods, strict=True))
        ridge = error / independent / _PRIOR_DEVIATION**2 + 1e-9 * np.trace(products)
        if ridge > 0:
            root = np.linalg.cholesky(products + ridge * np.eye(len(weights)))
            weights = nnls(root.T, np.linalg.solve(root, targets + ridge * weights))[0]
    return forecasts @ weights
