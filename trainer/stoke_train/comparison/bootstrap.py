"""Paired bootstrap intervals. Q queries, C clusters of them, M metrics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints

Doubles = NDArray[np.float64]
_DRAWS, _LEVEL = 2000, 0.95


def clusters(subject: Ints, answer: Ints, time: Ints) -> Ints:
    """[Q]. The queries of one pair at one step, such as a fact's two directions, are right or wrong together."""
    pairs = np.stack([np.minimum(subject, answer), np.maximum(subject, answer), time], axis=1)
    return np.unique(pairs, axis=0, return_inverse=True)[1].ravel()


def intervals(groups: Sequence[Doubles], cluster: Ints) -> Doubles:
    """[groups, M, 2]: the ends for each group's mean less the first group's. A group is [seeds, M, Q].

    Each draw takes the same clusters for all groups, and each group's seeds anew.
    """
    rng, sizes = np.random.default_rng(0), np.bincount(cluster)
    sums = [np.apply_along_axis(lambda values: np.bincount(cluster, values), 2, group) for group in groups]
    means = np.empty((_DRAWS, len(groups), groups[0].shape[1]))
    for draw in means:
        taken = np.bincount(rng.integers(len(sizes), size=len(sizes)), minlength=len(sizes)).astype(np.float64)
        draw[:] = [(own @ taken)[rng.integers(len(own), size=len(own))].mean(0) for own in sums]
        draw /= sizes @ taken
    return np.moveaxis(np.quantile(means - means[:, :1], [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2], axis=0), 0, 2)
