"""From questions to the probabilities of what may fill their gaps. The K *choices* are entities or relations."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_apps.prediction.context import Context
from stoke_common.arrays import Ints, slices
from stoke_common.facts import Queries, inverse_of
from stoke_prep.shards import StokeError
from stoke_read.questions import UNKNOWN, Question, Questions
from stoke_train.interface import Scores
from stoke_train.runtime.memory import out_of_memory

_QUERIES_AT_ONCE = 256
_MOST_QUERIES = 100_000  # that one question may take
_PRIOR_FACTS = 10  # how many of an entity's facts the relations' overall frequencies are worth


class Distribution(NamedTuple):
    """Over the answers to one question."""

    order: Tensor  # [K]: higher is likelier, also where probabilities underflow
    probability: Tensor  # [K]
    known: Ints  # the choices that the context has at one of the steps
    someone_else: float | None = None
    likeliest_step: Ints | None = None  # [K], in a range


class QuestionScorer:
    def __init__(self, context: Context, model_name: str) -> None:
        self._context, self._model_name = context, model_name
        self._num_relations = context.catalog.manifest.num_relations

    def distributions(self, questions: list[Question]) -> Iterator[Distribution]:
        for question in questions:
            self._check_range(question)
        for are_single_queries, run_of_questions in groupby(questions, lambda question: question.is_one_query):
            if are_single_queries:
                yield from self._of_entities(list(run_of_questions))
            else:
                yield from map(self._over_steps, run_of_questions)

    def _check_range(self, question: Question) -> None:
        queries_per_step = 2 * self._num_relations if question.relation == UNKNOWN else 1
        steps, most = question.last - question.first + 1, max(1, _MOST_QUERIES // queries_per_step)
        if steps > most:
            raise StokeError(f"A range of {steps:,} steps is too long for this question. Keep it to {most:,}.")

    def _scores(self, queries: Queries) -> Iterator[tuple[Queries, Scores]]:
        for part in slices(len(queries), min(_QUERIES_AT_ONCE, self._context.model.most_queries)):
            with out_of_memory("On a GPU, give --device cpu."):
                scores = self._context.scores(queries[part])
            if scores.logits.amax().isnan():
                raise StokeError(f"The weights of {self._model_name} give NaN scores. Train the run again.")
            yield queries[part], scores

    def _of_entities(self, questions: list[Question]) -> Iterator[Distribution]:
        """Each question asks for an entity at one step."""
        for queries, scores in self._scores(Questions.from_rows(questions).as_queries(self._num_relations)):
            someone_else: list[float | None] = [None] * len(queries)
            if scores.someone_else is not None:
                someone_else = scores.probability(scores.someone_else[:, None]).flatten().tolist()
            known = self._context.known_answers(queries)
            yield from map(Distribution, scores.logits, scores.probability(scores.logits), known, someone_else)

    def _of_relations(self, question: Question) -> Distribution:
        """By Bayes' rule, from each end: how often it has the relation, times how likely the other end then is."""
        context, count, time = self._context, self._num_relations, question.first
        relations = np.arange(count)
        seen = context.history.as_of(context.visibility.cut(time))
        overall = np.bincount(seen.relation, minlength=2 * count)[relations] + 1

        def queries_of(entity: int, asked: Ints) -> Queries:
            return Queries.unanswered(np.full(count, entity), asked, np.full(count, time))

        def from_one_end(entity: int, asked: Ints, other_end: int) -> Tensor:
            parts = self._scores(queries_of(entity, asked))
            likelihood = torch.cat([scores.logits[:, other_end] - scores.choices.logsumexp(1) for _, scores in parts])
            had = np.bincount(context.facts_seen_of(entity, time).relation, minlength=2 * count)[asked]
            return likelihood + torch.tensor(had + _PRIOR_FACTS * overall / overall.sum()).log()

        logits = torch.zeros(count)
        logits += from_one_end(question.subject, relations, question.object) / 2
        logits += from_one_end(question.object, inverse_of(relations, count), question.subject) / 2
        objects = context.known_answers(queries_of(question.subject, relations))
        known = np.flatnonzero([question.object in of_relation for of_relation in objects])
        return Distribution(logits, logits.softmax(0), known)

    def _over_steps(self, question: Question) -> Distribution:
        """The mean of the steps' probabilities: the fact is taken to be at any one of them, each as likely."""
        steps = range(question.first, question.last + 1)
        at_each = [question.at(step) for step in steps]
        found = map(self._of_relations, at_each) if question.relation == UNKNOWN else self._of_entities(at_each)
        first = next(found)
        if len(steps) == 1:
            return first
        total, highest, known = first.probability.double(), first.probability, first.known
        likeliest_step, someone_else = np.full(len(highest), steps[0]), first.someone_else or 0.0
        for step, later in zip(steps[1:], found, strict=True):
            likeliest_step[(later.probability > highest).numpy()] = step
            highest = torch.maximum(highest, later.probability)
            total += later.probability
            known = np.union1d(known, later.known)
            someone_else += later.someone_else or 0.0
        mean_someone_else = None if first.someone_else is None else someone_else / len(steps)
        return Distribution(total, total / len(steps), known, mean_someone_else, likeliest_step)
