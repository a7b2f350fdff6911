"""How far the truth may lie from what is expected, as learned from the errors of the periods before."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from stoke_apps.forecasting.counts.intervals import Spread
from stoke_common.arrays import Doubles, Ints

_OWN_HALF_LIFE, _POOLED_PERIODS = 8, 6  # a group's own errors are weighed against so many periods of everyone's
_FIRST_GUESS = np.array([0.1, 1.5, 0.02])  # the weights of `_terms`
_GUESS_IS_WORTH = 1  # error
_LARGEST_ERROR = 4  # standard deviations, of an amount


class Errors(NamedTuple):
    """Of the rows of one earlier period."""

    mean: Doubles
    truth: Doubles
    sample: Ints  # the groups that everyone learns from


def _terms(mean: Doubles) -> Doubles:
    """[groups, 3]: of a row that comes out of nowhere, of rows that come at random, and of a level that drifts."""
    return np.stack([np.ones(len(mean)), mean, mean**2], axis=1)


def variance(mean: Doubles, earlier: Sequence[Errors]) -> Doubles:
    """Of rows: that of any group of its size, times how far its own errors were from that. The latest is first."""
    weights = _term_weights(earlier)
    pooled = _terms(mean) @ weights + 1e-12
    found, foreseen = _POOLED_PERIODS * pooled, _POOLED_PERIODS * pooled
    for age, period in enumerate(earlier):
        weight, groups = 0.5 ** (age / _OWN_HALF_LIFE), slice(len(period.truth))
        found[groups] += weight * (period.truth - period.mean) ** 2
        foreseen[groups] += weight * _terms(period.mean) @ weights
    own: Doubles = pooled * found / foreseen
    return own


def _term_weights(earlier: Sequence[Errors]) -> Doubles:
    """By least squares, with each squared error set against the variance that it was given."""
    weights = _FIRST_GUESS
    if not earlier:
        return weights
    terms = _terms(np.concatenate([own.mean[own.sample] for own in earlier]))
    squares = np.concatenate([(own.truth - own.mean)[own.sample] ** 2 for own in earlier])
    trust = len(squares) / (len(squares) + _GUESS_IS_WORTH)
    for _ in range(3):
        given = terms @ weights + 1e-12
        weights = trust * nnls(terms / given[:, None], squares / given)[0] + (1 - trust) * _FIRST_GUESS
    return weights


def corrected(coming: Spread, earlier: Sequence[Spread], truths: Sequence[Doubles]) -> Spread:
    """Of amounts: each group's deviation, times how far its own errors were from theirs. The latest is last."""
    found, foreseen = np.full((2, len(coming.mean)), float(_POOLED_PERIODS))
    for age, (then, truth) in enumerate(zip(earlier[::-1], truths[::-1], strict=True)):
        weight, groups = 0.5 ** (age / _OWN_HALF_LIFE) * then.rows.clip(max=1), slice(len(truth))
        found[groups] += weight * np.minimum(abs(truth - then.mean) / then.deviation, _LARGEST_ERROR) ** 2
        foreseen[groups] += weight
    return coming._replace(deviation=coming.deviation * np.sqrt(found / foreseen))
