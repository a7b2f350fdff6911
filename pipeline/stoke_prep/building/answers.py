"""The `other_answers` column, for the time-wise filter."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints, offsets_of
from stoke_prep.inputs import limits
from stoke_prep.inputs.graph import Graph
from stoke_prep.shards import Batch
from stoke_prep.trees import kernels
from stoke_prep.trees.index import Timeline, timeline

# N facts that share subject, relation and time have about N x N other answers. Where lists longer than the first number
# hold more than the second in one split, they are not stored, so that a build's cost stays linear.
_LONG_LIST, _LONG_LISTS_KEPT = 1024, 1 << 25


def too_many_to_store(bounds: Ints) -> NDArray[np.bool_]:
    """For each query of a split, from `OtherAnswers.bounds`."""
    long = bounds > _LONG_LIST
    return long if bounds[long].sum() > _LONG_LISTS_KEPT else np.zeros_like(long)


class OtherAnswers:
    """Finds the true answers to queries in every split. No row's inputs are built from what it holds."""

    def __init__(self, graph: Graph, indexed: Timeline | None, train: Ints) -> None:
        """`indexed` is `train` by relation, where that exists already."""
        sizes, held_out = (len(graph.entities), len(graph.relations)), [graph.facts["valid"], graph.facts["test"]]
        self._timelines = (
            indexed or timeline(train, *sizes, by_relation=True),
            timeline(np.concatenate(held_out), *sizes, by_relation=True),
        )

    def bounds(self, queries: Ints) -> Ints:
        """For each query, at least its number of other answers. A fact both in train and held out counts twice."""
        bounds = np.zeros(len(queries) + 1, np.int32)
        kernels.other_answers(*self._timelines, queries, bounds, np.empty(0, np.int32))
        remedy = "Choose a finer --granularity, or hold out fewer facts."
        limits.check("answers to one query", int(bounds.max()) + 1, limits.ANSWERS_TO_ONE_QUERY, remedy)
        limits.check("other answers in one split", int(bounds.sum()), limits.OTHER_ANSWERS_IN_A_SPLIT, remedy)
        return bounds[1:]

    def add_to(self, batch: Batch, queries: Ints, stored: NDArray[np.bool_]) -> Batch:
        """Rows that are not `stored` get none."""
        offsets = np.zeros(stored.sum() + 1, np.int32)
        answers = np.empty(self.bounds(queries[stored]).sum() + 1, np.int32)
        kernels.other_answers(*self._timelines, queries[stored], offsets, answers)
        return replace(
            batch, other_offsets=offsets[offsets_of(stored.astype(np.int32))], other_answers=answers[: offsets[-1]]
        )
