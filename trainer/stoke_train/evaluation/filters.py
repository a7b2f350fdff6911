"""The one filter: which true answers are left out when a query's own is ranked."""

from collections.abc import Iterable
from functools import cached_property

from stoke_common.facts import Facts
from stoke_common.intervals import Holding
from stoke_common.true_answers import Lists, TrueAnswers
from stoke_common.values import one_of
from stoke_prep.shards import Batch, Catalog
from stoke_train.config.settings import FILTERS


class Filter:
    """`time` leaves out the answers of the query's own step, `static` those of any step, and `raw` none.

    Of an interval's query, `time` leaves each answer out by the share of the query's steps at which it holds.
    """

    def __init__(self, catalog: Catalog, name: str = "time") -> None:
        self.name = one_of("--filter", name, FILTERS)
        self._catalog = catalog
        self._is_by_shares = name == "time" and catalog.manifest.has_intervals

    def true_answers(self, asked: Facts | None, open_column: str = "object") -> TrueAnswers | Holding:
        """Look up what it leaves out, in the facts of every split. The arguments are those of `TrueAnswers`."""
        if self._is_by_shares and open_column == "object":
            return Holding(self._catalog.intervals().in_both_directions(self._catalog.manifest.num_relations))
        chunks: Iterable[Facts] = []
        if self.name != "raw":
            # A query for a subject asks for the object of an inverse. No relation or time is asked for in that way.
            chunks = map(Facts.from_array, self._catalog.fact_chunks(inverses=open_column == "object"))
        return TrueAnswers(chunks, asked, open_column, at_any_time=self.name == "static")

    def of_rows(self, batch: Batch) -> Lists:
        """Return what it leaves out for each row. Rows store that of the time-wise filter."""
        if self.name == "time" and not self._is_by_shares:
            return Lists(batch.other_offsets, batch.other_answers)
        return self._of_any_query.others(batch.queries.as_facts())

    @cached_property
    def _of_any_query(self) -> TrueAnswers | Holding:
        return self.true_answers(None)
