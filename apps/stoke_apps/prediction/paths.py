"""The paths behind a guess about intervals: a few facts that lead from the subject to an answer, at about that time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoke_apps.prediction.context import Context
from stoke_common.facts import Fact, inverse_of
from stoke_common.intervals import Bounds, Intervals

_SHOWN = 3
_MOST_EDGES = 64  # of an entity, the nearest in time
_PACES_IN_AN_ERA = 15
_OF_ANOTHER_RELATION = 0.3  # what a fact counts for, beside one with the question's relation


@dataclass(frozen=True)
class Link:
    """One fact of a path.

    Attributes:
        subject, relation, object: The fact, in the direction in which it was stated.
        start, end: Its bounds, each of which may be "unknown". The end of one that still holds is None.
    """

    subject: str
    relation: str
    object: str
    start: str | None
    end: str | None


class _Path(NamedTuple):
    weight: float
    entities: tuple[int, ...]
    edges: tuple[int, ...]


class Paths:
    """Finds paths of up to four facts, by going two from each end. They are weighed much as the model's walks are."""

    def __init__(self, context: Context) -> None:
        self._catalog = context.catalog
        self._pace = context.catalog.manifest.candidates["pace"]
        edges = Intervals.of(context.facts).in_both_directions(self._catalog.manifest.num_relations)
        self._edges = edges[np.argsort(edges.subject, kind="stable")]

    def of(self, asked: Fact) -> tuple[tuple[Link, ...], ...]:
        """Return the weightiest paths from its subject to its object."""
        from_object = self._best_to_each(asked.object, asked)
        joined = {}
        for middle, there in self._best_to_each(asked.subject, asked).items():
            back = from_object.get(middle)
            if back is None or len(set(there.entities) & set(back.entities)) > 1:
                continue
            links = tuple(map(self._link, there.edges + back.edges[::-1]))
            joined[links] = there.weight * back.weight
        return tuple(sorted(filter(None, joined), key=joined.__getitem__, reverse=True)[:_SHOWN])

    def _best_to_each(self, start: int, asked: Fact) -> dict[int, _Path]:
        nowhere = _Path(1.0, (start,), ())
        of_one_fact = list(self._longer(nowhere, asked))
        of_two = [path for shorter in of_one_fact for path in self._longer(shorter, asked)]
        return {path.entities[-1]: path for path in sorted([nowhere, *of_one_fact, *of_two])}

    def _longer(self, path: _Path, asked: Fact) -> Iterator[_Path]:
        first, end = np.searchsorted(self._edges.subject, [path.entities[-1], path.entities[-1] + 1])
        edges = self._edges[first:end]
        num_relations = self._catalog.manifest.num_relations
        gap = np.maximum(edges.time - asked.time, asked.time - edges.end).clip(min=0) / self._pace
        weights = np.where(edges.bounds == Bounds.UNDATED, 0.1, (1 + gap / _PACES_IN_AN_ERA) ** -3)
        weights *= np.where(edges.relation % num_relations == asked.relation % num_relations, 1, _OF_ANOTHER_RELATION)
        weights /= np.sqrt(len(edges) + 1)
        for edge in np.argsort(-weights, kind="stable")[:_MOST_EDGES].tolist():
            entity = int(edges.object[edge])
            if entity not in path.entities:
                yield _Path(path.weight * weights[edge], (*path.entities, entity), (*path.edges, first + edge))

    def _link(self, edge: int) -> Link:
        catalog = self._catalog
        subject, relation, target, _ = self._edges.row(edge)
        if relation >= len(catalog.relations):
            subject, target = target, subject
            relation = inverse_of(relation, len(catalog.relations))
        start, end = self._edges.labels(edge, catalog.manifest.time)
        return Link(catalog.entities[subject], catalog.relations[relation], catalog.entities[target], start, end)
