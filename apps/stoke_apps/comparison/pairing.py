"""Comparing rows on the same queries: the groups that they are broken down by, and paired bootstrap intervals.

Q queries, C clusters of them, M metrics.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stoke_common.arrays import Bools, Doubles, Ints, find_sorted
from stoke_common.facts import Queries
from stoke_common.options import one_of
from stoke_common.packed_ids import fact_hashes, row_keys
from stoke_train.evaluation.breakdown import RankedQueries, groupings
from stoke_train.runs.folder import Run

_DRAWS = 2000
_LEVEL = 0.95
_NEED_ROWS = ("answer_in_tree", "answer_in_candidates")


def groups_of(run: Run, split: str, queries: Queries, by: str) -> Iterator[tuple[str, Bools]]:
    """Yield the label of each group that is not empty, and which queries are in it. Trees are those of `run`."""
    unknown = np.zeros(len(queries), bool)
    described = RankedQueries(**queries.by_name(), answer_in_tree=unknown, answer_in_candidates=unknown)
    if by in _NEED_ROWS:
        described = _with_their_rows(run, split, queries)
    of_each = groupings(run, described)
    groups, labels = of_each[one_of("--by", by, list(of_each))]
    for group in np.unique(groups):
        yield labels[group], groups == group


def _with_their_rows(run: Run, split: str, queries: Queries) -> RankedQueries:
    rows = RankedQueries.concatenate(map(RankedQueries.of, run.shards().batches(split, 4096)))
    hashes = fact_hashes(rows.as_facts())
    order = np.argsort(hashes)
    place, _ = find_sorted(hashes[order], fact_hashes(queries.as_facts()))
    return rows[order[place]]


def clusters(queries: Queries) -> Ints:
    """Return [Q]: each query's cluster.

    The queries of one pair at one step, such as a fact's two directions, are right or wrong together.
    """
    one_end = np.minimum(queries.subject, queries.answer)
    other_end = np.maximum(queries.subject, queries.answer)
    return np.unique(row_keys([one_end, other_end, queries.time]), return_inverse=True)[1]


def intervals(groups: Sequence[Doubles], cluster: Ints) -> Doubles:
    """Return [groups, M, 2]: the ends for each group's mean less the first group's. A group is [seeds, M, Q].

    Each draw takes the same clusters for all groups, and each group's seeds anew.
    """
    rng = np.random.default_rng(0)
    sizes = np.bincount(cluster)
    cluster_sums = [np.apply_along_axis(lambda values: np.bincount(cluster, values), 2, group) for group in groups]
    means = np.empty((_DRAWS, len(groups), groups[0].shape[1]))
    for draw in range(_DRAWS):
        times_drawn = np.bincount(rng.integers(len(sizes), size=len(sizes)), minlength=len(sizes)).astype(np.float64)
        for group, of_seeds in enumerate(cluster_sums):
            seeds_drawn = rng.integers(len(of_seeds), size=len(of_seeds))
            means[draw, group] = (of_seeds @ times_drawn)[seeds_drawn].mean(axis=0) / (sizes @ times_drawn)
    gaps_to_first = means - means[:, :1]
    return np.moveaxis(np.quantile(gaps_to_first, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2], axis=0), 0, 2)
