"""The `other_answers` column, for the time-wise filter."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from stoke_common import limits
from stoke_common.arrays import Bools, Ints, offsets_of
from stoke_common.facts import Facts, Queries
from stoke_common.intervals import Holding, Intervals
from stoke_common.packed_ids import pair_object
from stoke_prep.indexing.compiling import entry_kernel, kernel
from stoke_prep.indexing.timeline import Timeline, layers_between, timeline
from stoke_prep.shards import Batch
from stoke_read.graph import Graph

# N facts that share subject, relation and time have about N x N other answers. Where lists longer than the first number
# hold more than the second in one split, they are not stored, so that a build's cost stays linear.
_LONG_LIST = 1024
_LONG_LISTS_KEPT = 1 << 25


def too_many_to_store(bounds: Ints) -> Bools:
    """Return whether each query of a split has too many other answers to store, from `OtherAnswers.bounds`."""
    long = bounds > _LONG_LIST
    return long if bounds[long].sum() > _LONG_LISTS_KEPT else np.zeros_like(long)


class OtherAnswers:
    """Finds the true answers to queries in every split. No row's inputs are built from what it holds."""

    def __init__(self, graph: Graph, train: Facts | Timeline) -> None:
        """Index the answers.

        `train` has the train facts that can answer a query, or their timeline by relation if that exists already.
        """

        def indexed(facts: Facts) -> Timeline:
            return timeline(facts, len(graph.entities), len(graph.relations), by_relation=True)

        self._train = indexed(train) if isinstance(train, Facts) else train
        self._held_out = indexed(Facts.concatenate([graph.facts["valid"], graph.facts["test"]]))

    def bounds(self, queries: Queries) -> Ints:
        """Return, for each query, at least its number of other answers.

        A fact both in train and held out counts twice.
        """
        bounds = np.empty(len(queries), np.int32)
        _count_other_answers(self._train, self._held_out, _Asked.of(queries), bounds)
        remedy = "Choose a finer --granularity, or hold out fewer facts."
        limits.check("answers to one query", int(bounds.max(initial=0)) + 1, limits.ANSWERS_TO_ONE_QUERY, remedy)
        limits.check("other answers in one split", int(bounds.sum()), limits.OTHER_ANSWERS_IN_A_SPLIT, remedy)
        return bounds

    def add_to(self, batch: Batch, stored: Bools) -> Batch:
        """Return the batch with its other answers. Rows that are not `stored` get none."""
        queries = batch.queries[stored]
        offsets = np.zeros(len(queries) + 1, np.int32)
        answers = np.empty(self.bounds(queries).sum() + 1, np.int32)
        _list_other_answers(self._train, self._held_out, _Asked.of(queries), offsets, answers)
        stored_before = offsets_of(stored.astype(np.int32))
        return replace(batch, other_offsets=offsets[stored_before], other_answers=answers[: offsets[-1]])


class OtherAnswersOfIntervals:
    """Finds the true answers to queries about intervals. One is listed if it holds at any of the query's steps."""

    def __init__(self, graph: Graph) -> None:
        self._holding = Holding(Intervals.of(graph.events()).in_both_directions(len(graph.relations)))

    def bounds(self, queries: Queries) -> Ints:
        """Return, for each query, at least its number of other answers."""
        return self._holding.most_answers(queries.as_facts())

    def add_to(self, batch: Batch, stored: Bools) -> Batch:
        """Return the batch with its other answers. All rows are `stored`."""
        others = self._holding.others(batch.queries.as_facts())
        return replace(batch, other_offsets=others.offsets.astype(np.int32), other_answers=others.ids.astype(np.int32))


class _Asked(NamedTuple):
    """A kernel can take `Queries` in this form."""

    subject: Ints
    relation: Ints
    answer: Ints
    time: Ints

    @classmethod
    def of(cls, queries: Queries) -> Self:
        # Copies of one type, since Numba compiles again for a strided or read-only array.
        return cls(**{name: np.array(column, np.int64) for name, column in queries.by_name().items()})


@kernel
def _true_facts(index: Timeline, asked: _Asked, row: int) -> tuple[int, int]:
    """Return where a query's true answers start and end in `index.pair`."""
    low, high = layers_between(index, asked.subject[row], asked.relation[row], asked.time[row], asked.time[row])
    return index.first_pair[low], index.first_pair[high]


@entry_kernel
def _count_other_answers(train: Timeline, held_out: Timeline, asked: _Asked, counts: Ints) -> None:
    for row in range(len(asked.subject)):
        counts[row] = -1  # its own answer is among those counted
        for index in (train, held_out):
            first, end = _true_facts(index, asked, row)
            counts[row] += end - first


@entry_kernel
def _list_other_answers(train: Timeline, held_out: Timeline, asked: _Asked, offsets: Ints, others: Ints) -> None:
    """Merge each query's true answers from the two timelines, where they ascend, and leave out its own."""
    written = 0
    for row in range(len(asked.subject)):
        first, end = _true_facts(train, asked, row)
        left = train.pair[first:end]
        first, end = _true_facts(held_out, asked, row)
        right = held_out.pair[first:end]
        i = 0
        j = 0
        while i < len(left) or j < len(right):
            left_is_next = j == len(right) or (i < len(left) and left[i] <= right[j])
            pair = left[i] if left_is_next else right[j]
            if left_is_next:
                i += 1
            if j < len(right) and right[j] == pair:
                j += 1
            if pair_object(pair) != asked.answer[row]:
                others[written] = pair_object(pair)
                written += 1
        offsets[row + 1] = written
