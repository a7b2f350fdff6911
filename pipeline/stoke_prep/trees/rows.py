"""Whole rows for either task. The shards and prediction both come through here."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoke_common.arrays import Ints
from stoke_prep.inputs.names import by_name
from stoke_prep.shards import FIRST_ENTITY, Batch, Candidates, Manifest
from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.trees import candidates
from stoke_prep.trees.builder import TreeBuilder, query_rows
from stoke_prep.trees.features import FEATURES, QUERY_FEATURES
from stoke_prep.trees.index import objects_at
from stoke_prep.trees.past import OLDEST, index_past
from stoke_prep.trees.sight import sees_ahead

_LIMITS = (
    "CANDIDATES", "SHORTLIST", "VIAS", "CROWD", "MOST_LIFT",
    "OF_SUBJECT", "OF_ASKED", "OF_VIA", "OF_RELATION", "OF_CANDIDATE",
)  # fmt: skip
# The keys of a manifest that say how a forecast's candidates were made. A change to a formula raises the revision.
DEFINITION: dict[str, Any] = {
    "features": list(FEATURES),
    "query_features": list(QUERY_FEATURES),
    "candidates": {"revision": 1} | {name.lower(): getattr(candidates, name) for name in _LIMITS},
}


def can_repeat(manifest: Manifest) -> bool:
    """Whether this release would give its rows the same candidates and features."""
    return manifest.horizon is None or all(getattr(manifest, key) == value for key, value in DEFINITION.items())


class RowBuilder:
    """Builds from `facts`, [F, 4], with times from 0. Up to `threads` threads may call it at once."""

    def __init__(
        self,
        facts: Ints,
        entities: Sequence[str],
        relations: Sequence[str],
        tree: TreeSettings,
        horizon: int | None,
        threads: int = 1,
    ) -> None:
        self._horizon, self._sizes, self._local = horizon, (len(entities), len(relations)), threading.local()
        self._ids: Ints | None = None
        if horizon is not None:
            # Trees break ties by id, and a given id can tell what happens later. So they are built on names' ranks.
            entity, relation = by_name(entities), by_name(relations) + FIRST_ENTITY + len(entities)
            self._ids = np.concatenate(
                [np.arange(FIRST_ENTITY), entity + FIRST_ENTITY, relation, relation + len(relations)], dtype=np.int32
            )
            self._ranks = np.argsort(self._ids).astype(np.int32)
            facts = self._renumbered(facts, self._ranks)
        self.trees = TreeBuilder(facts, *self._sizes, tree, threads, horizon)
        if horizon is not None:
            self._past = index_past(facts, self.trees.by_time, self.trees.by_relation, len(relations))

    def _renumbered(self, facts: Ints, tokens: Ints) -> Ints:
        """`tokens` has each token's new value. A relation of -1 stays."""
        first = np.array([FIRST_ENTITY, FIRST_ENTITY + self._sizes[0], FIRST_ENTITY], np.int32)
        renumbered = facts.astype(np.int32)
        renumbered[:, :3] = np.where(facts[:, :3] < 0, -1, tokens[facts[:, :3] + first] - first)
        return renumbered

    def build(self, queries: Ints, without: Ints | None = None) -> Batch:
        """As `TreeBuilder.build`. In a forecast, rows have their candidates too."""
        if self._ids is None:
            return self.trees.build(queries, without)
        ranked = self._renumbered(queries, self._ranks)
        without = None if without is None else self._renumbered(without, self._ranks)
        batch, found = self.trees.build(ranked, without), self._candidates(query_rows(ranked, without))
        subject, relation, answer, _ = np.array(queries.T, np.int32, order="C")
        found = found._replace(entity=self._ids[found.entity + FIRST_ENTITY] - FIRST_ENTITY)
        return replace(
            batch, subject=subject, relation=relation, answer=answer, tokens=self._ids[batch.tokens], candidates=found
        )

    def known_answers(self, query: Ints) -> Ints:
        """The objects that the facts have at the query's own step. No model is given them."""
        subject, relation, _, time = (
            query if self._ids is None else self._renumbered(query[None], self._ranks)[0]
        ).tolist()
        found = objects_at(self.trees.by_relation, subject, relation, time)
        return found if self._ids is None else self._ids[found + FIRST_ENTITY] - FIRST_ENTITY

    def _candidates(self, queries: Ints) -> Candidates:
        if not hasattr(self._local, "work"):
            self._local.work = candidates.Work(
                place=np.zeros(self._sizes[0], np.int32),
                entity=np.empty(candidates.POOL, np.int32),
                pool=np.empty((candidates.POOL, candidates.COLUMNS)),
                scores=np.empty(candidates.POOL, np.float32),
                heap=np.empty(candidates.SHORTLIST, np.float32),
                lift=np.empty(2 * self._sizes[1]),
                prompt=np.empty(2 * self._sizes[1]),
                steps=np.zeros((OLDEST + 1, 2)),
                chosen=np.empty((candidates.MOST, len(FEATURES))),
                of_query=np.empty(len(QUERY_FEATURES)),
            )
        parts: list[Candidates] = []
        while not parts or len(queries):
            room = len(queries) * candidates.CANDIDATES * 3 // 2 + candidates.MOST
            rows = candidates.Rows(
                np.zeros(len(queries) + 1, np.int32),
                np.empty(room, np.int32),
                np.empty((room, len(FEATURES)), np.uint8),
                np.empty((len(queries), len(QUERY_FEATURES)), np.uint8),
            )
            done = candidates.fill_candidates(self._past, queries, sees_ahead(self._horizon), self._local.work, rows)
            end, queries = rows.offsets[done], queries[done:]
            parts.append(
                Candidates(
                    rows.offsets[: done + 1], rows.candidates[:end], rows.features[:end], rows.query_features[:done]
                )
            )
        return Candidates.concatenate(parts)
