"""Filling gaps in a user's facts with no run: `fast` is fitted on the spot, and set against the recency rule."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from stoke_apps.prediction.context import Context
from stoke_apps.prediction.fit_cache import Fit, cached_fit
from stoke_apps.prediction.loading import TOO_LARGE, TREE_BUDGET, LoadedModel
from stoke_apps.prediction.recency import RecencyRule
from stoke_common.arrays import Ints, slices
from stoke_common.console import log
from stoke_common.facts import Facts, Queries
from stoke_common.intervals import Intervals, answers_among, distinct
from stoke_common.task import Task
from stoke_prep.building.in_memory import InMemoryCatalog
from stoke_prep.shards import Batch, Catalog, RowSource
from stoke_prep.shards.manifest import TreeSettings, keys_of_interval_rows, keys_of_rows, unstored_splits
from stoke_prep.walks.definition import WalkDefinition
from stoke_train.config.presets import quick_fit_values
from stoke_train.config.settings import Execution, Settings
from stoke_train.counting.history import key_of
from stoke_train.evaluation.evaluate import rank_split
from stoke_train.interface import Model
from stoke_train.loading import blank_model
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import out_of_memory
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.training.keeping import Keeper
from stoke_train.training.loop import Loop

_STEPS = 200
_MOST_PASSES = 12  # over intervals, whose ranker would learn a few by heart
_MOST_HELD_OUT = 500  # facts, and never more than a tenth
_FEWEST_HELD_OUT = 20
_EXECUTION = Execution(eval_batch_size=128)


class FitRows(RowSource):
    """The `train` queries are in the order of training. `every_fact` has the answers to the `valid` ones."""

    def __init__(self, context: Context, train: Queries, valid: Queries, every_fact: Facts) -> None:
        self._context = context
        self._queries = {"train": train, "valid": valid}
        self._every_fact = every_fact
        num_relations = context.catalog.manifest.num_relations
        self._true_answers = answers_among(every_fact.in_both_directions(num_relations), valid.as_facts())
        self.manifest = replace(context.catalog.manifest, shards=unstored_splits(train=len(train), valid=len(valid)))

    def intervals(self, split: str | None = None) -> Intervals:
        """Return the intervals of all splits, which is what a filter asks for."""
        return Intervals.of(self._every_fact)

    def _rows(self, split: str, queries: Queries) -> Batch:
        return self._context.rows(queries, self.manifest.visibility.left_out(split, queries))

    def batches(
        self, split: str, batch_size: int = 512, *, seed: int | None = None, epoch: int = 0, start: int = 0
    ) -> Iterator[Batch]:
        queries = self._queries[split]
        return (self._rows(split, queries[part]) for part in slices(len(queries), batch_size)[start:])

    def select(self, split: str, rows: Ints) -> Iterator[Batch]:
        queries = self._queries[split][rows]
        others = self._true_answers.others(queries.as_facts())
        yield replace(self._rows(split, queries), other_offsets=others.offsets, other_answers=others.ids)


def gap_filler(loaded: LoadedModel) -> LoadedModel:
    """Return the names and facts of `loaded`, with a model of completion in place of the built-in forecaster."""
    tree = TreeSettings("wide", budget=TREE_BUDGET)
    of_rows = keys_of_rows(None, loaded.catalog.manifest.time)
    first_step = int(loaded.known.time.min())
    facts = distinct(loaded.known.shifted(-first_step)).shifted(first_step)
    if isinstance(facts, Intervals):
        of_rows = keys_of_interval_rows(WalkDefinition.for_facts(facts).manifest_keys())
    manifest = replace(loaded.catalog.manifest, tree=tree, task=Task.COMPLETE.value, horizon=None, **of_rows)
    catalog = InMemoryCatalog(manifest, loaded.catalog.entities, loaded.catalog.relations)
    hardware = replace(loaded.hardware(), cores=torch.get_num_threads())  # a fork has fewer than its parent
    settings = Settings.from_values(quick_fit_values(2 * len(facts), manifest))
    model: Model = RecencyRule(settings, catalog)
    held_out = min(_MOST_HELD_OUT, len(facts) // 10)
    if held_out < _FEWEST_HELD_OUT:
        log.info("There are too few facts to test a model on, so the recency rule fills the gaps.")
    else:
        recipe = [settings.values(), _STEPS, held_out, TREE_BUDGET, manifest.num_entities, manifest.num_relations]
        with out_of_memory(TOO_LARGE):
            fit = cached_fit(facts, recipe, lambda: _fit(catalog, settings, facts, held_out, hardware))
        if fit.weights:
            model = blank_model(settings, catalog)
            model.load_state_dict(fit.weights)
        model.temperature = fit.temperature
        log.info(
            "On %d held-out facts, a model fitted to the others has a filtered MRR of %.3f, and the recency rule %.3f. "
            "So the %s fills the gaps.",
            held_out,
            fit.mrr,
            fit.mrr_of_rule,
            "model" if fit.weights else "rule",
        )
    return replace(
        loaded,
        catalog=catalog,
        held_out=lambda: _split(facts, held_out, np.random.default_rng(settings.run.seed))[0],
        model_name="the recency rule" if isinstance(model, RecencyRule) else "a model fitted to these facts",
        make_context=lambda: Context(catalog, model.eval(), facts, hardware),
    )


def _split(facts: Facts, held_out: int, rng: np.random.Generator) -> tuple[Facts, Facts]:
    """Return the facts that are tested, and those that are trained on."""
    order = rng.permutation(len(facts))
    if isinstance(facts, Intervals):  # Two intervals of the same fact may overlap, and so give each other away.
        triples = key_of(facts)
        is_trained_on = ~np.isin(triples, triples[order[:held_out]])
        if is_trained_on.any():
            return facts[order[:held_out]], facts[is_trained_on]
    return facts[order[:held_out]], facts[order[held_out:]]


def _fit(catalog: Catalog, settings: Settings, facts: Facts, held_out: int, hardware: Hardware) -> Fit:
    """Train on all but some held-out facts, and rank those by the model and by the rule."""
    log.info(
        "Fitting a model to your %s different facts. It is kept, so later questions are quicker.", f"{len(facts):,}"
    )
    rng = np.random.default_rng(settings.run.seed)
    tested, trained_on = _split(facts, held_out, rng)
    with torch.random.fork_rng([hardware.device] if hardware.cuda else []):  # the caller's own draws stay as they were
        torch.manual_seed(settings.run.seed)
        context = Context(catalog, blank_model(settings, catalog), trained_on, hardware)
        rows = _rows_to_fit(context, tested, facts, rng)
        if catalog.manifest.has_candidates:
            context.model.start(rows)
        keeper = Keeper(context.model)
        loop = Loop(keeper, rows, _EXECUTION, ProcessGroup())
        loop.fit()
    rule = context.placed(RecencyRule(settings, catalog))
    of_rule = rank_split(rule, rows, "valid", _EXECUTION, ProcessGroup(), calibrate=True).metrics()
    of_model = loop.progress.best
    assert of_model is not None
    if of_model["mrr"] > of_rule["mrr"]:
        return Fit(keeper.best_weights, of_model["temperature"], of_model["mrr"], of_rule["mrr"])
    return Fit({}, of_rule["temperature"], of_model["mrr"], of_rule["mrr"])


def _rows_to_fit(context: Context, tested: Facts, every_fact: Facts, rng: np.random.Generator) -> FitRows:
    """Return one epoch of up to `_STEPS` batches, drawn from the context's facts, and both ends of each tested fact."""
    num_relations = context.catalog.manifest.num_relations
    train = context.facts.in_both_directions(num_relations)
    count = _STEPS * context.model.settings.run.batch_size
    if isinstance(train, Intervals):
        count = min(count, _MOST_PASSES * len(train))
    drawn = np.resize(rng.permutation(len(train)), count)
    valid = tested.in_both_directions(num_relations)
    return FitRows(context, train[drawn].as_queries(), valid.as_queries(), every_fact)
