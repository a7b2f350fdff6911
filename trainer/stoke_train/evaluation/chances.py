"""From an answer's probability to its chance of being true. B queries, and K answers to each.

A query's probabilities add up to 1, though it may have many true answers. So a probability is raised by how many such
queries usually have, and the result is calibrated on queries of the same graph whose answers are known.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from stoke_common.arrays import Bools, Doubles, Ints, changes, slices
from stoke_common.facts import Facts, Queries
from stoke_common.intervals import Holding, answers_among
from stoke_common.task import Visibility
from stoke_common.true_answers import Lists, TrueAnswers, question_hashes
from stoke_prep.shards import RowSource
from stoke_train.counting.history import NEVER, History
from stoke_train.evaluation.calibration import calibration_error
from stoke_train.interface import Model, Scores

_QUERIES_TO_FIT = 600
_QUERIES_TO_CHECK = 3000
_QUERIES_AT_ONCE = 256
_LARGEST_FULLY_ASKED = 2_000_000  # weights in an encoder's layers. A larger one is asked that many times less.
_TOP = 3  # answers of each query that are learned from
_NEAREST_STEPS = 4
_POWERS = (1.0, 0.5, 0.0)  # of the usual number of answers
_SHARPNESS = 6  # of the bend with which a raised probability nears 1
_RIDGE = 2.0  # the L2 penalty on a calibration that changes anything
_LEAST_SLOPE = 0.1  # so that chances are in the order of the probabilities
_MOST_LOG_ODDS = 9


class AnswerCounts:
    """How many answers a query's subject and relation had at the nearest other steps that it sees."""

    def __init__(self, history: History, visibility: Visibility) -> None:
        self._visibility = visibility
        self._groups = history.groups("subject", "relation")
        order = self._groups.in_order
        times = history.facts.time[order]
        self._starts = np.flatnonzero(changes([self._groups.of_fact[order], times]))  # of each group's each step
        self._times = times[self._starts].astype(np.int64)
        self._counts = np.diff(self._starts, append=len(order))

    def usual(self, queries: Queries) -> Doubles:
        """Return [B]: the mean number of answers at those steps, or 1 where there is no such step."""
        facts = queries.as_facts()
        first, end = np.searchsorted(self._starts, self._groups.span(facts, NEVER, self._visibility.cut(facts.time)))
        _, now = np.searchsorted(self._starts, self._groups.span(facts, NEVER, facts.time))
        near = np.minimum(now, end)[:, None] + np.arange(-_NEAREST_STEPS - 1, _NEAREST_STEPS)
        distance = abs(self._times.take(near, mode="clip") - facts.time[:, None]).astype(np.float64)
        distance[(near < first[:, None]) | (near >= end[:, None]) | (distance == 0)] = np.inf

        nearest = np.argsort(distance, axis=1, kind="stable")[:, :_NEAREST_STEPS]
        is_seen = np.isfinite(np.take_along_axis(distance, nearest, 1))
        counts = self._counts.take(np.take_along_axis(near, nearest, 1), mode="clip") * is_seen
        usual: Doubles = np.maximum(counts.sum(axis=1) / np.maximum(is_seen.sum(axis=1), 1), 1)
        return usual


class Cases(NamedTuple):
    """The best answers to queries whose true answers are known."""

    probability: Doubles  # [B, K], the highest first
    is_true: Bools  # [B, K]
    usual_answers: Doubles  # [B]

    @classmethod
    def of(cls, scores: Scores, queries: Queries, other_answers: Lists, seen: Lists, counts: AnswerCounts) -> Self:
        """Return the cases of some queries.

        The answers that a query has `seen` are not the ones that it lacks, so the others share their probability.
        """
        logits = scores.logits.clone()
        logits[seen.rows, seen.ids] = -np.inf
        total = scores.choices.logsumexp(1)
        left = logits.logsumexp(1)
        if scores.someone_else is not None:
            left = left.logaddexp(scores.someone_else)
        total[seen.rows] = left[seen.rows]
        logits, best = logits.topk(min(_TOP, logits.shape[1]))
        answers = best.cpu().numpy()
        is_true = answers == queries.answer[:, None]
        np.logical_or.at(is_true, other_answers.rows, answers[other_answers.rows] == other_answers.ids[:, None])
        is_true &= logits.isfinite().cpu().numpy()
        probabilities = (logits - total[:, None]).exp().nan_to_num()
        return cls(probabilities.cpu().double().numpy(), is_true, counts.usual(queries))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self | None:
        columns = list(zip(*parts, strict=True))
        return cls(*map(np.concatenate, columns)) if columns else None


