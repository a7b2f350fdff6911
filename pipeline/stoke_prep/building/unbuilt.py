"""A graph that stands in for a forecast's shards, with nothing written."""

from collections.abc import Iterator
from dataclasses import asdict

from stoke_common.arrays import Ints
from stoke_prep.inputs.form import Form
from stoke_prep.inputs.graph import Graph
from stoke_prep.shards import Catalog, Manifest
from stoke_prep.shards.manifest import SPLITS, TreeSettings
from stoke_prep.trees.rows import DEFINITION


class Unbuilt(Catalog):
    """All its facts count as train. The forecaster reads no tree, so `budget` matters to explanations alone."""

    def __init__(self, graph: Graph, form: Form | None = None, budget: int = 64) -> None:
        self.entities, self.relations = list(graph.entities), list(graph.relations)
        self._facts = list(graph.facts.values())
        self.manifest = Manifest(
            dataset=None,
            num_entities=len(graph.entities),
            num_relations=len(graph.relations),
            tree=TreeSettings("wide", budget=budget),
            time=graph.time,
            inputs={},
            shards={split: [] for split in SPLITS},
            tables={},
            options=asdict(form or Form()),
            task="forecast",
            horizon=1,
            **DEFINITION,
        )

    def fact_chunks(self, split: str | None = None) -> Iterator[Ints]:
        return iter(self._facts if split in (None, "train") else [])
