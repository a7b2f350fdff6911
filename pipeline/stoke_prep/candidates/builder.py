"""Building the candidates of queries, with the features that a definition names, as bytes."""

import numpy as np

from stoke_common.facts import Facts
from stoke_common.task import Visibility
from stoke_prep.candidates.choosing import choose_candidates
from stoke_prep.candidates.definition import CandidateDefinition, CandidateRules
from stoke_prep.candidates.describing import (
    describe_candidate,
    describe_earlier_answers,
    describe_pairs,
    describe_query,
    locate_candidates,
)
from stoke_prep.candidates.features import OF_CANDIDATE, OF_QUERY
from stoke_prep.candidates.grids import Grid, grids_of
from stoke_prep.candidates.index import CandidateIndex, candidate_index
from stoke_prep.candidates.pool import clear, empty_pool
from stoke_prep.candidates.stream_describing import (
    describe_activity,
    describe_contacts,
    describe_habits,
    describe_stream,
)
from stoke_prep.candidates.stream_index import clock_of, side_of
from stoke_prep.candidates.workspace import Workspace, most_candidates, new_workspace, with_ties
from stoke_prep.indexing.compiling import PerThread, entry_kernel
from stoke_prep.indexing.feature_bytes import StoredFeatures, store_as_bytes
from stoke_prep.indexing.queries import QueryColumns, query_at
from stoke_prep.indexing.timeline import GraphIndex, index_graph
from stoke_prep.shards import Candidates, StokeError


class CandidateBuilder:
    """This builds the candidates of queries. `graph` is the index of `facts`. Several threads may call it at once."""

    def __init__(
        self, facts: Facts, graph: GraphIndex, visibility: Visibility, definition: CandidateDefinition, week: int | None
    ) -> None:
        if not visibility.sees_only_the_past:  # the kernels count every age back from a query's cut
            raise StokeError("This release chooses candidates from a query's past alone. Upgrade stoke-tkg.")
        self._graph = graph
        self._rules = definition.rules
        if self._rules.counts_on_grids:
            self._grids = grids_of(facts.time)
        else:
            self._grids = [Grid(0, 1, last=int(facts.time.max()))]
        self._indexes = [_index_on(grid, facts, graph)._replace(week=grid.week(week)) for grid in self._grids]
        self._stored = StoredFeatures(
            of_candidate=np.array([OF_CANDIDATE.names.index(name) for name in definition.features], np.uint32),
            of_query=np.array([OF_QUERY.names.index(name) for name in definition.query_features], np.uint32),
        )
        self._of_thread = PerThread()

    def build(self, queries: QueryColumns) -> Candidates:
        grid_of_query = np.searchsorted([grid.last for grid in self._grids[:-1]], queries.cut)
        # One step's queries read much the same memory, so they are quicker one after another.
        order = np.lexsort((queries.subject, queries.cut))
        parts: list[Candidates] = []
        for number, (grid, index) in enumerate(zip(self._grids, self._indexes, strict=True)):
            rows = order[grid_of_query[order] == number]
            while len(rows) or not parts:
                left = QueryColumns(*(column[rows] for column in queries))
                parts.append(self._build_some(index, grid.queries(left)))
                rows = rows[len(parts[-1].query_features) :]
        return Candidates.concatenate(parts).take(np.argsort(order))

    def _build_some(self, index: CandidateIndex, queries: QueryColumns) -> Candidates:
        """Build the candidates of the first queries, as many as fit buffers of the usual size.

        That is all, unless many have a crowd.
        """
        if not hasattr(self._of_thread, "workspace"):
            self._of_thread.workspace = new_workspace(self._graph.num_entities, self._graph.num_relations, self._rules)
        count = len(queries.subject)
        room = count * with_ties(self._rules.candidates) + most_candidates(self._rules)
        out = Candidates(
            offsets=np.zeros(count + 1, np.int32),
            entity=np.empty(room, np.int32),
            features=np.empty((room, len(self._stored.of_candidate)), np.uint8),
            query_features=np.empty((count, len(self._stored.of_query)), np.uint8),
        )
        done = _fill_candidates(index, self._rules, self._stored, queries, self._of_thread.workspace, out)
        end = out.offsets[done]
        return Candidates(out.offsets[: done + 1], out.entity[:end], out.features[:end], out.query_features[:done])


def _index_on(grid: Grid, facts: Facts, graph: GraphIndex) -> CandidateIndex:
    if (grid.origin, grid.stride) == (0, 1) and grid.last == facts.time.max():
        return candidate_index(facts, graph)
    on_grid = grid.facts(facts)
    return candidate_index(on_grid, index_graph(on_grid, graph.num_entities, graph.num_relations))


@entry_kernel
def _fill_candidates(
    index: CandidateIndex,
    rules: CandidateRules,
    stored: StoredFeatures,
    queries: QueryColumns,
    work: Workspace,
    out: Candidates,
) -> int:
    """Fill `out` for as many of `queries` as it surely has room for, and return that number."""
    for row in range(len(queries.subject)):
        query = query_at(queries, row)
        start = out.offsets[row]
        if start + len(work.features) > len(out.entity):
            return row
        clock = clock_of(index.stream, query.time, query.cut, side_of(query.relation, index.num_relations))
        pool_size, count = choose_candidates(index, rules, work, query, clock)
        locate_candidates(index, work, query, count)
        for candidate in range(count):
            out.entity[start + candidate] = work.entity[work.chosen[candidate]]
            clear(work.feature_values[candidate])
            describe_candidate(index, rules, work, query, candidate)
            describe_activity(index, work, query, clock, candidate)
        describe_pairs(index, rules, work, query)
        describe_earlier_answers(index, rules, work, query)
        for is_out in (True, False):
            describe_contacts(index, rules, work, query, clock, is_out)
        describe_habits(index, rules, work, query, clock)
        describe_query(index, query, count, work.query_features[0])
        describe_stream(index, query, clock, work.query_features[0])

        store_as_bytes(work.query_feature_values[0], stored.of_query, out.query_features[row])
        for candidate in range(count):
            store_as_bytes(work.feature_values[candidate], stored.of_candidate, out.features[start + candidate])
        out.offsets[row + 1] = start + count
        empty_pool(work, pool_size)
    return len(queries.subject)
