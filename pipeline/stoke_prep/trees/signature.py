"""Shards know a user's strategy by what it does: they keep a digest of its trees on a small invented graph.

The graph follows from a manifest's sizes alone, so it is stored nowhere, and gives no fact away. It never changes.
"""

import hashlib

import numpy as np

from stoke_common.console import StokeError
from stoke_common.facts import Facts
from stoke_common.invented import numbers
from stoke_common.own_code import given_again, name_of
from stoke_prep.indexing.queries import NO_TRIPLE, Query
from stoke_prep.indexing.timeline import index_graph
from stoke_prep.shards import Manifest
from stoke_prep.trees.own import OwnTrees, Strategy

_FACTS = 600
_QUERIES = 12
# The invented graph has the first so many entities and relations.
_ENTITIES = 12
_RELATIONS = 3
_REACHES = (1, 3, 12, 100, 5000)  # a fact lies within one of these of the middle step


def signature(choose: Strategy, manifest: Manifest) -> str | None:
    """Return the digest, or None for a strategy that draws at random, or that fails on facts which it does not know."""
    try:
        first = _digest(choose, manifest)
        second = _digest(choose, manifest)
    except Exception:
        return None
    return first if first == second else None


def strategy_given_again(given: Strategy | str | None, manifest: Manifest, holder: str) -> Strategy:
    """Return the user's function that chose the manifest's trees. Refuse one that chooses others."""
    name = manifest.tree.own_strategy
    recorded = manifest.strategy_signature
    choose: Strategy = given_again("--strategy", given, name, holder, by_name=not recorded)
    if recorded and signature(choose, manifest) != recorded:
        raise StokeError(
            f"{holder} was made with --strategy {name}, and {name_of(choose)} now chooses other trees. Give the "
            "function as it was."
        )
    return choose


def _digest(choose: Strategy, manifest: Manifest) -> str:
    draw = numbers(0)
    steps = manifest.time.steps
    entities = min(_ENTITIES, manifest.num_entities)
    relations = min(_RELATIONS, manifest.num_relations)

    def fact() -> tuple[int, int, int, int]:
        reach = _REACHES[draw(len(_REACHES))]
        time = (steps // 2 + draw(2 * reach + 1) - reach) % steps
        return draw(1 + draw(entities)), draw(relations), draw(entities), time  # the first subjects are the busiest

    facts = Facts.from_rows(fact() for _ in range(_FACTS))
    graph = index_graph(facts, manifest.num_entities, manifest.num_relations)
    budget = manifest.tree.budget or 0
    trees = OwnTrees(graph, choose, budget, np.arange(manifest.num_entities), np.arange(2 * manifest.num_relations))
    chosen = []
    for subject, relation, _, time in facts[: _QUERIES // 2].in_both_directions(manifest.num_relations).rows():
        query = Query(subject, relation, time, int(manifest.visibility.cut(time)), NO_TRIPLE, NO_TRIPLE, NO_TRIPLE)
        chosen.append(trees.chosen(query).tolist())
    return hashlib.sha256(repr(chosen).encode()).hexdigest()[:16]
