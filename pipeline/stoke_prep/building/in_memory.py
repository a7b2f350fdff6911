"""Names and a manifest that stand in for a folder, where a model is used on facts of which nothing is written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from stoke_common.arrays import Ints
from stoke_common.facts import SPLITS
from stoke_common.task import Task
from stoke_prep.shards import FORMAT_VERSION, Catalog, Manifest
from stoke_prep.shards.manifest import TreeSettings, keys_of_rows
from stoke_read.graph import Graph
from stoke_read.options import ReadOptions


class InMemoryCatalog(Catalog):
    """A catalog of names alone. Its manifest is a copy of the one given, with the sizes of these names."""

    def __init__(self, manifest: Manifest, entities: Sequence[str], relations: Sequence[str]) -> None:
        self.entities = list(entities)
        self.relations = list(relations)
        self.manifest = replace(manifest, num_entities=len(entities), num_relations=len(relations))

    def fact_chunks(self, split: str | None = None, *, inverses: bool = False) -> Iterator[Ints]:
        return iter([])


def forecast_catalog(graph: Graph, options: ReadOptions, definition: Mapping[str, Any], budget: int) -> InMemoryCatalog:
    """Return a catalog as if `graph` had been built for forecasts of one step ahead, with wide trees of this budget.

    `definition` has the manifest's keys that define candidates and their features.
    """
    manifest = Manifest(
        dataset=None,
        num_entities=len(graph.entities),
        num_relations=len(graph.relations),
        tree=TreeSettings("wide", budget=budget),
        time=graph.time,
        inputs={},
        shards={split: [] for split in SPLITS},
        tables={},
        options=asdict(options),
        statistics={},
        synthetic=False,
        format_version=FORMAT_VERSION,
        task=Task.FORECAST.value,
        horizon=1,
        **keys_of_rows(definition, graph.time),
    )
    return InMemoryCatalog(manifest, graph.entities, graph.relations)
