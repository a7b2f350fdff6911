"""Trees whose facts a user's own function chooses: `choose(query, facts)`, or `choose(query, facts, graph)`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any, NamedTuple

import numpy as np

from stoke_common.arrays import Ints, offsets_of
from stoke_common.console import StokeError, log
from stoke_common.facts import Columns
from stoke_common.own_code import name_of
from stoke_common.packed_ids import layer_time, pair_object, pair_relation
from stoke_prep.indexing.queries import NO_TRIPLE, Query, QueryColumns, has_left_out_triple
from stoke_prep.indexing.timeline import GraphIndex
from stoke_prep.trees.layout import ChosenBranches, TreeBuffers, lay_out_each


class OpenQuery(NamedTuple):
    """A query as a strategy sees it: without its answer."""

    subject: int
    relation: int
    time: int


@dataclass(frozen=True, eq=False)
class SubjectFacts(Columns):
    """The subject's facts that a query may see, inverses included, in order of time. The arrays are its own copies."""

    relation: Ints
    object: Ints
    time: Ints


class VisibleGraph:
    """The facts that one query may see."""

    def __init__(self, trees: "OwnTrees", query: Query) -> None:
        self._trees = trees
        self._query = query

    def facts_of(self, entity: int) -> SubjectFacts:
        """Return any entity's facts, in the form of the subject's. A train query's own is hidden from both its ends."""
        return self._trees.facts_of(self._query, entity)


Strategy = Callable[..., Iterable[int]]


def _takes_graph(choose: Strategy) -> bool:
    """Return whether the function takes the graph.

    A third parameter with a default is the function's own, unless it is called `graph`.
    """
    by_position = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [parameter for parameter in signature(choose).parameters.values() if parameter.kind in by_position]
    return len(parameters) > 2 and (parameters[2].name == "graph" or parameters[2].default is Parameter.empty)


class OwnTrees:
    """This builds trees by a user's function.

    `entity_id` and `relation_id` give the dataset's id for each number in the index.
    """

    def __init__(self, graph: GraphIndex, choose: Strategy, budget: int, entity_id: Ints, relation_id: Ints) -> None:
        index = graph.by_time
        self._choose = choose
        self._budget = budget
        self._num_entities = graph.num_entities
        self._entity_id = entity_id
        self._relation_id = relation_id
        self._first_fact = index.first_pair[index.first_layer]
        self._pair = index.pair
        self._time = np.repeat(layer_time(index.key), np.diff(index.first_pair))
        self._relation = relation_id[pair_relation(index.pair)].astype(np.int64)
        self._object = entity_id[pair_object(index.pair)].astype(np.int64)
        self._number_of_entity = np.argsort(entity_id)
        self._takes_graph = _takes_graph(choose)
        self._has_cut_a_tree = False

    def build(self, queries: QueryColumns, trees: TreeBuffers) -> None:
        had_cut_a_tree = self._has_cut_a_tree
        columns = [column.tolist() for column in queries]
        chosen = [self.chosen(Query(*row)) for row in zip(*columns, strict=True)]
        if self._has_cut_a_tree and not had_cut_a_tree:
            log.info("A tree keeps the first %d facts that the strategy returns (--budget).", self._budget)
        counts = np.array(list(map(len, chosen)), np.int64)
        facts = np.concatenate([np.empty(0, np.int64), *chosen])
        branches = ChosenBranches(self._time[facts] - np.repeat(queries.time, counts), self._pair[facts])
        offsets = offsets_of(counts)
        lay_out_each(queries, offsets[:-1], offsets[1:], branches, self._num_entities, trees)

    def visible(self, query: Query, entity: int) -> Ints:
        """Return the places in the index of the entity's facts that the query may see."""
        first, end = self._first_fact[entity : entity + 2].tolist()
        time = self._time[first:end]
        places = np.arange(first, first + time.searchsorted(query.cut, "right"))
        if query.left_out_triple == NO_TRIPLE:
            return places
        low, high = time[: len(places)].searchsorted([query.left_out_time, query.left_out_time + 1])
        is_left_out = has_left_out_triple(query, entity, self._pair[first + low : first + high])
        return np.delete(places, low + np.flatnonzero(is_left_out))

    def facts_of(self, query: Query, entity_id: int) -> SubjectFacts:
        if not (isinstance(entity_id, int | np.integer) and 0 <= entity_id < self._num_entities):
            raise StokeError(f"graph.facts_of takes an id from 0 to {self._num_entities - 1}, not {entity_id!r}.")
        return self._facts_at(self.visible(query, int(self._number_of_entity[entity_id])))

    def _facts_at(self, places: Ints) -> SubjectFacts:
        return SubjectFacts(self._relation.take(places), self._object.take(places), self._time.take(places))

    def _returned(self, query: Query) -> Ints:
        """Return the places of the facts that the strategy wants, the most wanted first."""
        places = self.visible(query, query.subject)
        shown = OpenQuery(int(self._entity_id[query.subject]), int(self._relation_id[query.relation]), query.time)
        graph = [VisibleGraph(self, query)] if self._takes_graph else []
        indexes = self._checked(self._choose(shown, self._facts_at(places), *graph), shown, len(places))
        return places[indexes]

    def chosen(self, query: Query) -> Ints:
        """Return the places of the query's branches, in order of time, and within a time as the strategy gave them."""
        wanted = self._returned(query)
        self._has_cut_a_tree |= len(wanted) > self._budget
        kept = wanted[: self._budget]
        return kept[self._time[kept].argsort(kind="stable")]

    def _checked(self, returned: Any, query: OpenQuery, count: int) -> Ints:
        is_listed = isinstance(returned, Iterable) and not isinstance(returned, np.ndarray)
        indexes = np.asarray(list(returned) if is_listed else returned)
        if indexes.shape == (0,):
            return indexes.astype(np.int64)
        if indexes.ndim != 1 or indexes.dtype.kind not in "iu":
            fault = "a mask (np.flatnonzero gives its indexes)" if indexes.dtype == bool else f"{returned!r:.60}"
        elif indexes.min() < 0 or indexes.max() >= count:
            fault = f"the index {indexes.min() if indexes.min() < 0 else indexes.max()}"
        elif len(set(indexes.tolist())) < len(indexes):
            fault = "an index twice"
        else:
            return indexes
        raise StokeError(
            f"--strategy {name_of(self._choose)} returned {fault} for {query}, which has {count} facts. It must return "
            "the indexes of the facts to keep, counted from 0, and each once."
        )
