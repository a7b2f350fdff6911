"""Paired bootstrap intervals. Q queries, C clusters of them, M metrics."""

from collections.abc import Sequence

import numpy as np

from stoke_common.arrays import Doubles, Ints
from stoke_common.facts import Queries
from stoke_common.packed_ids import row_keys

_DRAWS, _LEVEL = 2000, 0.95


def clusters(queries: Queries) -> Ints:
    """[Q]. The queries of one pair at one step, such as a fact's two directions, are right or wrong together."""
    one_end, other_end = np.minimum(queries.subject, queries.answer), np.maximum(queries.subject, queries.answer)
    return np.unique(row_keys([one_end, other_end, queries.time]), return_inverse=True)[1]


def intervals(groups: Sequence[Doubles], cluster: Ints) -> Doubles:
    """[groups, M, 2]: the ends for each group's mean less the first group's. A group is [seeds, M, Q].

    Each draw takes the same clusters for all groups, and each group's seeds anew.
    """
    rng, sizes = np.random.default_rng(0), np.bincount(cluster)
    cluster_sums = [np.apply_along_axis(lambda values: np.bincount(cluster, values), 2, group) for group in groups]
    means = np.empty((_DRAWS, len(groups), groups[0].shape[1]))
    for draw in range(_DRAWS):
        times_drawn = np.bincount(rng.integers(len(sizes), size=len(sizes)), minlength=len(sizes)).astype(np.float64)
        for group, of_seeds in enumerate(cluster_sums):
            seeds_drawn = rng.integers(len(of_seeds), size=len(of_seeds))
            means[draw, group] = (of_seeds @ times_drawn)[seeds_drawn].mean(axis=0) / (sizes @ times_drawn)
    gaps_to_first = means - means[:, :1]
    return np.moveaxis(np.quantile(gaps_to_first, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2], axis=0), 0, 2)
