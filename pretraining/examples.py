"""What the two networks learn from one invented graph."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pretraining.graphs import invented
from stoke_prep.building.answers import OtherAnswers
from stoke_prep.building.unbuilt import Unbuilt
from stoke_prep.inputs.graph import Graph
from stoke_prep.shards import Batch, both_directions
from stoke_prep.trees.rows import RowBuilder
from stoke_train.outlook.history import History, Past
from stoke_train.outlook.proposals import Wanted, propose

FALSE_KEPT = 0.15  # the share of the proposed facts that did not come true
_CUTS, _MOST_TRUE = 24, 200  # facts at one cut share their fate, so it is the cuts that must be many
_CUTS_BEFORE_ROWS = 4  # the shipped ranker follows from this order of the draws


class Lesson(NamedTuple):
    rows: Batch
    features: NDArray[np.float16]  # of whole facts
    came_true: NDArray[np.bool_]


def lesson(seed: int, facts: int, queries: int) -> Lesson:
    graph, rng = invented(seed, facts), np.random.default_rng([seed, 1])
    history = History(graph.facts["train"])
    cuts = [_whole_facts(history, rng) for _ in range(_CUTS_BEFORE_ROWS)]
    rows = _rows(graph, queries, rng)
    cuts += [_whole_facts(history, rng) for _ in range(_CUTS - _CUTS_BEFORE_ROWS)]
    return Lesson(rows, *map(np.concatenate, zip(*cuts, strict=True)))


def _rows(graph: Graph, count: int, rng: np.random.Generator) -> Batch:
    """Late queries are drawn more often, as users ask about the end of their data."""
    facts = graph.facts["train"]
    queries = both_directions(facts, len(graph.relations))
    weight = queries[:, 3] + 1.0
    queries = queries[np.sort(rng.choice(len(queries), min(count, len(queries)), False, weight / weight.sum()))]
    rows = RowBuilder(facts, graph.entities, graph.relations, Unbuilt(graph, budget=1).manifest.tree, 1).build(queries)
    return OtherAnswers(graph, None, facts).add_to(rows, queries, np.ones(len(queries), bool))


def _whole_facts(history: History, rng: np.random.Generator) -> tuple[NDArray[np.float16], NDArray[np.bool_]]:
    ahead = max(1, round((history.last + 1) / np.exp(rng.uniform(np.log(8), np.log(200)))))
    cut = int(rng.uniform(0.02, 1) ** 0.5 * (history.last - ahead))
    past = Past(history, cut, ahead)
    proposed = propose(past, Wanted(), 1500)
    came_true = history.came_true(proposed, cut, ahead)
    kept = rng.random(len(proposed)) < np.where(came_true, 1, FALSE_KEPT) * min(1, _MOST_TRUE / (1 + came_true.sum()))
    return past.features(proposed[kept]).astype(np.float16), came_true[kept]
