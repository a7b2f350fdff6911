"""The `other_answers` column, for the time-wise filter."""

from dataclasses import replace

import numpy as np

from stoke_prep import kernels, limits
from stoke_prep.graph import Graph
from stoke_prep.index import Timeline, timeline
from stoke_prep.shards import Batch
from stoke_prep.shards.batch import Ints


class OtherAnswers:
    """Finds the true answers to held-out queries in every split. No tree is built from what it holds."""

    def __init__(self, graph: Graph, train_by_relation: Timeline) -> None:
        held_out = np.concatenate([graph.facts["valid"], graph.facts["test"]])
        self._timelines = (
            train_by_relation,
            timeline(held_out, len(graph.entities), len(graph.relations), by_relation=True),
        )

    def bounds(self, queries: Ints) -> Ints:
        """For each query, at least its number of other answers. A fact both in train and held out counts twice."""
        bounds = np.zeros(len(queries) + 1, np.int32)
        kernels.other_answers(*self._timelines, queries, bounds, np.empty(0, np.int32))
        remedy = "Choose a finer --granularity, or hold out fewer facts."
        limits.check("answers to one query", int(bounds.max()) + 1, limits.ANSWERS_TO_ONE_QUERY, remedy)
        limits.check("other answers in one split", int(bounds.sum()), limits.OTHER_ANSWERS_IN_A_SPLIT, remedy)
        return bounds[1:]

    def add_to(self, batch: Batch, queries: Ints) -> Batch:
        offsets = np.zeros(len(queries) + 1, np.int32)
        answers = np.empty(self.bounds(queries).sum() + 1, np.int32)
        kernels.other_answers(*self._timelines, queries, offsets, answers)
        return replace(batch, other_offsets=offsets, other_answers=answers[: offsets[-1]])
