"""How plausible facts are, each with itself taken out of the context. N facts, which are [N, 4]."""

from contextlib import closing

import numpy as np
import polars as pl
from numpy.typing import NDArray
from tqdm import tqdm

from stoke_common.arrays import Floats, Ints
from stoke_prep.shards import StokeError, both_directions
from stoke_prep.shards.catalog import FACT_COLUMNS
from stoke_train.evaluation.evaluate import sharing_cores
from stoke_train.features.sparse import SparseCounts
from stoke_train.prediction.context import Context
from stoke_train.runtime.memory import out_of_memory
from stoke_train.runtime.prefetch import in_threads

_QUERIES_AT_ONCE = 512
_PRIOR_FACTS = 100  # how many of a relation's facts the entities' overall shares are worth


def as_frame(facts: Ints) -> pl.DataFrame:
    return pl.DataFrame(facts, dict.fromkeys(FACT_COLUMNS, pl.Int32), orient="row")


def among(facts: Ints, others: Ints) -> NDArray[np.bool_]:
    """[N]"""
    found = as_frame(facts).with_row_index().join(as_frame(others), FACT_COLUMNS, "semi")["index"]
    return np.isin(np.arange(len(facts)), found)


def log_probabilities(context: Context, facts: Ints) -> Floats:
    """[N, 2]: of each one's object, and of its subject."""
    model = context.model
    queries, without = both_directions(facts, model.manifest.num_relations), None
    if model.manifest.horizon is None:  # a forecast sees only what came before
        without = queries.copy()
        without[np.repeat(~among(facts, context.facts), 2), 1] = -1
    size = min(_QUERIES_AT_ONCE, model.most_queries)
    parts = [slice(first, first + size) for first in range(0, len(queries), size)]

    def judge(rows: slice) -> Floats:
        return context.judge(queries[rows], None if without is None else without[rows])

    with (
        out_of_memory("On a GPU, give --device cpu."),
        sharing_cores(model) as threads,
        closing(in_threads(judge, parts, threads)) as results,
    ):
        bar = tqdm(results, "judging", len(parts), leave=False, disable=None, unit=" facts", unit_scale=size // 2)
        found = np.concatenate([np.empty(0, np.float32), *bar])
    if np.isnan(found).any():
        raise StokeError("The run's weights give NaN scores. Train it again.")
    return found.reshape(-1, 2)


def plausibility(context: Context, facts: Ints) -> NDArray[np.float64]:
    """[N]: the log of how many times likelier the model finds each end than its frequency with the relation does.

    A rare entity is unlikely by both, so its rarity cancels.
    """
    manifest, roles = context.model.manifest, SparseCounts()
    _, relation, target, _ = context.directed.T
    roles.add(relation, target)
    of_entity = np.bincount(target, minlength=manifest.num_entities)
    of_relation = np.bincount(relation, minlength=2 * manifest.num_relations)
    subject, asked, answer, _ = both_directions(facts, manifest.num_relations).T
    own = np.repeat(among(facts, context.facts), 2).astype(np.int64)
    overall = (of_entity[answer] - own * (1 + (subject == answer)) + 1) / (len(target) - 2 * own + len(of_entity))
    usual = (roles.cells(asked, answer) - own + _PRIOR_FACTS * overall) / (of_relation[asked] - own + _PRIOR_FACTS)
    ratios: NDArray[np.float64] = (log_probabilities(context, facts) - np.log(usual).reshape(-1, 2)).mean(1)
    return ratios
