"""Ranking a split with one of our models."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from tqdm import tqdm

from stoke_common.arrays import Ints, slices
from stoke_common.console import log
from stoke_common.facts import Facts, Queries
from stoke_prep.shards import Batch, Catalog, RowSource, Shards, StokeError
from stoke_train.config.settings import Execution, split_options
from stoke_train.evaluation.baselines import check_room_for_baselines
from stoke_train.evaluation.breakdown import RankedQueries
from stoke_train.evaluation.calibration import TEMPERATURES, TopAnswers, top_answers
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.ranking import Ranking, check_ranked
from stoke_train.interface import Model
from stoke_train.loading import best_model, built_in_model, model_class
from stoke_train.own_model import ModelClass
from stoke_train.runs.folder import Run, Trained
from stoke_train.runs.lineage import Inheritance, Overlap, own_overlap
from stoke_train.runs.model_folder import open_trained
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import out_of_memory
from stoke_train.runtime.prefetch import in_threads
from stoke_train.runtime.team import Team, assemble

MOST_ROWS_VERIFIED = 2_000_000  # of a split, before the work. `stoke-prep verify` checks any number.
_MOST_AT_ONCE = 8  # each batch has its own scores in memory


def evaluate(
    run: str | os.PathLike[str] | None = None,
    split: str = "test",
    *,
    shards: str | os.PathLike[str] | RowSource | None = None,
    zero_shot: bool = False,
    filter: str = "time",
    protocol: str | None = None,
    negatives: str | os.PathLike[str] | None = None,
    keep_overlap: bool = False,
    no_baselines: bool = False,
    eval_limit: int | None = None,
    eval_batch_size: int | None = None,
    device: str = "auto",
    precision: str | None = None,
    model: ModelClass | str | None = None,
) -> Ranking:
    """Rank a split with a run's best weights, or with the built-in model. This is `stoke-eval`.

    Args:
        run: The folder that training wrote; or a model's folder, or its name on the Hugging Face hub.
        split: "valid" or "test".
        shards: The run's shards, if they have moved. A forecaster, a model folder and `zero_shot` take any graph's.
            A forecaster also takes what `stoke_prep.on_demand` returns, and then needs no stored shards.
        zero_shot: In place of a run: the built-in model, on forecast shards.
        filter: Which other true answers to leave out: "time" those of the query's step, "static" all, "raw" none.
        protocol: "tgb" ranks as TGB does: objects alone, or both ends on its `tkgl-*` sets.
        negatives: One of TGB's files of negative samples, which gives each query its candidates. It implies "tgb".
        keep_overlap: Also rank the facts that the model, or one that it started from, was trained on.
        no_baselines: You will not ask for the baselines, so a graph that is too large for them is not refused.
        eval_limit: Rank a seeded sample of so many queries.
        eval_batch_size: Queries ranked at once. By default 256.
        device: "auto", "cpu", "cuda" or "mps".
        precision: Of an encoder: "auto", "float32", "bfloat16" or "float16". By default the run's.
        model: If the run is of your own model: its class, or its name as "package.module:Class".
    """
    if bool(zero_shot) == (run is not None) or (zero_shot and shards is None):
        raise StokeError(
            "Give either --run, or --zero-shot for the built-in model with --shards, --dataset or --input."
        )
    options = {"eval_limit": eval_limit, "eval_batch_size": eval_batch_size, "device": device, "precision": precision}
    _, execution = split_options(options)
    opened = None if run is None else open_trained(run, on_the_hub=shards is not None)
    if opened is None and model is not None:
        raise StokeError("--zero-shot ranks the built-in model. Leave --model out.")
    model = opened.own_class(model) if opened else None
    data, overlap = _shards_for(opened, shards) if opened else (open_rows(shards or ""), Overlap())
    verify_split(data, split)
    asked = RankingProtocol.asked(data, split, filter, protocol, negatives)
    asked = replace(asked, overlap=checked_overlap(overlap, split, opened.name if opened else "", keep_overlap))
    if not no_baselines:
        check_room_for_baselines(data, "--no-baselines ranks the model alone.")
    with out_of_memory("The model does not fit on the device: give --device cpu."):
        network = best_model(opened, data, model) if opened else built_in_model(data)
        hardware = Hardware.choose(execution.device, precision or network.settings.run.precision)
        network.place(hardware, data.visible_fact_chunks())
    warn_of_precision(network, precision)
    with assemble(hardware) as team:
        ranking = rank_split(network, data, split, execution, team, protocol=asked)
    rows = sample(asked.rows(data, split), execution.eval_limit)
    return replace(ranking, _chance_error=partial(_chance_error, network, data, split, rows))


def _chance_error(model: Model, shards: RowSource, split: str, rows: Ints) -> float:
    from stoke_train.evaluation.chances import chance_error  # training does without it

    return chance_error(model, shards, split, rows)


def verify_split(rows: RowSource, split: str) -> None:
    check_ranked(rows, split)
    if isinstance(rows, Shards):
        rows.verify(most_rows=MOST_ROWS_VERIFIED, splits=[split])


def checked_overlap(overlap: Overlap, split: str, model: str, keep_overlap: bool) -> Overlap:
    """Return the overlap as it applies to a ranking of the split, and warn of it."""
    is_trained_on = overlap.is_trained_on.get(split)
    if is_trained_on is not None and is_trained_on.all() and not keep_overlap:
        raise StokeError(
            f"{model} was trained on all {len(is_trained_on):,} {split} facts, so none is left to rank. Build the "
            "shards with --extend and the earlier ones. --keep-overlap ranks these all the same."
        )
    overlap = replace(overlap, is_kept=keep_overlap)
    overlap.warn(model, (split,))
    return overlap


def open_rows(shards: str | os.PathLike[str] | RowSource) -> RowSource:
    return shards if isinstance(shards, RowSource) else Shards(shards)


def _shards_for(trained: Trained, given: str | os.PathLike[str] | RowSource | None) -> tuple[RowSource, Overlap]:
    """Return a run's own shards, unless its model has no weights for any one name. A model folder has none of its own.

    With them comes what the model has seen of their held-out facts.
    """
    holds_no_names = model_class(trained.settings).takes_new_relations
    folder = given.folder if isinstance(given, Shards) else given
    if isinstance(folder, RowSource):
        if not holds_no_names:
            raise StokeError(f"{trained.name} is no forecaster, so it is ranked on stored shards. Give --shards.")
    elif isinstance(trained, Run) and not (holds_no_names and folder and trained.how_shards_differ(Shards(folder))):
        own_shards = trained.shards(folder)
        return own_shards, own_overlap(trained, own_shards)
    if folder is None:
        raise StokeError(f"{trained.name} is a model without facts. Give the shards to rank it on, as --shards.")
    shards = open_rows(folder)
    if found := trained.differences(shards, "task", "horizon", *([] if holds_no_names else ["tree"])):
        raise StokeError(
            f"{shards.folder} holds other shards than {trained.name} can read ({'; '.join(found)}). Build them as its "
            "own were built."
        )
    log.info("%s was trained on %s, and is ranked on these shards as it is.", trained.name, trained.manifest.title)
    return shards, Inheritance.handed_down(trained, shards).overlap(shards)


def warn_of_precision(model: Model, precision: str | None) -> None:
    if precision not in (None, "auto", "float32") and not model.has_layers:
        log.warning("--precision %s has no effect: it belongs to the encoder, and this model has none.", precision)


@contextmanager
def sharing_cores(model: Model, training: bool = False) -> Iterator[int]:
    """Share the CPU out among the model's threads, and yield how many batches to work on at once."""
    if model.cpu_threads == 1 or not model.hardware.on_host:
        yield 1
        return
    cores = model.hardware.cores
    at_once = min(cores, _MOST_AT_ONCE)
    with model.hardware.threads(max(1, cores // (model.cpu_threads if training else at_once))):
        yield max(1, at_once // 2) if training else at_once


def rank_split(
    model: Model,
    shards: RowSource,
    split: str,
    execution: Execution,
    team: Team,
    between_batches: Callable[[], None] = lambda: None,
    calibrate: bool = False,
    protocol: RankingProtocol | None = None,
) -> Ranking:
    """Each query is ranked by exactly one process, and every process gets the whole result.

    With `calibrate`, a calibrated model's temperature is fitted to this split, in place of the model's own.
    """
    check_ranked(shards, split)
    protocol = protocol or RankingProtocol.of_all(shards)
    rows = sample(protocol.rows(shards, split), execution.eval_limit)
    calibrated = model.settings.run.calibrated
    size = min(execution.eval_batch_size, model.most_queries) * team.size
    # Each process fills in its own rows, and leaves the others at 0.
    ranks, described, first = np.zeros(len(rows)), [], 0
    temperatures = TEMPERATURES if calibrate else np.array([model.temperature])
    top = TopAnswers(np.zeros(len(rows)), np.zeros((len(rows) if calibrated else 0, len(temperatures))))

    def rank(group: Batch, first_row: int, chosen: Ints) -> None:
        if not len(chosen):
            return
        batch, own_rows = group.take(chosen), first_row + chosen
        scores = model.scores(batch, None, 1.0)
        ranks[own_rows] = protocol.ranks_of_rows(scores.logits, batch)
        if calibrated:
            top.came_true[own_rows], top.stated[own_rows] = top_answers(scores, batch, temperatures)

    with (
        out_of_memory("Lower --eval-batch-size."),
        sharing_cores(model) as workers,
        tqdm(total=len(rows), desc=split, unit=" queries", leave=False, disable=None if team.leads else True) as bar,
    ):
        for group in shards.select(split, rows):
            described.append(RankedQueries.of(group))
            order = np.argsort(model.ranking_order(group), kind="stable")
            batches = [order[part] for part in slices(len(group), size)]
            own_parts = [chosen[team.rank :: team.size] for chosen in batches]
            with closing(in_threads(partial(rank, group, first), own_parts, workers)) as finished:
                for chosen, _ in zip(batches, finished, strict=True):
                    bar.update(len(chosen))
                    between_batches()
            first += len(group)
    team.sum(torch.from_numpy(ranks))
    calibration = {}
    if calibrated:
        team.sum(torch.from_numpy(top.came_true))
        team.sum(torch.from_numpy(top.stated))
        temperature = top.fitted_temperature() if calibrate else model.temperature
        calibration = {"calibration_error": top.error(temperature, temperatures), "temperature": temperature}
    return Ranking(ranks, RankedQueries.concatenate(described), shards, split, protocol, calibration)


def sample(rows: Ints, limit: int | None) -> Ints:
    if limit is None or limit >= len(rows):
        return rows
    # One seed for all runs, so that they are compared on the same sample.
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), limit, replace=False))]


def queries_of_rows(shards: Catalog, split: str, rows: Ints) -> Queries:
    """Return the queries with these ascending numbers. They are picked a chunk at a time, to bound the memory."""
    parts = []
    for chunk in map(Facts.from_array, shards.fact_chunks(split)):
        queries = chunk.in_both_directions(shards.manifest.num_relations).as_queries()
        parts.append(queries[rows[rows < len(queries)]])
        rows = rows[rows >= len(queries)] - len(queries)
    return Queries.concatenate(parts)
