"""Putting a model together with the names and the facts that it predicts from.

The predictor, the audit and `stoke-forecast` all start here. All facts are read first, since they may bring new names,
and only then is the model made. Torch and Numba are imported only then, since a forecast without a run needs neither.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from stoke_common.console import log
from stoke_common.facts import Facts
from stoke_common.intervals import Intervals
from stoke_common.own_code import given_again
from stoke_common.packed_ids import row_keys
from stoke_prep.building.in_memory import InMemoryCatalog, forecast_catalog
from stoke_prep.shards import Catalog, Manifest, StokeError
from stoke_read.graph import Graph
from stoke_read.intervals import at_each_step
from stoke_read.more_facts import read_more_facts
from stoke_read.options import LogOptions, ReadOptions
from stoke_read.reading import read_graph
from stoke_read.sources import Source, find_source
from stoke_read.summary import Summary
from stoke_read.vocabulary import Vocabulary
from stoke_train.runs.folder import Run, Trained
from stoke_train.variants.forecaster import built_in

if TYPE_CHECKING:
    from stoke_apps.prediction.context import Context
    from stoke_prep.trees.own import Strategy
    from stoke_train.own_model import ModelClass
    from stoke_train.runtime.hardware import Hardware

TREE_BUDGET = 64  # where there is no run. The built-in model reads no tree, but its explanations need one.
TOO_LARGE = "The model and its facts do not fit. On a GPU, give --device cpu."


@dataclass(frozen=True)
class LoadedModel:
    catalog: Catalog  # its names include the new ones that were read
    vocabulary: Vocabulary
    model_name: str
    data_name: str
    summary: Summary  # of what was read
    given: Graph | None  # the `facts`, as they were read
    known: Facts  # all that the model predicts from
    held_out: Callable[[], Facts | None]  # facts that the model was not trained on, if any are known to be so
    hardware: Callable[[], "Hardware"]  # chosen once, at the first call
    make_context: Callable[[], "Context"]

    @cached_property
    def context(self) -> "Context":
        """Return the context.

        It is made on first use, since it indexes the facts and may have to compile the kernels.
        """
        from stoke_train.runtime.memory import out_of_memory

        with out_of_memory(TOO_LARGE):
            return self.make_context()


def load_model(
    trained: Trained | None,
    options: ReadOptions | None = None,
    *,
    facts: Source | None = None,
    context: str = "all",
    add_facts: Sequence[Source] = (),
    device: str = "auto",
    explains: bool = True,
    model: "ModelClass | str | None" = None,
    strategy: "Strategy | str | None" = None,
) -> LoadedModel:
    """Return the model of a run or of a model folder or, without one, the built-in model.

    Args:
        options: How all inputs are read.
        facts: The facts to predict from. A run has its own, which these replace.
        context: Which of a run's own facts to predict from: "all" or "train".
        add_facts: More facts to predict from.
        explains: False saves the built-in model from building trees.
        model, strategy: The user's own code, if `trained` was made with it.
    """
    options = options or ReadOptions()
    summary = Summary()
    holder = trained.name if trained else "The built-in model"
    user_class = trained.own_class(model) if trained else given_again("--model", model, None, holder, by_name=True)
    choose = _strategy(strategy, trained, holder)
    if not isinstance(trained, Run):
        if facts is None:
            raise StokeError(f"{holder} holds no facts. Give it yours to predict from.")
        if context != "all":
            raise StokeError("--context train belongs to a run: your own facts have no splits.")

    def read(given: Source, may_be_none: bool = True) -> Graph:
        if trained and options.granularity not in (None, source.manifest.time.unit):
            log.warning("--granularity has no effect: the run's unit is the %s.", source.manifest.time.unit)
        graph = read_more_facts(vocabulary, given, options, may_be_none=may_be_none)
        summary.extend(graph.summary)
        return graph

    source: Catalog
    given: Graph | None
    if trained is None or not trained.entities:
        # No weight belongs to a name, so the names and the steps are the data's.
        is_a_log = isinstance(options, LogOptions)
        whole = replace(options, intervals="whole")  # Spans are unrolled later, for the forecaster alone.
        reading = whole if options.intervals == "span" and not is_a_log else options
        given = read_graph(find_source(facts), reading, to_forecast=True, unroll=is_a_log)
        if given.has_whole_intervals:
            reading = whole
        source = forecast_catalog(given, reading, built_in.newest().definition, TREE_BUDGET if explains else 1)
        if trained:
            source.manifest = _on_other_data(trained, source.manifest)
        vocabulary = _vocabulary(source, ("entity", "relation"), "the data")
        summary.extend(given.summary)
        known = [_all_facts(given)]
    else:
        from stoke_train.loading import model_class

        kind = model_class(trained.settings)
        source = trained
        takes_new = {"entity": kind.takes_new_entities, "relation": kind.takes_new_relations}
        grows = [sort_of_name for sort_of_name, is_taken in takes_new.items() if is_taken]
        vocabulary = _vocabulary(trained, grows, "the run" if isinstance(trained, Run) else "the model")
        if facts is None:
            given = None
            known = [trained.events(None if context == "all" else context)]
        else:
            given = read(facts, may_be_none=False)
            known = [_all_facts(given)]
    added = [_all_facts(read(more)) for more in add_facts]
    merged = _merged([*known, *added])
    catalog = InMemoryCatalog(source.manifest, vocabulary.entities, vocabulary.relations)

    @cache
    def hardware() -> "Hardware":
        from stoke_train.runtime.hardware import Hardware, keep_to_one_thread_if_forked

        keep_to_one_thread_if_forked()
        return Hardware.choose(device, "float32")

    def held_out() -> Facts | None:
        return trained.events("valid") if isinstance(trained, Run) else None

    def make_context() -> "Context":
        from stoke_apps.prediction.context import Context
        from stoke_train.loading import best_model, built_in_model

        network = built_in_model(catalog) if trained is None else best_model(trained, catalog, user_class)
        is_unrolled = isinstance(merged, Intervals) and not catalog.manifest.has_intervals
        seen = at_each_step(Intervals.of(merged))[1] if is_unrolled else merged
        return Context(catalog, network, seen, hardware(), choose)

    model_name = "the built-in model"
    if trained:
        model_name = f"the {'run' if isinstance(trained, Run) else 'model'} {trained.name}"
    data_name = _name_of_data(source.manifest) if given is None else given.title
    return LoadedModel(
        catalog=catalog,
        vocabulary=vocabulary,
        model_name=model_name,
        data_name=data_name,
        summary=summary,
        given=given,
        known=merged,
        held_out=held_out,
        hardware=hardware,
        make_context=make_context,
    )


def _strategy(given: "Strategy | str | None", trained: Trained | None, holder: str) -> "Strategy | None":
    if not (trained and trained.manifest.tree.own_strategy):
        given_again("--strategy", given, None, holder, by_name=True)  # refuses one that is given
        return None
    from stoke_prep.trees.signature import strategy_given_again  # it loads Numba

    return strategy_given_again(given, trained.manifest, holder)


def _on_other_data(trained: Trained, data: Manifest) -> Manifest:
    ours = trained.manifest
    if ours.time.unit != data.time.unit:
        log.warning(
            "%s learned distances in %ss, and your facts count %ss.", trained.name, ours.time.unit, data.time.unit
        )
    return replace(ours, dataset=None, synthetic=False, time=data.time, week=data.week, options=data.options)


def _vocabulary(catalog: Catalog, grows: Sequence[str], holder: str) -> Vocabulary:
    return Vocabulary(
        catalog.entities, catalog.relations, catalog.manifest.time, catalog.manifest.reading_options, grows, holder
    )


def _name_of_data(manifest: Manifest) -> str:
    files = list(manifest.inputs)
    if manifest.dataset or not files:
        return manifest.title
    return files[0] if len(files) == 1 else f"{len(files)} files"


def _all_facts(graph: Graph) -> Facts:
    return Facts.concatenate(graph.facts.values())


def _merged(sources: Sequence[Facts]) -> Facts:
    """Return the facts of all sources.

    Sources may overlap, as two exports of one log do. So a fact counts as often as the source that has it most.
    """
    if any(isinstance(source, Intervals) for source in sources):
        sources = list(map(Intervals.of, sources))
    facts = Facts.concatenate(sources)
    if len(sources) == 1:
        return facts
    keys = row_keys(facts.shifted(-int(facts.time.min())).columns())
    _, first_rows, fact_of_row = np.unique(keys, return_index=True, return_inverse=True)
    ends = np.cumsum([len(source) for source in sources])
    in_each = [np.bincount(of_source, minlength=len(first_rows)) for of_source in np.split(fact_of_row, ends[:-1])]
    return facts[first_rows].repeated(np.max(in_each, axis=0))
