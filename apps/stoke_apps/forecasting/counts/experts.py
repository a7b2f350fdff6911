"""Each group's own choice among some forecasts, by how each of those did for that group. G groups, K forecasts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from stoke_common.arrays import Doubles, Floats

_HALF_LIFE = 12  # of a period's weight
_LEAST_ERROR = 0.05  # times that of the first forecast, so that one lucky period settles nothing


class Record(NamedTuple):
    """Of one earlier period, for the groups that there were then."""

    losses: Floats  # [G, K]: squared errors, or deviances
    counts: Floats  # [G]: as how many observations the period counts


def log_likelihoods(records: Sequence[Record], shape: tuple[int, ...]) -> Doubles:
    """[G, K]: of errors of an unknown size, so the unit of a group makes no difference. The latest is first."""
    errors, periods = np.zeros(shape), np.zeros(shape[0])
    for age, record in enumerate(records):
        weight, groups = 0.5 ** (age / _HALF_LIFE), slice(len(record.counts))
        errors[groups] += weight * record.losses
        periods[groups] += weight * record.counts
    found: Doubles = -periods[:, None] / 2 * np.log(errors + _LEAST_ERROR * errors[:, :1] + 1e-30)
    return found


def posterior(likelihoods: Doubles, prior: Doubles) -> Doubles:
    """[G, K]: the weights of Bayesian model averaging."""
    weights: Doubles = softmax(likelihoods + np.log(prior), axis=1)
    return weights
