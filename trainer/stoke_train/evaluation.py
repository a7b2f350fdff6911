"""Ranking a split with one of our models."""

import os
from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from stoke_prep.shards import Batch, Shards
from stoke_prep.shards.batch import Ints
from stoke_train.hardware import Hardware, out_of_memory
from stoke_train.prefetch import in_threads
from stoke_train.ranking import Ranking, check_split, describe, filtered_ranks
from stoke_train.recipe import split_options
from stoke_train.run import Run
from stoke_train.scoring import Scorer
from stoke_train.settings import Execution
from stoke_train.team import Team, assemble


def evaluate(
    run: str | os.PathLike[str],
    split: str = "test",
    *,
    shards: str | os.PathLike[str] | None = None,
    eval_limit: int | None = None,
    eval_batch_size: int | None = None,
    device: str = "auto",
    precision: str | None = None,
) -> Ranking:
    """Rank `split` with a run's best weights. `shards` is needed only if they have moved."""
    options = {"eval_limit": eval_limit, "eval_batch_size": eval_batch_size, "device": device, "precision": precision}
    _, execution = split_options(options)
    opened = Run(run)
    data = opened.shards(shards)
    hardware = Hardware.choose(device, precision or opened.settings.precision)
    scorer = Scorer(opened.best_model(), opened.settings, data.manifest, data._fact_chunks("train"), hardware)
    with assemble(hardware) as team:
        return rank_split(scorer, data, split, execution, team)


def rank_split(
    scorer: Scorer,
    shards: Shards,
    split: str,
    execution: Execution,
    team: Team,
    between_batches: Callable[[], None] = lambda: None,
) -> Ranking:
    """Each query is ranked by exactly one process, and every process gets the whole result."""
    check_split(shards, split)
    total = shards.manifest.rows(split)
    rows = np.arange(total)
    if execution.eval_limit is not None and execution.eval_limit < total:
        # One seed for all runs, so that they are compared on the same sample.
        rows = np.sort(np.random.default_rng(0).choice(total, execution.eval_limit, replace=False))
    ranks, queries, first = np.zeros(len(rows)), np.empty((len(rows), 5), np.int32), 0
    size = min(execution.eval_batch_size, scorer.most_queries) * team.size

    def rank(group: Batch, chosen: Ints) -> NDArray[np.float64]:
        if not len(chosen):
            return np.empty(0)
        batch = group.take(chosen)
        return filtered_ranks(scorer.logits(batch), batch.answer, batch.other_offsets, batch.other_answers)

    with (
        out_of_memory("Lower --eval-batch-size."),
        scorer.threads() as workers,
        tqdm(total=len(rows), desc=split, unit=" queries", leave=False, disable=None if team.leads else True) as bar,
    ):
        for group in shards._rows(split, rows):
            queries[first : first + len(group)] = describe(group)
            # Queries close in time share the copy head's counts, and trees of like length need less padding.
            order = np.argsort(group.lengths if scorer.settings.layers else group.time, kind="stable")
            batches = [order[start : start + size] for start in range(0, len(group), size)]
            shares = [chosen[team.rank :: team.size] for chosen in batches]
            with closing(in_threads(partial(rank, group), shares, workers)) as results:
                for chosen, share, result in zip(batches, shares, results, strict=True):
                    ranks[first + share] = result
                    bar.update(len(chosen))
                    between_batches()
            first += len(group)
    return Ranking(team.sum(torch.from_numpy(ranks)).numpy(), queries, shards, split)
