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
from stoke_common.options import takes
from stoke_prep.shards import Batch, Catalog, RowSource, Shards, StokeError
from stoke_train.config.ranking import EvaluateOptions
from stoke_train.config.settings import Execution, split_options
from stoke_train.evaluation.baselines import check_room_for_baselines
from stoke_train.evaluation.breakdown import RankedQueries
from stoke_train.evaluation.calibration import TEMPERATURES, TopAnswers, top_answers
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.ranking import Ranking, check_ranked
from stoke_train.interface import Model
from stoke_train.loading import best_model, built_in_model, model_class
from stoke_train.runs.folder import Run, Trained
from stoke_train.runs.lineage import Inheritance, Overlap, own_overlap
from stoke_train.runs.model_folder import open_trained
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import out_of_memory
from stoke_train.runtime.prefetch import in_threads
from stoke_train.runtime.process_group import ProcessGroup, process_group

MOST_ROWS_VERIFIED = 2_000_000  # of a split, before the work. `stoke-prep verify` checks any number.
_MOST_AT_ONCE = 8  # each batch has its own scores in memory


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Ranking:
    """Rank a split with a run's best weights, or with the built-in model. This is `stoke-eval`."""
    _check_has_one_model(options)
    _, execution = split_options(
        {name: getattr(options, name) for name in ("eval_limit", "eval_batch_size", "device", "precision")}
    )
    if options.run is None:
        trained = None
        user_class = None
        shards = open_rows(options.shards or "")
        overlap = Overlap()
    else:
        trained = open_trained(options.run, on_the_hub=options.shards is not None)
        user_class = trained.own_class(options.model)
        shards, overlap = _shards_for(trained, options.shards)

    split = options.split
    verify_split(shards, split)
    protocol = RankingProtocol.asked(shards, split, options.filter, options.protocol, options.negatives)
    overlap = checked_overlap(overlap, split, trained.name if trained else "", options.keep_overlap)
    protocol = replace(protocol, overlap=overlap)
    if not options.no_baselines:
        check_room_for_baselines(shards, "--no-baselines ranks the model alone.")

    with out_of_memory("The model does not fit on the device: give --device cpu."):
        model = best_model(trained, shards, user_class) if trained else built_in_model(shards)
        hardware = Hardware.choose(execution.device, options.precision or model.settings.run.precision)
        model.place(hardware, shards.visible_fact_chunks())
    warn_of_precision(model, options.precision)
    with process_group(hardware) as processes:
        ranking = rank_split(model, shards, split, execution, processes, protocol=protocol)
    rows = sample(protocol.rows(shards, split), execution.eval_limit)
    return replace(ranking, _chance_error=partial(_chance_error, model, shards, split, rows))


def _check_has_one_model(options: EvaluateOptions) -> None:
    has_run = options.run is not None
    if bool(options.zero_shot) == has_run or (options.zero_shot and options.shards is None):
        raise StokeError(
            "Give either --run, or --zero-shot for the built-in model with --shards, --dataset or --input."
        )
    if not has_run and options.model is not None:
        raise StokeError("--zero-shot ranks the built-in model. Leave --model out.")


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
    if differences := trained.differences(shards, "task", "horizon", *([] if holds_no_names else ["tree"])):
        raise StokeError(
            f"{shards.folder} holds other shards than {trained.name} can read ({'; '.join(differences)}). "
            "Build them as its own were built."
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
    processes: ProcessGroup,
    between_batches: Callable[[], None] = lambda: None,
    calibrate: bool = False,
    protocol: RankingProtocol | None = None,
) -> Ranking:
    """Rank a split. Each query is ranked by exactly one process, and every process gets the whole result.

    With `calibrate`, a calibrated model's temperature is fitted to this split, in place of the model's own.
    """
    check_ranked(shards, split)
    protocol = protocol or RankingProtocol.of_all(shards)
    rows = sample(protocol.rows(shards, split), execution.eval_limit)
    calibrated = model.settings.run.calibrated
    size = min(execution.eval_batch_size, model.most_queries) * processes.size
    # Each process fills in its own rows, and leaves the others at 0.
    ranks = np.zeros(len(rows))
    ranked_queries = []
    first_row = 0
    temperatures = TEMPERATURES if calibrate else np.array([model.temperature])
    rows_to_calibrate = len(rows) if calibrated else 0
    top = TopAnswers(np.zeros(len(rows)), np.zeros((rows_to_calibrate, len(temperatures))))

    def rank(group: Batch, first_row: int, chosen: Ints) -> None:
        if not len(chosen):
            return
        batch = group.take(chosen)
        batch_rows = first_row + chosen
        scores = model.scores(batch, None, 1.0)
        ranks[batch_rows] = protocol.ranks_of_rows(scores.logits, batch)
        if calibrated:
            top.came_true[batch_rows], top.stated[batch_rows] = top_answers(scores, batch, temperatures)

    is_quiet = None if processes.is_leader else True  # With None, tqdm shows its bar on a terminal alone.
    with (
        out_of_memory("Lower --eval-batch-size."),
        sharing_cores(model) as workers,
        tqdm(total=len(rows), desc=split, unit=" queries", leave=False, disable=is_quiet) as bar,
    ):
        for group in shards.select(split, rows):
            ranked_queries.append(RankedQueries.of(group))
            order = np.argsort(model.ranking_order(group), kind="stable")
            batches = [order[part] for part in slices(len(group), size)]
            parts_of_process = [chosen[processes.rank :: processes.size] for chosen in batches]
            with closing(in_threads(partial(rank, group, first_row), parts_of_process, workers)) as finished:
                for chosen, _ in zip(batches, finished, strict=True):
                    bar.update(len(chosen))
                    between_batches()
            first_row += len(group)
    processes.sum(torch.from_numpy(ranks))
    calibration = {}
    if calibrated:
        processes.sum(torch.from_numpy(top.came_true))
        processes.sum(torch.from_numpy(top.stated))
        temperature = top.fitted_temperature() if calibrate else model.temperature
        calibration = {"calibration_error": top.error(temperature, temperatures), "temperature": temperature}
    return Ranking(ranks, RankedQueries.concatenate(ranked_queries), shards, split, protocol, calibration)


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
