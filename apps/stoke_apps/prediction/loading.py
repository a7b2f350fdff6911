"""Putting a model together with the names and the facts that it predicts from.

The predictor, the audit and `stoke-forecast` all start here. All facts are read first, since they may bring new names,
and only then is the model made.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stoke_apps.prediction.context import Context
from stoke_common.console import and_more, log
from stoke_common.facts import Facts
from stoke_common.packed_ids import row_keys
from stoke_prep.building.in_memory import InMemoryCatalog, forecast_catalog
from stoke_prep.shards import Catalog, Manifest
from stoke_read.graph import Graph
from stoke_read.options import ReadOptions
from stoke_read.reading import read_graph
from stoke_read.sources import Source, find_source
from stoke_read.summary import Summary
from stoke_read.vocabulary import Vocabulary
from stoke_train.loading import best_model, built_in_model, model_class
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import out_of_memory
from stoke_train.variants.forecaster import built_in

CONTEXTS = ("all", "train")
_TREE_BUDGET = 64  # for the built-in model. It reads no tree, so only explanations need one.


@dataclass(frozen=True)
class LoadedModel:
    catalog: Catalog  # its names include the new ones that were read
    vocabulary: Vocabulary
    model_name: str
    data_name: str
    summary: Summary  # of what was read
    given: Graph | None  # the `facts`, as they were read
    to_judge: Facts | None
    make_context: Callable[[], Context]

    @cached_property
    def context(self) -> Context:
        """Made on first use, since it indexes the facts and may have to compile the kernels."""
        return self.make_context()


def load_model(
    run: Run | None,
    options: ReadOptions | None = None,
    *,
    facts: Source | None = None,
    context: str = "all",
    add_facts: Sequence[Source] = (),
    to_judge: Source | None = None,
    device: str = "auto",
    explains: bool = True,
) -> LoadedModel:
    """The model of `run` or, without one, the built-in model.

    Args:
        options: How all inputs are read.
        facts: The facts to predict from. The built-in model needs them, and for a run they replace its own.
        context: Which of a run's own facts to predict from: "all" or "train".
        add_facts: More facts to predict from.
        to_judge: Facts that are read under the same ids, but which the model does not see.
        explains: False saves the built-in model from building trees.
    """
    options, summary = options or ReadOptions(), Summary()

    def read(given: Source) -> Graph:
        if run and options.granularity not in (None, run.manifest.time.unit):
            log.warning("--granularity has no effect: the run's unit is the %s.", run.manifest.time.unit)
        found = vocabulary.facts(given, options)
        summary.extend(found.summary)
        return found

    source: Catalog
    given: Graph | None
    if run is None:
        given = read_graph(find_source(facts), options, to_forecast=True)
        source = forecast_catalog(given, options, built_in.newest().definition, _TREE_BUDGET if explains else 1)
        vocabulary = _vocabulary(source, grows=True)
        summary.extend(given.summary)
        known = [_all_facts(given)]
    else:
        source, vocabulary = run, _vocabulary(run, grows=model_class(run.settings, run.manifest).takes_new_names)
        given = None if facts is None else read(facts)
        known = [run.events(None if context == "all" else context) if given is None else _all_facts(given)]
    known += [_all_facts(read(more)) for more in add_facts]
    judged = None if to_judge is None else _all_facts(read(to_judge))
    catalog = InMemoryCatalog(source.manifest, vocabulary.entities, vocabulary.relations)

    def make_context() -> Context:
        with out_of_memory("The model and its facts do not fit. On a GPU, give --device cpu."):
            model = built_in_model(catalog) if run is None else best_model(run, catalog)
            return Context(catalog, model, _merged(known), Hardware.choose(device, "float32"))

    model_name = "the built-in model" if run is None else f"the run {run.folder}"
    data_name = _name_of_data(source.manifest) if given is None else given.title
    return LoadedModel(catalog, vocabulary, model_name, data_name, summary, given, judged, make_context)


def _vocabulary(catalog: Catalog, grows: bool) -> Vocabulary:
    axis, options = catalog.manifest.time, catalog.manifest.options
    return Vocabulary(catalog.entities, catalog.relations, axis, options, grows, of_run=isinstance(catalog, Run))


def _name_of_data(manifest: Manifest) -> str:
    files = list(manifest.inputs)
    if manifest.dataset or not files:
        return manifest.title
    return files[0] + and_more(len(files))


def _all_facts(graph: Graph) -> Facts:
    return Facts.concatenate(graph.facts.values())


def _merged(sources: Sequence[Facts]) -> Facts:
    """Sources may overlap, as two exports of one log do. So a fact counts as often as the source that has it most."""
    facts = Facts.concatenate(sources)
    if len(sources) == 1:
        return facts
    keys = row_keys(facts.shifted(-int(facts.time.min())).columns())
    _, first_rows, fact_of_row = np.unique(keys, return_index=True, return_inverse=True)
    ends = np.cumsum([len(source) for source in sources])
    in_each = [np.bincount(own, minlength=len(first_rows)) for own in np.split(fact_of_row, ends[:-1])]
    return facts[first_rows].repeated(np.max(in_each, axis=0))
