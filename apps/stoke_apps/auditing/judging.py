"""How plausible facts are, each with itself taken out of the context."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from tqdm import tqdm

from stoke_apps.prediction.context import Context
from stoke_common.arrays import Bools, Doubles, Floats, owners, slices
from stoke_common.facts import FACT_COLUMNS, Facts
from stoke_common.intervals import INTERVAL_COLUMNS, Intervals
from stoke_prep.shards import Candidates, StokeError
from stoke_train.evaluation.evaluate import sharing_cores
from stoke_train.runtime.memory import out_of_memory
from stoke_train.runtime.prefetch import in_threads

_QUERIES_AT_ONCE = 512
_FREQUENT = 0.1  # A higher frequency counts as this one.
_PRIOR_FACTS = 100  # how many of a relation's facts the entities' overall frequencies are worth


def as_frame(facts: Facts) -> pl.DataFrame:
    return pl.DataFrame(facts.by_name(), dict.fromkeys(facts.by_name(), pl.Int32))


def as_facts(frame: pl.DataFrame) -> Facts:
    if "bounds" in frame:
        return Intervals(*(frame[name].to_numpy() for name in (*FACT_COLUMNS, *INTERVAL_COLUMNS)))
    return Facts(*(frame[name].to_numpy() for name in FACT_COLUMNS))


def among(facts: Facts, others: Facts) -> Bools:
    """Return whether each of the facts is one of the others."""
    joined = as_frame(facts).with_row_index().join(as_frame(others), FACT_COLUMNS, "semi")["index"]
    return np.isin(np.arange(len(facts)), joined)


def log_probability(context: Context, facts: Facts) -> Floats:
    """Return the model's log-probability of each fact's object, plus that of its subject."""

    def of_object(ends: Facts, is_taken_out: Bools) -> Floats:
        return _judge(context, ends, is_taken_out)[0]

    total: Floats = _for_both_ends(context, facts, of_object).sum(axis=1)
    return total


def plausibility(context: Context, facts: Facts) -> Doubles:
    """Return the log of how many times likelier the model finds each end than its frequency with the relation does.

    A rare entity is unlikely by both, so its rarity cancels. A very frequent one's frequency does not, or the most
    routine facts would be no likelier than any. The result is the mean of a fact's two ends.
    """
    frequencies = _Frequencies(context)

    def log_ratio(ends: Facts, is_taken_out: Bools) -> Doubles:
        by_model, candidates = _judge(context, ends, is_taken_out)
        frequency = frequencies.of_objects(ends, is_taken_out).clip(max=_FREQUENT)
        ratio: Doubles = by_model.astype(np.float64) - np.log(frequency)
        if candidates is None:
            return ratio
        # Of an object that is no candidate, the model says only how likely it is that the answer is none of them. That
        # is set against the frequency of the same. Nothing speaks for such an object, so its ratio is at most 1.
        row = owners(np.diff(candidates.offsets))
        is_candidate = np.isin(np.arange(len(ends)), row[candidates.entity == ends.object[row]])
        wanted = ~is_candidate[row]
        others = replace(ends[row[wanted]], object=candidates.entity[wanted])
        of_others = frequencies.of_objects(others, np.zeros(len(others), bool))
        of_the_rest = 1 - np.bincount(row[wanted], of_others, len(ends))
        return np.where(is_candidate, ratio, np.minimum(by_model - np.log(of_the_rest), 0))

    mean: Doubles = _for_both_ends(context, facts, log_ratio).mean(axis=1, dtype=np.float64)
    return mean


class _Frequencies:
    """How often an entity is the object of a relation, among the facts that a query at that time sees."""

    def __init__(self, context: Context) -> None:
        history = context.history
        self._visibility = context.visibility
        self._num_entities = context.catalog.manifest.num_entities
        self._all = history.groups()
        self._by_object = history.groups("object")
        self._by_relation = history.groups("relation")
        self._by_both = history.groups("relation", "object")

    def of_objects(self, facts: Facts, is_taken_out: Bools) -> Doubles:
        """Return each object's frequency with its relation.

        A fact that `is_taken_out` does not count towards its own frequency, in either of its directions.
        """
        cut = self._visibility.cut(facts.time)
        with_both = self._by_both.count(facts, cut)
        with_relation = self._by_relation.count(facts, cut)
        with_object = self._by_object.count(facts, cut)
        in_all = self._all.count(facts, cut)
        with_both[is_taken_out] -= 1
        with_relation[is_taken_out] -= 1
        with_object[is_taken_out] -= np.where(facts.subject == facts.object, 2, 1)[is_taken_out]
        in_all[is_taken_out] -= 2
        # Each entity gets one fact more. A forecast knows only the entities so far, and one that stands for the rest.
        entities = self._by_object.number_as_of(cut) + 1 if self._visibility.sees_only_the_past else self._num_entities
        overall = (with_object + 1) / (in_all + entities)
        frequency: Doubles = (with_both + _PRIOR_FACTS * overall) / (with_relation + _PRIOR_FACTS)
        return frequency


def _judge(context: Context, ends: Facts, is_taken_out: Bools) -> tuple[Floats, Candidates | None]:
    return context.judge(ends.as_queries(), context.own_facts(ends, is_taken_out))


def _for_both_ends(context: Context, facts: Facts, work: Callable[[Facts, Bools], NDArray[Any]]) -> NDArray[Any]:
    """Return [facts, 2]: `work` for each fact and for its inverse. It is told which of them must be taken out."""
    ends = facts.in_both_directions(context.catalog.manifest.num_relations)
    is_taken_out = np.zeros(len(ends), bool)  # a forecast sees only what came before a fact
    if context.visibility.hides_own_fact:
        is_taken_out = np.repeat(among(facts, context.facts), 2)
    size = min(_QUERIES_AT_ONCE, context.model.most_queries)
    parts = slices(len(ends), size)
    with (
        out_of_memory("On a GPU, give --device cpu."),
        sharing_cores(context.model) as threads,
        closing(in_threads(lambda part: work(ends[part], is_taken_out[part]), parts, threads)) as results,
    ):
        bar = tqdm(results, "judging", len(parts), leave=False, disable=None, unit=" facts", unit_scale=size // 2)
        scores = np.concatenate([np.empty(0, np.float32), *bar])
    if np.isnan(scores).any():
        raise StokeError("The run's weights give NaN scores. Train it again.")
    return scores.reshape(-1, 2)
