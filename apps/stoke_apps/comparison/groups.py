"""The groups of queries that a comparison is broken down by. Every row has the same ones, so that they are paired."""

from collections.abc import Iterator

import numpy as np

from stoke_common.arrays import Bools, find_sorted
from stoke_common.facts import Queries
from stoke_common.packed_ids import fact_hashes
from stoke_common.values import one_of
from stoke_train.evaluation.breakdown import RankedQueries, groupings
from stoke_train.runs.folder import Run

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