class Chances(NamedTuple):
    """A logistic regression on the log-odds of a raised probability (Platt scaling)."""

    power: float = _POWERS[0]
    slope: float = 1.0
    shift: float = 0.0

    def of(self, probability: Doubles, usual_answers: Doubles | float) -> Doubles:
        log_odds = self.slope * self._log_odds(probability, usual_answers) + self.shift
        chances: Doubles = np.exp(-np.logaddexp(0, -log_odds))
        return chances

    def _log_odds(self, probability: Doubles, usual_answers: Doubles | float) -> Doubles:
        """Return the log-odds of the probability times the number of answers, bent so that it stays below 1."""
        factor = usual_answers**self.power
        bend = (1 + (factor**_SHARPNESS - 1) * probability**_SHARPNESS) ** (1 / _SHARPNESS)
        raised = (factor * probability / bend).clip(1e-300, 1 - 1e-12)
        log_odds: Doubles = np.minimum(np.log(raised / (1 - raised)), _MOST_LOG_ODDS)
        return log_odds

    @classmethod
    def fitted(cls, cases: Cases | None) -> Self:
        """Return the likeliest calibration. With few cases, or none, it changes little."""
        if cases is None:
            return cls()

        def squared_error(chances: Chances) -> float:
            return float(((chances.of(cases.probability, cases.usual_answers[:, None]) - cases.is_true) ** 2).sum())

        return min((cls(power).regressed(cases) for power in _POWERS), key=squared_error)

    def regressed(self, cases: Cases) -> Self:
        """Fit the slope and the shift, by Newton's method with steps of at most 1."""
        log_odds = self._log_odds(cases.probability, cases.usual_answers[:, None]).ravel().clip(min=-2 * _MOST_LOG_ODDS)
        inputs = np.column_stack([log_odds, np.ones(len(log_odds))])
        unchanged = np.array([1.0, 0.0])
        weights = unchanged.copy()
        for step_number in range(30):
            chance = np.exp(-np.logaddexp(0, -inputs @ weights))
            gradient = inputs.T @ (chance - cases.is_true.ravel()) + _RIDGE * (weights - unchanged)
            curvature = (inputs.T * chance * (1 - chance)) @ inputs + _RIDGE * np.eye(2)
            step = np.linalg.solve(curvature, gradient)
            weights -= step * min(1, 0.9**step_number / max(abs(step).max(), 1e-12))
            weights[0] = max(weights[0], _LEAST_SLOPE)
        return self._replace(slope=float(weights[0]), shift=float(weights[1]))


def answers_seen(visible: Facts, visibility: Visibility, asked: Facts | None) -> TrueAnswers | Holding:
    """Return the answers that queries see at their own steps. A forecast sees none."""
    return TrueAnswers([], asked) if visibility.sees_only_the_past else answers_among(visible, asked)


def queries_to_fit(model: Model) -> int:
    """Say how many queries to learn from. A large encoder would take minutes for all of them."""
    if not model.has_layers:
        return _QUERIES_TO_FIT
    shape = model.settings.model.encoder
    weights = shape.layers * shape.hidden_size * (4 * shape.hidden_size + 2 * shape.intermediate_size)
    return round(_QUERIES_TO_FIT * min(1, _LARGEST_FULLY_ASKED / weights))


def some_of(rows: Ints, count: int) -> Ints:
    """Return a seeded sample, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def chance_error(model: Model, shards: RowSource, split: str, rows: Ints) -> float:
    """Return the calibration error of the top answer's chance, for a sample of these rows. It is fitted on valid."""
    count = queries_to_fit(model)
    to_fit = some_of(np.arange(shards.manifest.rows("valid")), count)
    to_check = some_of(rows, count * _QUERIES_TO_CHECK // _QUERIES_TO_FIT)
    with shards.keeping_index():
        chances = Chances.fitted(_cases(model, shards, "valid", to_fit))
        cases = _cases(model, shards, split, to_check)
    assert cases is not None
    stated = chances.of(cases.probability[:, 0], cases.usual_answers)
    return calibration_error(stated, cases.is_true[:, 0].astype(np.float64))


def _cases(model: Model, shards: RowSource, split: str, rows: Ints) -> Cases | None:
    if not len(rows):
        return None
    groups = list(shards.select(split, rows))
    visibility = shards.manifest.visibility
    history = _history_for(shards, Facts.concatenate([group.queries.as_facts() for group in groups]))
    counts = AnswerCounts(history, visibility)
    visible_facts = history.facts
    if shards.manifest.has_intervals:
        visible_facts = shards.intervals("train").in_both_directions(shards.manifest.num_relations)
    visible = answers_seen(visible_facts, visibility, None)
    parts = []
    for group in groups:
        for part in slices(len(group), min(_QUERIES_AT_ONCE, model.most_queries)):
            batch = group.take(np.arange(len(group))[part])
            scores = model.scores(batch, None, model.temperature)
            other_answers = Lists(batch.other_offsets, batch.other_answers)
            seen = visible.others(batch.queries.as_facts())
            parts.append(Cases.of(scores, batch.queries, other_answers, seen, counts))
    return Cases.concatenate(parts)


def _history_for(shards: RowSource, asked: Facts) -> History:
    """Return only the facts that have the subject and the relation of one that is asked about."""
    wanted = question_hashes(asked, ("object", "time"))
    kept = []
    for chunk in map(Facts.from_array, shards.fact_chunks(shards.manifest.visibility.split, inverses=True)):
        is_kept = np.isin(question_hashes(chunk, ("object", "time")), wanted)
        is_kept[:1] = True  # A history may not be empty.
        kept.append(chunk[is_kept])
    return History(Facts.concatenate(kept))
