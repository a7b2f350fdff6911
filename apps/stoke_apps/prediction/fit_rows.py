"""The rows of a fit on the spot. They are built from a context as they are read, and never stored."""

from collections.abc import Iterator
from dataclasses import replace

from stoke_apps.prediction.context import Context
from stoke_common.arrays import Ints, slices
from stoke_common.facts import Facts, Queries
from stoke_common.intervals import Intervals, answers_among
from stoke_prep.shards import Batch, RowSource
from stoke_prep.shards.manifest import unstored_splits


class FitRows(RowSource):
    """The `train` queries are in the order of training. `every_fact` has the answers to the `valid` ones."""

    def __init__(self, context: Context, train: Queries, valid: Queries, every_fact: Facts) -> None:
        self._context = context
        self._queries = {"train": train, "valid": valid}
        self._every_fact = every_fact
        num_relations = context.catalog.manifest.num_relations
        self._true_answers = answers_among(every_fact.in_both_directions(num_relations), valid.as_facts())
        self.manifest = replace(context.catalog.manifest, shards=unstored_splits(train=len(train), valid=len(valid)))

    def intervals(self, split: str | None = None) -> Intervals:
        """Return those of all splits, which is what a filter asks for."""
        return Intervals.of(self._every_fact)

    def _rows(self, split: str, queries: Queries) -> Batch:
        return self._context.rows(queries, self.manifest.visibility.left_out(split, queries))

    def batches(
        self, split: str, batch_size: int = 512, *, seed: int | None = None, epoch: int = 0, start: int = 0
    ) -> Iterator[Batch]:
        queries = self._queries[split]
        return (self._rows(split, queries[part]) for part in slices(len(queries), batch_size)[start:])

    def select(self, split: str, rows: Ints) -> Iterator[Batch]:
        queries = self._queries[split][rows]
        others = self._true_answers.others(queries.as_facts())
        yield replace(self._rows(split, queries), other_offsets=others.offsets, other_answers=others.ids)
