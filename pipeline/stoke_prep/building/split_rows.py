"""The rows of a graph's splits, in row groups. They are written to shards, or ranked as they are built."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Bools, Ints, offsets_of, slices
from stoke_common.console import log
from stoke_common.facts import Facts, Queries
from stoke_common.task import Visibility
from stoke_prep.building.answers import OtherAnswers, OtherAnswersOfIntervals, too_many_to_store
from stoke_prep.rows import Definition, RowBuilder
from stoke_prep.shards import Batch
from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.trees.own import Strategy
from stoke_prep.walks.definition import WalkDefinition
from stoke_read.graph import Graph

ROWS_PER_GROUP = 16_384  # with candidates, a quarter as many
_VALUES_PER_GROUP = 1 << 22  # long trees and long lists of answers make for smaller groups
_VALUES_PER_CANDIDATE = 15  # about how many four-byte values its features weigh
_LONG_TREE = 1000


class RowGroup(NamedTuple):
    split: str
    numbers: Ints  # of its queries. Query 2i asks for the object of the split's fact i, and 2i + 1 for its subject.
    unlisted: Bools | None  # for each, whether it has too many other answers to store; None if the split gets none


class SplitRows:
    """A row for both directions of each fact of valid and test, and of `train_facts`.

    With a `definition`, rows have candidates. Up to `threads` threads may build at once.
    `choose` is the strategy, if it is a user's own.
    """

    def __init__(
        self,
        graph: Graph,
        train_facts: Facts,
        tree: TreeSettings,
        visibility: Visibility,
        definition: "Definition | None",
        threads: int,
        choose: Strategy | None = None,
    ) -> None:
        self._facts = graph.facts | {"train": train_facts}
        self._num_relations = len(graph.relations)
        self.visibility = visibility
        self._definition = definition
        self.has_candidates = definition is not None
        self.has_intervals = graph.has_whole_intervals
        self._builder = RowBuilder(
            graph.facts[visibility.split] if visibility.split else graph.events(),
            graph.entities,
            graph.relations,
            tree,
            visibility,
            definition,
            threads=threads,
            choose=choose,
            week=graph.time.week,
        )
        self.longest_tree = self._builder.longest_tree
        self._other_answers: OtherAnswers | OtherAnswersOfIntervals
        if self.has_intervals:
            self._other_answers = OtherAnswersOfIntervals(graph)
        elif visibility.sees_only_the_past:  # its index has other splits too, and other ids
            all_train = graph.facts["train"]
            first_step = train_facts.time.min(initial=graph.time.steps)
            self._other_answers = OtherAnswers(graph, all_train[all_train.time >= first_step])
        else:
            self._other_answers = OtherAnswers(graph, self._builder.graph.by_relation)
        _warn_of_long_trees(self._builder, graph)

    def count(self, split: str) -> int:
        return 2 * len(self._facts[split])

    def _queries(self, split: str, numbers: Ints) -> Queries:
        fact_number, asks_for_subject = np.divmod(numbers, 2)
        facts = self._facts[split][fact_number]
        pairs = zip(facts.columns(), facts.inverted(self._num_relations).columns(), strict=True)
        as_asked = [np.where(asks_for_subject, inverse, stated) for stated, inverse in pairs]
        return type(facts)(*as_asked).as_queries()

    def groups(self, split: str, seed: int = 0) -> list[RowGroup]:
        """Return the row groups of a split. `seed` shuffles train."""
        most_rows = ROWS_PER_GROUP // 4 if self.has_candidates else ROWS_PER_GROUP
        if self.has_intervals:
            most_rows //= 4  # Their rows have several times the candidates.
        most_rows = min(most_rows, _VALUES_PER_GROUP // self.longest_tree)
        numbers = np.arange(self.count(split), dtype=np.int32)
        # Train rows are never ranked, but a forecaster's loss leaves their other answers out too.
        has_other_answers = split != "train" or (self.has_candidates and not self.has_intervals)
        bounds = self._other_answers.bounds(self._queries(split, numbers)) if has_other_answers else None
        if split == "train":
            np.random.default_rng(seed).shuffle(numbers)
        if bounds is None:
            return [RowGroup(split, numbers[rows], None) for rows in slices(len(numbers), most_rows)]
        values = bounds[numbers].clip(max=_VALUES_PER_GROUP)
        unlisted = too_many_to_store(bounds)[numbers] & (not self.has_intervals)
        if self._definition and not isinstance(self._definition, WalkDefinition):
            # A query with many answers tends to have as many candidates.
            values = values + _VALUES_PER_CANDIDATE * np.minimum(values, self._definition.rules.crowd)
        edges = pairwise(_group_edges(values, most_rows))
        return [RowGroup(split, numbers[low:high], unlisted[low:high]) for low, high in edges]

    def build(self, group: RowGroup) -> Batch:
        queries = self._queries(group.split, group.numbers)
        batch = self._builder.build(queries, self.visibility.left_out(group.split, queries))
        return batch if group.unlisted is None else self._other_answers.add_to(batch, stored=~group.unlisted)


def _warn_of_long_trees(builder: RowBuilder, graph: Graph) -> None:
    """Warn of long trees before the work, from a sample."""
    if builder.longest_tree <= _LONG_TREE:
        return
    train = graph.facts["train"]
    lengths = builder.build(train[:: math.ceil(len(train) / 128)].as_queries()).lengths
    if lengths.max() > _LONG_TREE:
        log.warning(
            "These trees are long: about %.0f tokens on average, and %d or more at most, where the paper's have "
            "about 50. The build writes some %.0f million tokens, and an encoder's memory and time grow with the "
            "square of the length. Consider a lower --window, --facts-per-step or --budget.",
            lengths.mean(),
            lengths.max(),
            2e-6 * lengths.mean() * sum(map(len, graph.facts.values())),
        )


def _group_edges(values: Ints, most_rows: int) -> Iterator[int]:
    """Yield where each row group starts, and the last ends, for rows that hold so many `values` each."""
    before = offsets_of(values)
    row = 0
    while row < len(values):
        yield row
        first_too_many = int(np.searchsorted(before, before[row] + _VALUES_PER_GROUP, side="right")) - 1
        row = min(row + most_rows, first_too_many)
    yield row
