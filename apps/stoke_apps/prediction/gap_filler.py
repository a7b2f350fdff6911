"""Filling gaps in a user's facts with no run: `fast` is fitted on the spot, and set against the recency rule."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from stoke_apps.prediction.context import Context
from stoke_apps.prediction.fit_cache import Fit, cached_fit
from stoke_apps.prediction.loading import TOO_LARGE, TREE_BUDGET, LoadedModel
from stoke_apps.prediction.recency import RecencyRule
from stoke_common.arrays import Doubles, offsets_of, slices
from stoke_common.console import log
from stoke_common.facts import Facts
from stoke_common.packed_ids import distinct_rows
from stoke_common.task import Task
from stoke_prep.building.in_memory import InMemoryCatalog
from stoke_prep.shards import Catalog
from stoke_prep.shards.manifest import TreeSettings, no_candidates
from stoke_train.config.presets import quick_fit_values
from stoke_train.config.settings import Settings
from stoke_train.counting.history import History
from stoke_train.evaluation.calibration import TopAnswers, top_answers
from stoke_train.evaluation.evaluate import sharing_cores
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.interface import Model
from stoke_train.loading import blank_model
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import out_of_memory
from stoke_train.runtime.prefetch import in_threads, prefetch
from stoke_train.runtime.team import Team
from stoke_train.training.step import Stepper

_STEPS = 200
_MOST_HELD_OUT, _FEWEST_HELD_OUT = 500, 20  # facts, and never more than a tenth
_QUERIES_AT_ONCE = 128


class _Trial(NamedTuple):
    mrr: float
    temperature: float


def gap_filler(loaded: LoadedModel) -> LoadedModel:
    """The names and facts of `loaded`, with a model of completion in place of the built-in forecaster."""
    tree = TreeSettings("wide", budget=TREE_BUDGET)
    manifest = replace(loaded.catalog.manifest, tree=tree, task=Task.COMPLETE.value, horizon=None, **no_candidates())
    catalog = InMemoryCatalog(manifest, loaded.catalog.entities, loaded.catalog.relations)
    facts, hardware = Facts(*distinct_rows(loaded.known.columns())), loaded.hardware()
    settings = Settings.from_values(quick_fit_values(2 * len(facts)))
    model: Model = RecencyRule(settings, catalog)
    if (held_out := min(_MOST_HELD_OUT, len(facts) // 10)) < _FEWEST_HELD_OUT:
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
            "So the %s fills the gaps.", held_out, fit.mrr, fit.mrr_of_rule, "model" if fit.weights else "rule",
        )  # fmt: skip
    return replace(
        loaded,
        catalog=catalog,
        model_name="the recency rule" if isinstance(model, RecencyRule) else "a model fitted to these facts",
        make_context=lambda: Context(catalog, model.eval(), facts, hardware),
    )


def _fit(catalog: Catalog, settings: Settings, facts: Facts, held_out: int, hardware: Hardware) -> Fit:
    log.info("Fitting a model to your %s facts. It is kept, so later questions are quicker.", f"{len(facts):,}")
    rng = np.random.default_rng(settings.run.seed)
    tested, trained_on = (facts[rows] for rows in np.split(rng.permutation(len(facts)), [held_out]))
    with torch.random.fork_rng([hardware.device] if hardware.cuda else []):  # the caller's own draws stay as they were
        torch.manual_seed(settings.run.seed)
        context = Context(catalog, blank_model(settings, catalog), trained_on, hardware)
        _train(context, rng)
    truth = History(facts.in_both_directions(catalog.manifest.num_relations))
    of_model = _try(context, tested, truth)
    of_rule = _try(Context(catalog, RecencyRule(settings, catalog), trained_on, hardware), tested, truth)
    if of_model.mrr > of_rule.mrr:
        return Fit(context.model.cpu().state_dict(), of_model.temperature, of_model.mrr, of_rule.mrr)
    return Fit({}, of_rule.temperature, of_model.mrr, of_rule.mrr)


def _train(context: Context, rng: np.random.Generator) -> None:
    model, facts = context.model, context.facts.in_both_directions(context.catalog.manifest.num_relations)
    stepper, size = Stepper(model, _STEPS, 1, Team()), model.settings.run.batch_size
    drawn = np.resize(rng.permutation(len(facts)), (_STEPS, size))
    batches = enumerate(context.rows(facts[rows].as_queries(), left_out=facts[rows]) for rows in drawn)
    with (
        sharing_cores(model, training=True) as threads,
        closing(prefetch(lambda batch: stepper.prepare(batch[1], batch[0]), batches, threads)) as shares,
    ):
        for step, share in enumerate(tqdm(shares, "fitting", _STEPS, leave=False, disable=None, unit=" steps")):
            stepper(share, step)


def _try(context: Context, tested: Facts, truth: History) -> _Trial:
    """Rank both ends of each fact, less the other answers that are true at its step."""
    facts, model = tested.in_both_directions(context.catalog.manifest.num_relations), context.model
    of_query = truth.groups("subject", "relation")

    def rank(asked: Facts) -> tuple[Doubles, Doubles, Doubles]:
        row, places = of_query.members(asked, asked.time, asked.time)
        is_other = truth.facts.object[places] != asked.object[row]
        offsets, others = (
            offsets_of(np.bincount(row[is_other], minlength=len(asked))),
            truth.facts.object[places[is_other]],
        )
        batch = replace(context.rows(asked.as_queries()), other_offsets=offsets, other_answers=others)
        scores = model.scores(batch, None, 1.0)
        return RankingProtocol.of_all(context.catalog).ranks_of_rows(scores.logits, batch), *top_answers(scores, batch)

    parts = [facts[part] for part in slices(len(facts), min(_QUERIES_AT_ONCE, model.most_queries))]
    with sharing_cores(model) as threads, closing(in_threads(rank, parts, threads)) as ranked:
        ranks, came_true, stated = map(np.concatenate, zip(*ranked, strict=True))
    return _Trial(float((1 / ranks).mean()), TopAnswers(came_true, stated).fitted_temperature())
