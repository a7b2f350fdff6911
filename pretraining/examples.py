"""What the two networks learn from one invented graph."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pretraining.graphs import invented
from stoke_apps.forecasting.lists.event_features import Snapshot
from stoke_apps.forecasting.lists.listing import came_true
from stoke_apps.forecasting.lists.proposals import ListFilter, Proposer
from stoke_common.arrays import Bools
from stoke_common.task import Task, Visibility
from stoke_prep.building.answers import OtherAnswers
from stoke_prep.candidates.definition import CURRENT
from stoke_prep.rows import RowBuilder
from stoke_prep.shards import Batch
from stoke_prep.shards.manifest import TreeSettings
from stoke_read.graph import Graph
from stoke_train.counting.decayed import DecayedCounts
from stoke_train.counting.history import History

FALSE_KEPT = 0.15  # the fraction of the proposed facts that did not come true
# facts at one cut come true together, so it is the cuts that must be many
_CUTS = 24
_MOST_TRUE = 200


class WholeFacts(NamedTuple):
    """The proposed facts of one cut, for the network of chances."""

    feature_names: list[str]
    features: NDArray[np.float16]
    came_true: Bools


def ranker_examples(invent: Callable[[int, int], Graph], seed: int, facts: int, queries: int) -> Batch:
    return _rows(invent(seed, facts), queries, np.random.default_rng([seed, 1]))


def chance_examples(seed: int, facts: int) -> list[WholeFacts]:
    history = History(invented(seed, facts).facts["train"])
    rng = np.random.default_rng([seed, 2])
    return [_whole_facts(history, rng) for _ in range(_CUTS)]


def _rows(graph: Graph, count: int, rng: np.random.Generator) -> Batch:
    """Draw some rows of a graph. Late queries are drawn more often, as users ask about the end of their data."""
    facts = graph.facts["train"]
    queries = facts.in_both_directions(len(graph.relations)).as_queries()
    weight = queries.time + 1.0
    drawn = rng.choice(len(queries), min(count, len(queries)), replace=False, p=weight / weight.sum())
    no_tree = TreeSettings("wide", budget=1)
    one_step_ahead = Visibility(Task.FORECAST, horizon=1)
    builder = RowBuilder(facts, graph.entities, graph.relations, no_tree, one_step_ahead, CURRENT)
    rows = builder.build(queries[np.sort(drawn)])
    return OtherAnswers(graph, facts).add_to(rows, stored=np.ones(len(rows), bool))


def _whole_facts(history: History, rng: np.random.Generator) -> WholeFacts:
    ahead = max(1, round((history.last + 1) / np.exp(rng.uniform(np.log(8), np.log(200)))))
    cut = int(rng.uniform(0.02, 1) ** 0.5 * (history.last - ahead))
    past = Snapshot(DecayedCounts(history, cut, ahead))
    proposed = Proposer(past, ListFilter()).propose(1500)
    outcome = came_true(history, proposed, cut, ahead)
    kept = rng.random(len(proposed)) < np.where(outcome, 1, FALSE_KEPT) * min(1, _MOST_TRUE / (1 + outcome.sum()))
    features = past.features(proposed[kept])
    return WholeFacts(list(features), np.stack(list(features.values()), axis=1).astype(np.float16), outcome[kept])
