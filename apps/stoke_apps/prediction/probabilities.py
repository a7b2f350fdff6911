"""From questions to the probabilities of what may fill their gaps. The K *choices* are entities, relations or steps.

Each choice is scored as training scored a fact: from a context that does not have that fact itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby, starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_apps.prediction.context import Context
from stoke_common.arrays import Bools, Ints, owners, slices
from stoke_common.facts import Facts, Queries
from stoke_prep.shards import StokeError
from stoke_read.questions import UNKNOWN, Question, Questions
from stoke_train.interface import Scores
from stoke_train.runtime.memory import out_of_memory

_QUERIES_AT_ONCE = 256
_MOST_QUERIES = 100_000  # that one question may take
_PRIOR_FACTS = 10  # how many of an entity's facts the relations' overall frequencies are worth
_MOST_STEPS = 10_000  # that are all tried for a question's time


class Distribution(NamedTuple):
    """A distribution over the answers to one question."""

    order: Tensor  # [K]: higher is likelier, also where probabilities underflow
    probability: Tensor  # [K]
    known: Ints  # the choices that the context has at one of the steps
    someone_else: float | None = None
    likeliest_step: Ints | None = None  # [K], in a range


class QuestionScorer:
    def __init__(self, context: Context, model_name: str) -> None:
        self._context = context
        self._model_name = model_name
        self._num_relations = context.catalog.manifest.num_relations
        self._most_at_once = min(_QUERIES_AT_ONCE, context.model.most_queries)

    @cached_property
    def steps(self) -> Ints:
        """Return the choices for a time: every step or, if those are very many, the ones with facts."""
        context = self._context
        if context.visibility.sees_only_the_past:
            raise StokeError(
                f"? for the time needs a model that fills gaps, and {self._model_name} forecasts. Use a completion "
                "run, or --facts alone. `stoke-forecast --ahead` says by when something may happen."
            )
        first = min(0, context.first_step)
        last = max(context.last_step, context.catalog.manifest.time.steps - 1)
        if last - first < _MOST_STEPS:
            return np.arange(first, last + 1)
        with_facts = np.unique(context.facts.time)
        if 2 * len(with_facts) > _MOST_QUERIES:
            raise StokeError(f"{len(with_facts):,} steps are too many to choose among. Use a coarser --granularity.")
        return with_facts

    def distributions(self, questions: list[Question]) -> Iterator[Distribution]:
        for question in questions:
            self.check(question)
        for are_single_queries, run_of_questions in groupby(questions, lambda question: question.is_one_query):
            if are_single_queries:
                yield from self._of_entities(list(run_of_questions))
            else:
                for question in run_of_questions:
                    yield self._of_times(question) if question.unknown_role == "time" else self._over_steps(question)

    def check(self, question: Question) -> None:
        """Refuse a question that this model cannot answer."""
        if question.unknown_role == "time":
            _ = self.steps
        queries_per_step = 2 * self._num_relations if question.relation == UNKNOWN else 1
        steps = question.last - question.first + 1
        most = max(1, _MOST_QUERIES // queries_per_step)
        if steps > most:
            raise StokeError(f"A range of {steps:,} steps is too long for this question. Keep it to {most:,}.")

    def _scores(self, queries: Queries, left_out: Facts | None = None) -> Iterator[tuple[Queries, Scores]]:
        for part in slices(len(queries), self._most_at_once):
            with out_of_memory("On a GPU, give --device cpu."):
                scores = self._context.scores(queries[part], None if left_out is None else left_out[part])
            self._checked(scores.logits)
            yield queries[part], scores

    def _checked(self, logits: Tensor) -> Tensor:
        if logits.amax().isnan():
            raise StokeError(f"The weights of {self._model_name} give NaN scores. Train the run again.")
        return logits

    def _log_likelihood(self, facts: Facts, is_known: Bools) -> Tensor:
        """Return the log-likelihood of each fact's object."""
        batches = self._scores(facts.as_queries(), self._context.own_facts(facts, is_known))
        return torch.cat(list(starmap(_of_answers, batches)))

    def _of_entities(self, questions: list[Question]) -> Iterator[Distribution]:
        """Return the distributions of questions that each ask for an entity at one step."""
        queries = Questions.from_rows(questions).as_queries(self._num_relations)
        for part in slices(len(queries), self._most_at_once):
            yield from self._of_queries(queries[part])

    def _of_queries(self, queries: Queries) -> Iterator[Distribution]:
        known = self._context.known_answers(queries)
        row = owners(np.array(list(map(len, known))))
        known_facts = replace(queries.as_facts()[row], object=np.concatenate(known))
        if not self._context.visibility.hides_own_fact:
            row = row[:0]
            known_facts = known_facts[:0]
        scores, of_known = self._scores_with_known(queries, known_facts)
        someone_else: list[float | None] = [None] * len(queries)
        if scores.someone_else is not None:
            someone_else = scores.probability(scores.someone_else[:, None]).flatten().tolist()
        logits = scores.logits.clone()
        logits[row, known_facts.object] = of_known + scores.choices.logsumexp(1)[row]
        return map(Distribution, logits, scores.probability(logits).clamp(max=1), known, someone_else)

    def _scores_with_known(self, queries: Queries, known_facts: Facts) -> tuple[Scores, Tensor]:
        """Return the queries' scores, and the log-likelihood of each known fact without itself.

        They share a batch as far as they fit, since a lone question's time goes mostly with the number of batches.
        """
        count = len(queries)
        together = Facts.concatenate([queries.as_facts(), known_facts])
        left_out = self._context.own_facts(together, np.arange(len(together)) >= count)
        batches = self._scores(together.as_queries(), left_out)
        first_batch, first_scores = next(batches)
        likelihoods = [_of_answers(first_batch, first_scores)[count:], *starmap(_of_answers, batches)]
        logits, choices, someone_else = first_scores
        of_queries = Scores(logits[:count], choices[:count], None if someone_else is None else someone_else[:count])
        return of_queries, torch.cat(likelihoods)

    def _from_both_ends(self, facts: Facts, log_odds: Callable[[Facts, Bools], Tensor]) -> Distribution:
        """Weigh facts that differ in relation or in time by Bayes' rule, from each end in turn.

        `log_odds` is a prior, which says how likely each is for its subject, plus the log-likelihood of its object.
        """
        is_known = self._context.are_known(facts)
        logits = (log_odds(facts, is_known) + log_odds(facts.inverted(self._num_relations), is_known)).float() / 2
        return Distribution(logits, logits.softmax(0), np.flatnonzero(is_known))

    def _of_relations(self, question: Question) -> Distribution:
        """Return the distribution over relations. The prior is how often the subject has the relation."""
        context = self._context
        count = self._num_relations
        time = question.first
        overall = np.bincount(context.history.as_of(context.visibility.cut(time)).relation, minlength=count)[:count] + 1

        def log_odds(ends: Facts, is_known: Bools) -> Tensor:
            is_hidden = is_known * context.visibility.hides_own_fact
            had = np.bincount(context.facts_seen_of(ends.subject[0], time).relation, minlength=2 * count)[ends.relation]
            prior = had - is_hidden + _PRIOR_FACTS * (overall - is_hidden) / overall.sum()
            return self._log_likelihood(ends, is_known) + torch.tensor(prior).log()

        return self._from_both_ends(_completed(question, relation=np.arange(count)), log_odds)

    def _of_times(self, question: Question) -> Distribution:
        """Return the distribution over times.

        The prior is the square root of one more than the subject's facts at the step.

        The likelihood is the one by which facts are audited. It ranks times as well as the exact one, and is quicker.
        """
        context = self._context
        steps = self.steps

        def log_odds(ends: Facts, is_known: Bools) -> Tensor:
            parts = slices(len(ends), self._most_at_once)
            with out_of_memory("On a GPU, give --device cpu."):
                judged = []
                for part in parts:
                    left_out = context.own_facts(ends[part], is_known[part])
                    judged.append(context.judge(ends[part].as_queries(), left_out)[0])
            start, end = context.history.groups("subject").span(ends, steps, steps)
            return self._checked(torch.tensor(np.concatenate(judged) + np.log1p(end - start - is_known) / 2))

        return self._from_both_ends(_completed(question, time=steps), log_odds)

    def _over_steps(self, question: Question) -> Distribution:
        """Return the mean of the steps' probabilities: the fact is taken to be at any one of them, each as likely."""
        steps = range(question.first, question.last + 1)
        at_each = [question.at(step) for step in steps]
        distributions = map(self._of_relations, at_each) if question.relation == UNKNOWN else self._of_entities(at_each)
        first = next(distributions)
        if len(steps) == 1:
            return first
        total = first.probability.double()
        highest = _claims(first)
        known = first.known
        likeliest_step = np.full(len(highest), steps[0])
        someone_else = first.someone_else or 0.0
        for step, later in zip(steps[1:], distributions, strict=True):
            claims = _claims(later)
            likeliest_step[(claims > highest).numpy()] = step
            highest = torch.maximum(highest, claims)
            total += later.probability
            known = np.union1d(known, later.known)
            someone_else += later.someone_else or 0.0
        mean_someone_else = None if first.someone_else is None else someone_else / len(steps)
        return Distribution(total, total / len(steps), known, mean_someone_else, likeliest_step)


def _of_answers(queries: Queries, scores: Scores) -> Tensor:
    """Return the log-probability of each query's answer."""
    return scores.logits[np.arange(len(queries)), queries.answer] - scores.choices.logsumexp(1)


def _claims(at_a_step: Distribution) -> Tensor:
    """Return each choice's claim to have this step as its likeliest.

    A step at which its fact is recorded comes before any at which it is not.
    """
    claims = at_a_step.probability.double()
    claims[at_a_step.known] += 2
    return claims


def _completed(question: Question, **choices: Ints) -> Facts:
    """Return the question's fact, once with each of the choices for its gap."""
    fact = Facts.from_rows([(question.subject, question.relation, question.object, question.first)])
    return replace(fact.repeated(np.array([len(*choices.values())])), **choices)
