"""A first guess of the variance of a group's rows, from its size. It is fitted to the errors of all groups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from stoke_common.arrays import Doubles, Ints

_FIRST_GUESS = np.array([0.1, 1.5, 0.02])  # the weights of `_terms`
_GUESS_IS_WORTH = 1  # error
_LARGEST_SQUARE = 12  # times its variance: no error counts for more


class Sample(NamedTuple):
    """The groups of one earlier period that everyone learns from, with their expected rows and their real ones."""

    groups: Ints
    mean: Doubles
    truth: Doubles


def _terms(mean: Doubles) -> Doubles:
    """[groups, 3]: of a row that comes out of nowhere, of rows that come at random, and of a level that drifts."""
    return np.stack([np.ones(len(mean)), mean, mean**2], axis=1)


def variance(mean: Doubles, earlier: Sequence[Sample]) -> Doubles:
    found: Doubles = _terms(mean) @ _term_weights(earlier) + 1e-12
    return found


def _term_weights(earlier: Sequence[Sample]) -> Doubles:
    """Fit them by least squares, with each squared error set against the variance that it was given."""
    weights = _FIRST_GUESS
    if not earlier:
        return weights
    terms = _terms(np.concatenate([sample.mean for sample in earlier]))
    squares = np.concatenate([(sample.truth - sample.mean) ** 2 for sample in earlier])
    trust = len(squares) / (len(squares) + _GUESS_IS_WORTH)
    for _ in range(3):
        given = terms @ weights + 1e-12
        fitted = nnls(terms / given[:, None], (squares / given).clip(max=_LARGEST_SQUARE))[0]
        weights = trust * fitted + (1 - trust) * _FIRST_GUESS
    return weights
