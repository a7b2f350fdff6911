"""Which queries of a split are ranked, against whom, and which true answers are left out. B queries, E entities."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from torch import Tensor

from stoke_common.arrays import Bools, Doubles, Ints
from stoke_common.facts import Facts, Queries
from stoke_common.files import PathLike
from stoke_common.intervals import Holding
from stoke_common.options import one_of
from stoke_common.true_answers import Lists, TrueAnswers
from stoke_prep.shards import Batch, Catalog, StokeError
from stoke_train.config.settings import FILTERS
from stoke_train.evaluation.negatives import Negatives
from stoke_train.evaluation.ranks import DenseStandings, Standings, filtered_ranks, ranks_among
from stoke_train.runs.lineage import Overlap

_HEADERS_OF_TGB_2 = {"subject": "head", "relation": "relation_type", "object": "tail"}


class Filter:
    """A filter says which true answers are left out when a query's own is ranked.

    `time` leaves out the answers of the query's own step, `static` those of any step, and `raw` none.

    Of an interval's query, `time` leaves each answer out by the share of the query's steps at which it holds.
    """

    def __init__(self, catalog: Catalog, name: str = "time") -> None:
        self.name = one_of("--filter", name, FILTERS)
        self._catalog = catalog
        self._is_by_shares = name == "time" and catalog.manifest.has_intervals

    def true_answers(self, asked: Facts | None, open_column: str = "object") -> TrueAnswers | Holding:
        """Look up what is left out, in the facts of every split. The arguments are those of `TrueAnswers`."""
        if self._is_by_shares and open_column == "object":
            return Holding(self._catalog.intervals().in_both_directions(self._catalog.manifest.num_relations))
        chunks: Iterable[Facts] = []
        if self.name != "raw":
            # A query for a subject asks for the object of an inverse. No relation or time is asked for in that way.
            chunks = map(Facts.from_array, self._catalog.fact_chunks(inverses=open_column == "object"))
        return TrueAnswers(chunks, asked, open_column, at_any_time=self.name == "static")

    def of_rows(self, batch: Batch) -> Lists:
        """Return what is left out for each row. Under the time-wise filter, the rows themselves have that."""
        if self.name == "time" and not self._is_by_shares:
            return Lists(batch.other_offsets, batch.other_answers)
        return self._of_any_query.others(batch.queries.as_facts())

    @cached_property
    def _of_any_query(self) -> TrueAnswers | Holding:
        return self.true_answers(None)


def _is_knowledge_graph_of_tgb(catalog: Catalog) -> bool:
    """Return whether the facts came as those of a `tkgl-*` set do. TGB ranks both ends of these, among all entities.

    TGB's own file names decide, since its `thgl-*` sets may have the same columns. Other files go by their columns.
    """
    names = [*catalog.manifest.inputs, *(path.name for path in catalog.input_files)]
    if families := {match[1] for name in names if (match := re.search(r"\b(tkgl|thgl|tgbl)-", name))}:
        return families == {"tkgl"}
    headers = {role: header.strip().casefold() for role, header in catalog.manifest.headers.items()}
    return _HEADERS_OF_TGB_2.items() <= headers.items()


@dataclass(frozen=True)
class RankingProtocol:
    """A protocol says which queries are ranked, and against whom.

    By default both directions of each fact are ranked, among all entities but those that the filter leaves out.
    """

    filter: Filter
    name: str  # the same for rankings that compare
    objects_only: bool = False  # whether the queries for subjects are left out
    is_candidate: Bools | None = None  # [E], where not every entity is a candidate
    negatives: Negatives | None = None  # each query's own candidates, in place of those
    input_files: tuple[Path, ...] = ()  # the user's files that it was read from
    overlap: Overlap = field(default_factory=Overlap)  # the facts that the model was trained on

    @classmethod
    def of_all(cls, catalog: Catalog, filter: str = "time") -> Self:
        return cls(Filter(catalog, filter), filter)

    @classmethod
    def asked(cls, catalog: Catalog, split: str, filter: str, protocol: str | None, negatives: PathLike | None) -> Self:
        """Make the protocol from the flags of `stoke-eval`."""
        if protocol is None and negatives is None:
            return cls.of_all(catalog, filter)
        one_of("--protocol", "tgb" if protocol is None else protocol, ("tgb",))
        if not catalog.manifest.visibility.sees_only_the_past:
            raise StokeError("TGB's protocol ranks forecasts. Build with --task forecast --split-by tgb.")
        if filter != "time":
            raise StokeError("TGB's protocol leaves out the true answers of the query's own time. Leave --filter out.")
        is_ever_object = np.zeros(catalog.manifest.num_entities, bool)
        for facts in map(Facts.from_array, catalog.fact_chunks()):
            is_ever_object[facts.object] = True
        tgb = cls(Filter(catalog), "tgb", objects_only=True, is_candidate=is_ever_object)
        if negatives is None:
            return cls(Filter(catalog), "tgb, both ends") if _is_knowledge_graph_of_tgb(catalog) else tgb
        file = Negatives(Path(negatives), catalog, split)
        return replace(
            tgb,
            name=f"tgb, negatives {file.id}",
            objects_only=not file.has_subjects,
            is_candidate=None if file.has_subjects or file.lists_answers else is_ever_object,
            negatives=None if file.lists_answers else file,
            input_files=(Path(negatives),),
        )

    @property
    def directions(self) -> str:
        """Return which ends of a fact are asked for."""
        return "object" if self.objects_only else "both"

    def rows(self, catalog: Catalog, split: str) -> Ints:
        """Return the rows of the split that are ranked. Even rows ask for objects."""
        rows = np.arange(0, catalog.manifest.rows(split), 2 if self.objects_only else 1)
        return self.overlap.ranked(split, rows)

    def ranks(self, standings: Standings, queries: Queries, other_answers: Lists) -> Doubles:
        """Return each query's rank. `other_answers` are what the filter leaves out."""
        if self.negatives:
            return ranks_among(standings, self.negatives.of(queries))
        return filtered_ranks(standings, other_answers, self.is_candidate)

    def ranks_of_rows(self, scores: Tensor, batch: Batch) -> Doubles:
        """Return [B], from scores of [B, E]."""
        return self.ranks(DenseStandings(scores, batch.answer), batch.queries, self.filter.of_rows(batch))
