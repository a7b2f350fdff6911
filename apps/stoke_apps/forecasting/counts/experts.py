"""Each group's own choice among some forecasts, by how each of those did for that group. G groups, K forecasts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from stoke_common.arrays import Doubles, Floats

_HALF_LIFE = 12  # of a period's weight
_LEAST_ERROR = 0.05  # times that of the first forecast, so that one lucky period settles nothing


class Record(NamedTuple):
    """This holds how the forecasts did in one earlier period, for the groups that there were then."""

    losses: Floats  # [G, K]: squared errors, or deviances
    counts: Floats  # [G]: as how many observations the period counts


def log_likelihoods(records: Sequence[Record], shape: tuple[int, ...]) -> Doubles:
    """Return [G, K]: each forecast's log-likelihood.

    The errors have an unknown size, so a group's unit makes no difference. The latest record is first.
    """
    errors = np.zeros(shape)
    periods = np.zeros(shape[0])
    for age, record in enumerate(records):
        weight = 0.5 ** (age / _HALF_LIFE)
        groups = slice(len(record.counts))
        errors[groups] += weight * record.losses
        periods[groups] += weight * record.counts
    likelihoods: Doubles = -periods[:, None] / 2 * np.log(errors + _LEAST_ERROR * errors[:, :1] + 1e-30)
    return likelihoods


def posterior(likelihoods: Doubles, prior: Doubles) -> Doubles:
    """Return [G, K]: the weights of Bayesian model averaging."""
    weights: Doubles = softmax(likelihoods + np.log(prior), axis=1)
    return weights
