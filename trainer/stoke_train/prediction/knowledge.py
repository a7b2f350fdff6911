"""A model, with the names and the facts that it predicts from: a run's, or a user's under the built-in model."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from stoke_common.arrays import Ints
from stoke_common.console import log
from stoke_prep.building.unbuilt import Unbuilt
from stoke_prep.inputs.files import find_source, several, stem
from stoke_prep.inputs.form import Form
from stoke_prep.inputs.questions import Vocabulary
from stoke_prep.inputs.reading import read_graph
from stoke_prep.inputs.summary import Summary
from stoke_prep.shards import Catalog, StokeError
from stoke_prep.trees.rows import can_repeat
from stoke_train.models.interface import Model
from stoke_train.models.loading import best_model, built_in_model
from stoke_train.runs.folder import Run


@dataclass
class Knowledge:
    catalog: Catalog
    model: Model
    model_name: str
    vocabulary: Vocabulary
    summary: Summary = field(default_factory=list)  # of what was read

    @classmethod
    def of_run(cls, folder: str | os.PathLike[str]) -> Self:
        run = Run(folder)
        if not can_repeat(run.manifest):
            raise StokeError(f"{run.folder} reads other features than this release makes. Upgrade stoke-tkg.")
        model = best_model(run)
        return cls(run, model, f"the run {run.folder}", Vocabulary(run, grows=model.takes_new_names))

    @classmethod
    def of_facts(cls, facts: Any, form: Form, budget: int = 64) -> Self:
        graph = read_graph(find_source(facts), form)
        catalog = Unbuilt(graph, form, budget)
        vocabulary = Vocabulary(catalog, grows=True, of_run=False)
        return cls(catalog, built_in_model(catalog), "the built-in model", vocabulary, graph.summary)

    def read(self, given: Any, form: Form) -> Ints:
        """More facts, under these ids. Their new names are added, where the model can take them."""
        catalog = self.catalog
        if isinstance(catalog, Run) and form.granularity not in (None, catalog.manifest.time.unit):
            log.warning("--granularity has no effect: the run's unit is the %s.", catalog.manifest.time.unit)
        facts, summary = self.vocabulary.facts(given, form)
        self.summary += summary
        sizes: dict[str, Any] = {"num_entities": len(catalog.entities), "num_relations": len(catalog.relations)}
        catalog.manifest = self.model.manifest = replace(catalog.manifest, **sizes)
        return facts


def input_paths(*inputs: Any) -> list[Path]:
    """The files that no output may replace."""
    paths = [Path(each) for given in inputs for each in several(given) if isinstance(each, str | os.PathLike)]
    return [file for path in paths for file in (_tables_in(path) if path.is_dir() else [path])]


def _tables_in(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if stem(file.name) != file.name]
