"""The one builder of rows, for either task. The shards and prediction both come through here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from stoke_common import resources
from stoke_common.arrays import Ints
from stoke_common.facts import NO_FACT, Facts, Queries
from stoke_common.intervals import Intervals
from stoke_common.task import COMPLETION, Visibility
from stoke_prep import candidates
from stoke_prep.indexing.queries import query_columns
from stoke_prep.indexing.timeline import index_graph, objects_at
from stoke_prep.shards import FIRST_ENTITY, Batch, Catalog
from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.trees.builder import TreeBuilder
from stoke_prep.trees.own import OwnTrees, Strategy
from stoke_prep.walks.definition import WalkDefinition
from stoke_read.names import by_name

if TYPE_CHECKING:
    from stoke_prep.walks.builder import WalkBuilder

Definition: TypeAlias = "candidates.CandidateDefinition | WalkDefinition"  # of a row's candidates

# To index a fact, at the peak. They are a little less than most graphs take.
_BYTES_FOR_TREES = 75
_BYTES_FOR_CANDIDATES = 95


class _NameOrder:
    """Changes ids into their names' places in sorted order, and back.

    Trees break ties by id, and a given id can tell what happens later. So a forecast's rows are built on those places.
    """

    def __init__(self, entities: Sequence[str], relations: Sequence[str]) -> None:
        self.entity_id = by_name(entities)
        relation_id = by_name(relations)
        relation_id = np.concatenate([relation_id, relation_id + len(relations)])
        self.relation_id = relation_id
        self._entity_place = np.argsort(self.entity_id).astype(np.int32)
        self._relation_place = np.argsort(relation_id).astype(np.int32)
        tokens = [np.arange(FIRST_ENTITY), FIRST_ENTITY + self.entity_id, FIRST_ENTITY + len(entities) + relation_id]
        self._token_id = np.concatenate(tokens, dtype=np.int32)

    def to_places(self, facts: Facts) -> Facts:
        relation = np.where(facts.relation == NO_FACT, NO_FACT, self._relation_place[facts.relation])
        return Facts(self._entity_place[facts.subject], relation, self._entity_place[facts.object], facts.time)

    def to_ids(self, batch: Batch) -> Batch:
        """Return the batch with ids in its trees and its candidates."""
        by_id = batch.candidates and batch.candidates._replace(entity=self.entity_id[batch.candidates.entity])
        return replace(batch, tokens=self._token_id[batch.tokens], candidates=by_id)


class RowBuilder:
    """Builds from `facts`, whose times are 0 or later. Up to `threads` threads may call it at once.

    `visibility` says what a query may see. With a `definition`, rows have candidates beside their trees. Some of their
    features count a fact as often as `facts` repeats it. `choose` is the strategy, if it is a user's own, and `week`
    is as in a manifest.
    """

    def __init__(
        self,
        facts: Facts,
        entities: Sequence[str],
        relations: Sequence[str],
        tree: TreeSettings,
        visibility: Visibility = COMPLETION,
        definition: "Definition | None" = None,
        threads: int = 1,
        choose: Strategy | None = None,
        week: int | None = None,
    ) -> None:
        bytes_for_a_fact = _BYTES_FOR_TREES + (_BYTES_FOR_CANDIDATES if definition else 0)
        resources.check_memory(f"Indexing {len(facts):,} facts", len(facts) * bytes_for_a_fact)
        self._visibility = visibility
        self._name_order = _NameOrder(entities, relations) if visibility.sees_only_the_past else None
        facts = self._as_indexed(facts)
        self.graph = index_graph(facts.at_start, len(entities), len(relations))
        own_trees = self._own_trees(choose, tree.budget or 0) if choose else None
        self._trees = TreeBuilder(self.graph, int(facts.time.max(initial=0)) + 1, tree, threads, own_trees)
        self._candidates = None
        self._walks: WalkBuilder | None = None
        if isinstance(definition, WalkDefinition):
            from stoke_prep.walks import builder  # events do without its kernels

            self._walks = builder.WalkBuilder(Intervals.of(facts), len(entities), len(relations), definition)
        elif definition:
            self._candidates = candidates.CandidateBuilder(facts, self.graph, visibility, definition, week)

    def _own_trees(self, choose: Strategy, budget: int) -> OwnTrees:
        graph = self.graph
        order = self._name_order
        if order:
            return OwnTrees(graph, choose, budget, order.entity_id, order.relation_id)
        return OwnTrees(graph, choose, budget, np.arange(graph.num_entities), np.arange(2 * graph.num_relations))

    @classmethod
    def like(cls, catalog: Catalog, facts: Facts, choose: Strategy | None = None) -> "RowBuilder":
        """Return a builder that makes of `facts` the kind of rows that the catalog's manifest records."""
        manifest = catalog.manifest
        definition: Definition | None = None
        if manifest.has_intervals:
            definition = WalkDefinition.of(manifest)
        elif manifest.has_candidates:
            definition = candidates.CandidateDefinition.of(manifest)
        return cls(
            facts,
            catalog.entities,
            catalog.relations,
            manifest.tree,
            manifest.visibility,
            definition,
            choose=choose,
            week=manifest.week,
        )

    @property
    def longest_tree(self) -> int:
        return self._trees.longest

    def _as_indexed(self, facts: Facts) -> Facts:
        return facts if self._name_order is None else self._name_order.to_places(facts)

    def build(self, queries: Queries, left_out: Facts | None = None) -> Batch:
        """Return the rows of `queries`, without their other answers. Nothing else in a row depends on its answer.

        `left_out` gives for each query one indexed fact, from either end, or the relation NO_FACT. The tree is the one
        it would have had if that fact had never been. An interval is named by its start, and is left out whole.
        """
        if self._walks:
            queries = Intervals.of(queries.as_facts()).as_queries()
        indexed = self._as_indexed(queries.as_facts()).as_queries()
        left_out = None if left_out is None else self._as_indexed(left_out)
        columns = query_columns(indexed, left_out, self._visibility, self.graph.num_relations)
        batch = Batch(
            **{name: np.array(column, np.int32) for name, column in queries.by_name().items()},
            **self._trees.build(columns)._asdict(),
            other_offsets=np.zeros(len(queries) + 1, np.int32),
            other_answers=np.empty(0, np.int32),
            candidates=None if self._candidates is None else self._candidates.build(columns),
        )
        if self._walks:
            return replace(batch, candidates=self._walks.build(columns, Intervals.of(queries.as_facts())))
        return batch if self._name_order is None else self._name_order.to_ids(batch)

    def known_answers(self, queries: Queries) -> list[Ints]:
        """Return, for each query, the objects that the facts have at its own step. No model is given them."""
        indexed = self._as_indexed(queries.as_facts()).rows()
        answers = [objects_at(self.graph.by_relation, query.subject, query.relation, query.time) for query in indexed]
        return answers if self._name_order is None else [self._name_order.entity_id[objects] for objects in answers]
