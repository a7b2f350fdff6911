"""Ranking a split with one of our models."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from stoke_common.arrays import Ints
from stoke_common.console import log
from stoke_prep.shards import Batch, Shards, StokeError, both_directions
from stoke_train.config.recipe import split_options
from stoke_train.config.settings import Execution
from stoke_train.evaluation.calibration import TEMPERATURES, TopAnswers, top_answers
from stoke_train.evaluation.filters import Filter
from stoke_train.evaluation.ranking import Ranking, check_ranked, describe, filtered_ranks
from stoke_train.features.sight import known_facts, left_out
from stoke_train.models.interface import Model
from stoke_train.models.loading import best_model, built_in_model
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import out_of_memory
from stoke_train.runtime.prefetch import in_threads, torch_threads
from stoke_train.runtime.team import Team, assemble

_MOST_AT_ONCE = 8  # each batch has its own scores in memory


def evaluate(
    run: str | os.PathLike[str] | None = None,
    split: str = "test",
    *,
    shards: str | os.PathLike[str] | None = None,
    zero_shot: bool = False,
    filter: str = "time",
    eval_limit: int | None = None,
    eval_batch_size: int | None = None,
    device: str = "auto",
    precision: str | None = None,
) -> Ranking:
    """Rank `split` with a run's best weights. `shards` is needed only if they have moved.

    With `zero_shot`, the built-in model ranks `shards`, and there is no run.
    """
    if bool(zero_shot) == (run is not None) or (zero_shot and shards is None):
        raise StokeError("Give either --run, or --shards with --zero-shot for the built-in model.")
    options = {"eval_limit": eval_limit, "eval_batch_size": eval_batch_size, "device": device, "precision": precision}
    _, execution = split_options(options)
    opened = None if run is None else Run(run)
    data = opened.shards(shards) if opened else Shards(shards or "")
    others = Filter(data, filter)
    with out_of_memory("The model does not fit on the device: give --device cpu."):
        model = best_model(opened) if opened else built_in_model(data)
        hardware = Hardware.choose(execution.device, precision or model.settings.run.precision)
        model.place(hardware, known_facts(data))
    warn_of_precision(model, precision)
    with assemble(hardware) as team:
        return rank_split(model, data, split, execution, team, filter=others)


def warn_of_precision(model: Model, precision: str | None) -> None:
    if precision not in (None, "auto", "float32") and not model.has_layers:
        log.warning("--precision %s has no effect: it belongs to the encoder, and this model has none.", precision)


@contextmanager
def sharing_cores(model: Model, training: bool = False) -> Iterator[int]:
    """Share the CPU out among the model's strands, and yield how many batches to work on at once."""
    if model.strands == 1 or not model.hardware.on_host:
        yield 1
        return
    cores = model.hardware.cores
    at_once = min(cores, _MOST_AT_ONCE)
    with torch_threads(max(1, cores // (model.strands if training else at_once))):
        yield max(1, at_once // 2) if training else at_once


def rank_split(
    model: Model,
    shards: Shards,
    split: str,
    execution: Execution,
    team: Team,
    between_batches: Callable[[], None] = lambda: None,
    calibrate: bool = False,
    filter: Filter | None = None,
) -> Ranking:
    """Each query is ranked by exactly one process, and every process gets the whole result.

    With `calibrate`, a calibrated model's temperature is fitted to this split, in place of the model's own.
    """
    check_ranked(shards, split)
    rows, filter = ranked_rows(shards, split, execution), filter or Filter(shards)
    calibrated = model.settings.run.calibrated or shards.manifest.horizon is not None
    width = 1 + calibrated * (1 + len(TEMPERATURES))  # a rank, then `top_answers`
    found, queries, first = np.zeros((len(rows), width)), np.empty((len(rows), 6), np.int32), 0
    size = min(execution.eval_batch_size, model.most_queries) * team.size

    def rank(group: Batch, chosen: Ints) -> NDArray[np.float64]:
        if not len(chosen):
            return np.empty((0, width))
        batch = group.take(chosen)
        scores = model.scores(batch, left_out(split, batch), 1.0)
        ranks = filtered_ranks(scores.logits, batch.answer, *filter.others(batch))[:, None]
        return np.hstack([ranks, top_answers(scores, batch)]) if calibrated else ranks

    with (
        out_of_memory("Lower --eval-batch-size."),
        sharing_cores(model) as workers,
        tqdm(total=len(rows), desc=split, unit=" queries", leave=False, disable=None if team.leads else True) as bar,
    ):
        for group in shards.select(split, rows):
            queries[first : first + len(group)] = describe(group)
            order = np.argsort(model.ranking_order(group), kind="stable")
            batches = [order[start : start + size] for start in range(0, len(group), size)]
            shares = [chosen[team.rank :: team.size] for chosen in batches]
            with closing(in_threads(partial(rank, group), shares, workers)) as results:
                for chosen, share, result in zip(batches, shares, results, strict=True):
                    found[first + share] = result
                    bar.update(len(chosen))
                    between_batches()
            first += len(group)
    found, calibration = team.sum(torch.from_numpy(found)).numpy(), {}
    if calibrated:
        top = TopAnswers(found[:, 1], found[:, 2:])
        temperature = top.fitted_temperature() if calibrate else model.temperature
        calibration = {"calibration_error": top.error(temperature), "temperature": temperature}
    return Ranking(found[:, 0].copy(), queries, shards, split, filter, calibration)


def ranked_rows(shards: Shards, split: str, execution: Execution) -> Ints:
    total = shards.manifest.rows(split)
    if execution.eval_limit is None or execution.eval_limit >= total:
        return np.arange(total)
    # One seed for all runs, so that they are compared on the same sample.
    return np.sort(np.random.default_rng(0).choice(total, execution.eval_limit, replace=False))


def ranked_queries(shards: Shards, split: str, execution: Execution) -> Ints:
    """[B, 4]: the queries of `ranked_rows`, picked a chunk at a time so that memory goes with the sample."""
    rows, parts = ranked_rows(shards, split, execution), []
    for chunk in shards.fact_chunks(split):
        queries = both_directions(chunk, shards.manifest.num_relations)
        parts.append(queries[rows[rows < len(queries)]])
        rows = rows[rows >= len(queries)] - len(queries)
    return np.concatenate(parts)
