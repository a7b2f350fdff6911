"""From questions to the probabilities of what may fill their gaps.

A question is [5]: subject, relation and object, of which one is UNKNOWN, then its first and last step. There are K
choices: the entities, or the R relations.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Ints
from stoke_prep.inputs.questions import UNKNOWN
from stoke_prep.shards import StokeError
from stoke_train.models.interface import Scores
from stoke_train.prediction.context import Context
from stoke_train.runtime.memory import out_of_memory

_QUERIES_AT_ONCE = 256
_MOST_QUERIES = 100_000  # that one question may take
_PRIOR_FACTS = 10  # how many of an entity's facts the relations' overall shares are worth


class Odds(NamedTuple):
    order: Tensor  # [K]: higher is likelier, also where probabilities underflow
    probability: Tensor  # [K]
    known: Ints  # the choices that the context has at one of the steps
    someone_else: float | None = None
    step: Ints | None = None  # [K]: in a range, where each is likeliest


def as_queries(questions: Ints, num_relations: int) -> Ints:
    """[B, 4], at the first step, of questions for an entity."""
    queries, inverse = questions[:, :4].copy(), questions[:, 0] == UNKNOWN
    queries[inverse, 0] = questions[inverse, 2]
    queries[inverse, 1] += num_relations
    queries[:, 2] = 0
    return queries


def is_plain(questions: Ints) -> Ints:
    """Whether each asks for an entity at one step."""
    plain: Ints = (questions[..., 1] != UNKNOWN) & (questions[..., 3] == questions[..., 4])
    return plain


class Oracle:
    def __init__(self, context: Context, model_name: str) -> None:
        self._context, self._model_name, self._relations = context, model_name, context.model.manifest.num_relations

    def odds(self, questions: Ints) -> Iterator[Odds]:
        per_step = np.where(questions[:, 1] == UNKNOWN, 2 * self._relations, 1)
        steps = questions[:, 4].astype(np.int64) - questions[:, 3] + 1
        if len(long := np.flatnonzero((steps > 1) & (steps * per_step > _MOST_QUERIES))):
            most = max(1, _MOST_QUERIES // per_step[long[0]])
            raise StokeError(f"A range of {steps[long[0]]:,} steps is too long for this question. Keep it to {most:,}.")
        plain = is_plain(questions)
        for simple, rows in groupby(range(len(questions)), plain.__getitem__):
            part = questions[list(rows)]
            yield from self._of_entities(part) if simple else map(self._over_steps, part)

    def _scores(self, queries: Ints) -> Iterator[tuple[Ints, Scores]]:
        size = min(_QUERIES_AT_ONCE, self._context.model.most_queries)
        for chunk in np.split(queries, range(size, len(queries), size)):
            with out_of_memory("On a GPU, give --device cpu."):
                scores = self._context.scores(chunk)
            if scores.logits.amax().isnan():
                raise StokeError(f"The weights of {self._model_name} give NaN scores. Train the run again.")
            yield chunk, scores

    def _of_entities(self, questions: Ints) -> Iterator[Odds]:
        for chunk, scores in self._scores(as_queries(questions, self._relations)):
            rest = scores.someone_else
            shares = [None] * len(chunk) if rest is None else scores.probability(rest[:, None])[:, 0].tolist()
            known = map(self._context.known_answers, chunk)
            yield from map(Odds, scores.logits, scores.probability(scores.logits), known, shares)

    def _of_relations(self, question: Ints) -> Odds:
        """By Bayes' rule, from each end: how often it has the relation, times how likely the other end then is."""
        subject, _, target, time, _ = question.tolist()
        count, logs = self._relations, torch.zeros(self._relations)
        overall = np.bincount(self._context.seen(self._context.facts, time)[:, 1], minlength=count) + 1
        for own, other, first in ((subject, target, 0), (target, subject, count)):
            queries = np.array([(own, first + relation, 0, time) for relation in range(count)], np.int32)
            likely = [s.logits[:, other] - s.choices.logsumexp(1) for _, s in self._scores(queries)]
            had = np.bincount(self._context.seen_of(own, time)[:, 1], minlength=2 * count)[first : first + count]
            logs += (torch.cat(likely) + torch.tensor(had + _PRIOR_FACTS * overall / overall.sum()).log()) / 2
        known = [r for r in range(count) if target in self._context.known_answers(np.array([subject, r, 0, time]))]
        return Odds(logs, logs.softmax(0), np.array(known, np.int64))

    def _over_steps(self, question: Ints) -> Odds:
        """The mean of the steps' probabilities: the fact is taken to be at any one of them, each as likely."""
        steps = np.arange(question[3], question[4] + 1)
        each = np.tile(question, (len(steps), 1))
        each[:, 3:] = steps[:, None]
        found = map(self._of_relations, each) if question[1] == UNKNOWN else self._of_entities(each)
        first = next(found)
        if len(steps) == 1:
            return first
        total, best, known, rest = first.probability.double(), first.probability, first.known, first.someone_else
        likeliest = np.full(len(best), steps[0])
        for step, odds in zip(steps[1:], found, strict=True):
            likeliest[(odds.probability > best).numpy()] = step
            total, best = total + odds.probability, torch.maximum(best, odds.probability)
            known, rest = np.union1d(known, odds.known), None if rest is None else rest + (odds.someone_else or 0)
        return Odds(total, total / len(steps), known, None if rest is None else rest / len(steps), likeliest)
