"""One model's best answers to questions, as ids, and the evidence for each."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from stoke_apps.prediction.chances import AnswerChances
from stoke_apps.prediction.explanation import Evidence, Explanation
from stoke_apps.prediction.loading import LoadedModel
from stoke_apps.prediction.paths import Link, Paths
from stoke_apps.prediction.probabilities import Distribution, QuestionScorer
from stoke_apps.prediction.question_warnings import QuestionWarnings
from stoke_common.arrays import Bools, Doubles, Floats, Ints
from stoke_common.facts import Facts
from stoke_common.intervals import Intervals
from stoke_read.questions import UNKNOWN, Question, Questions

_ABOVE_ANY_ORDER = 1e6


class Best(NamedTuple):
    """A question's answers, best first."""

    choices: Ints
    scores: Floats
    known: Bools
    steps: Ints | None
    someone_else: float | None
    # Where the question is one query: the chances, and the probabilities that they come from.
    chances: Doubles | None = None
    shares: Doubles | None = None
    spans: list[tuple[str | None, str | None]] | None = None  # among intervals: the start and end of each known one


class Answerer:
    """One model, and what is worked out once for its facts."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.name = loaded.model_name
        self.context = loaded.context
        self.has_intervals = self.context.catalog.manifest.has_intervals
        self.scorer = QuestionScorer(self.context, self.name)
        self.warnings = QuestionWarnings(self.context)
        self._chances = AnswerChances(self.context, loaded.held_out())

    def best(
        self, questions: list[Question], top: int, hide_known: bool, allowed: Mapping[str, Ints]
    ) -> Iterator[Best]:
        """Yield each question's best answers.

        `allowed` has the candidates for each role that may be asked for, where there are any.
        """
        usual_answers = self._chances.usual_answers(questions)
        for question, distribution, usual in zip(
            questions, self.scorer.distributions(questions), usual_answers, strict=True
        ):
            if question.unknown_role == "time":
                best = _best_of(_with_recorded_first(distribution), top, hide_known, None)
                yield best._replace(choices=self.scorer.steps[best.choices])
            else:
                if self.has_intervals:
                    distribution = _with_recorded_first(distribution)
                best = _best_of(distribution, top, hide_known, allowed.get(question.unknown_role))
                if question.is_one_query:
                    shares = self._shares_of_the_missing(distribution, best)
                    best = best._replace(shares=shares, chances=self._chances.of(shares, usual))
                yield self._with_spans(question, best) if self.has_intervals else best

    def _as_facts(self, question: Question, best: Best) -> Facts:
        """Return the fact that each answer makes, as seen from the question's own end."""
        count = len(best.choices)
        time = np.full(count, question.first) if best.steps is None else best.steps
        if question.relation == UNKNOWN:
            return Facts(np.full(count, question.subject), best.choices, np.full(count, question.object), time)
        query = Questions.from_rows([question]).as_queries(self.context.catalog.manifest.num_relations)
        return Facts(query.subject.repeat(count), query.relation.repeat(count), best.choices, time)

    def _with_spans(self, question: Question, best: Best) -> Best:
        """Add the span of each known answer. A recorded interval that holds at the question's time is no guess."""
        whole = Intervals.of(self.context.as_recorded(self._as_facts(question, best)))
        axis = self.context.catalog.manifest.time
        spans = [whole.labels(row, axis) if is_known else (None, None) for row, is_known in enumerate(best.known)]
        if best.known.any():
            best = best._replace(someone_else=None)
        if best.chances is not None:
            best = best._replace(chances=np.where(best.known, 1, best.chances))
        return best._replace(spans=spans)

    def paths(self, question: Question, best: Best) -> list[tuple[tuple[Link, ...], ...]]:
        """Return the paths behind each answer. Only a guess about intervals has any."""
        if best.spans is None:
            return [()] * len(best.choices)
        paths = Paths(self.context)
        facts = self._as_facts(question, best).rows()
        return [() if is_known else paths.of(fact) for fact, is_known in zip(facts, best.known, strict=True)]

    def _shares_of_the_missing(self, distribution: Distribution, best: Best) -> Doubles:
        """Return each answer's probability, given that the one which is missing is no other known answer."""
        scores = best.scores.astype(np.float64)
        if not (self.context.visibility.hides_own_fact and len(distribution.known)):
            return scores
        of_unknown = np.delete(distribution.probability.numpy(), distribution.known).sum(dtype=np.float64)
        of_unknown += distribution.someone_else or 0
        shares: Doubles = scores / np.maximum(of_unknown + scores * best.known, 1e-300)
        return shares

    def explanations(self, question: Question, best: Best) -> list[Explanation]:
        """Return one explanation for all the answers, or one for each where the question is several queries."""
        if question.is_one_query:
            return [Explanation(self.context, question, best.choices)]
        return [self._at_nearest_query(question, best, answer) for answer in range(len(best.choices))]

    def _at_nearest_query(self, question: Question, best: Best, answer: int) -> Explanation:
        """Explain an answer at its step, and with its relation."""
        choice = int(best.choices[answer])
        if best.steps is not None:
            question = question.at(int(best.steps[answer]))
        if not question.is_one_query:
            filled = question.at(choice) if question.unknown_role == "time" else question._replace(relation=choice)
            choice = question.object
            question = filled._replace(object=UNKNOWN)
        return Explanation(self.context, question, np.array([choice]))

    def evidence(
        self, question: Question, best: Best, explanations: list[Explanation], answer: int
    ) -> tuple[Evidence, ...]:
        """Return an answer's facts, with falls that are on the scales of its own figures."""
        if best.spans and best.known[answer]:
            return ()
        score = float(best.scores[answer])
        if best.shares is None:
            # The answer is taken to lose the same share of its score as its nearest query does.
            return tuple(Evidence(*fact, score * loss) for fact, loss in explanations[answer].supporting_facts(0))
        usual = self._chances.usual_answers([question])[0]
        evidence = []
        for fact, loss in explanations[0].supporting_facts(answer):
            with_it, without_it = self._chances.of(best.shares[answer] * np.array([1, 1 - loss]), usual)
            evidence.append(Evidence(*fact, score * loss, float(with_it - without_it)))
        return tuple(evidence)


def _with_recorded_first(distribution: Distribution) -> Distribution:
    """Put the recorded choices first.

    Whoever asks when something happened, or what held at some time, wants first what the data says.
    """
    order = distribution.order.double()
    order[distribution.known] += _ABOVE_ANY_ORDER
    return distribution._replace(order=order)


def _best_of(distribution: Distribution, top: int, hide_known: bool, among: Ints | None) -> Best:
    order = distribution.order if among is None else distribution.order[among]
    choices = order.topk(min(top + len(distribution.known), len(order))).indices.numpy()
    if among is not None:
        choices = among[choices]
    if hide_known:
        choices = choices[~np.isin(choices, distribution.known)]
    choices = choices[:top]
    return Best(
        choices=choices,
        scores=distribution.probability.numpy()[choices],
        known=np.isin(choices, distribution.known),
        steps=None if distribution.likeliest_step is None else distribution.likeliest_step[choices],
        someone_else=distribution.someone_else,
    )
