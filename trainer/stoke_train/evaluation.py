"""Ranking a split with one of our models."""

import os
from collections.abc import Callable

import numpy as np
import torch
from tqdm import tqdm

from stoke_prep.shards import Shards
from stoke_train.hardware import Hardware, out_of_memory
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
    with (
        out_of_memory("Lower --eval-batch-size."),
        tqdm(total=len(rows), desc=split, unit=" queries", leave=False, disable=None if team.leads else True) as bar,
    ):
        for group in shards._rows(split, rows):
            queries[first : first + len(group)] = describe(group)
            # Queries close in time share the copy head's counts, and trees of like length need less padding.
            order = np.argsort(group.lengths if scorer.settings.layers else group.time, kind="stable")
            for start in range(0, len(group), size):
                between_batches()
                chosen = order[start : start + size]
                if len(mine := chosen[team.rank :: team.size]):
                    batch = group.take(mine)
                    ranks[first + mine] = filtered_ranks(
                        scorer.logits(batch), batch.answer, batch.other_offsets, batch.other_answers
                    )
                bar.update(len(chosen))
            first += len(group)
    return Ranking(team.sum(torch.from_numpy(ranks)).numpy(), queries, shards, split)
