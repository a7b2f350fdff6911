"""Building the candidates of queries about intervals, with the features that a definition names, as bytes."""

import numpy as np

from stoke_common.intervals import Intervals
from stoke_prep.indexing.compiling import PerThread
from stoke_prep.indexing.feature_bytes import StoredFeatures
from stoke_prep.indexing.queries import QueryColumns
from stoke_prep.shards import Candidates
from stoke_prep.walks.definition import FEATURES, QUERY_FEATURES, WalkDefinition
from stoke_prep.walks.edges import edges_of
from stoke_prep.walks.walking import WalkIndex, fill_candidates, new_workspace


class WalkBuilder:
    """The times of `intervals` are 0 or later. Several threads may call it at once."""

    def __init__(self, intervals: Intervals, num_entities: int, num_relations: int, definition: WalkDefinition) -> None:
        self._num_entities = num_entities
        self._rules = definition.rules._replace(pool=max(definition.rules.pool, definition.rules.of_relation + 1))
        self._index = WalkIndex(
            by_subject=edges_of(intervals, num_relations, "subject", num_entities),
            by_relation=edges_of(intervals, num_relations, "relation", 2 * num_relations),
            num_relations=num_relations,
        )
        self._stored = StoredFeatures(
            of_candidate=np.array([FEATURES.index(name) for name in definition.features], np.uint32),
            of_query=np.array([QUERY_FEATURES.index(name) for name in definition.query_features], np.uint32),
        )
        self._of_thread = PerThread()

    def build(self, queries: QueryColumns, asked: Intervals) -> Candidates:
        """Return the candidates of the queries. `asked` has the same queries, for their ends."""
        if not hasattr(self._of_thread, "workspace"):
            self._of_thread.workspace = new_workspace(self._num_entities, self._rules)
        room = len(asked) * self._rules.candidates
        out = Candidates(
            offsets=np.zeros(len(asked) + 1, np.int32),
            entity=np.empty(room, np.int32),
            features=np.empty((room, len(self._stored.of_candidate)), np.uint8),
            query_features=np.empty((len(asked), len(self._stored.of_query)), np.uint8),
        )
        # These are copies of one type, since Numba compiles again for a strided or read-only array.
        ends, bounds = (np.array(column, np.int64) for column in (asked.end, asked.bounds))
        fill_candidates(self._index, self._rules, self._stored, queries, ends, bounds, self._of_thread.workspace, out)
        return out._replace(entity=out.entity[: out.offsets[-1]], features=out.features[: out.offsets[-1]])
