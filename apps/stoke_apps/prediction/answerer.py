"""One model's best answers to questions, as ids, and the evidence for each."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from stoke_apps.prediction.explanation import Evidence, Explanation
from stoke_apps.prediction.loading import LoadedModel
from stoke_apps.prediction.probabilities import Distribution, QuestionScorer
from stoke_apps.prediction.question_warnings import QuestionWarnings
from stoke_common.arrays import Bools, Floats, Ints
from stoke_read.questions import UNKNOWN, Question


class Best(NamedTuple):
    """A question's answers, best first."""

    choices: Ints
    scores: Floats
    known: Bools
    steps: Ints | None
    someone_else: float | None


class Answerer:
    """One model, and what is worked out once for its facts."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.name, self.context = loaded.model_name, loaded.context
        self.scorer, self.warnings = QuestionScorer(self.context, self.name), QuestionWarnings(self.context)

    def best(
        self, questions: list[Question], top: int, hide_known: bool, allowed: Mapping[str, Ints]
    ) -> Iterator[Best]:
        """`allowed` has the candidates for each role that may be asked for, where there are any."""
        for question, found in zip(questions, self.scorer.distributions(questions), strict=True):
            best = _best_of(found, top, hide_known, allowed.get(question.unknown_role))
            yield best._replace(choices=self.scorer.steps[best.choices]) if question.unknown_role == "time" else best

    def evidence(self, question: Question, best: Best, answer: int) -> tuple[Evidence, ...]:
        """For the single query nearest to this question: at the answer's step, and with its relation."""
        choice = int(best.choices[answer])
        if best.steps is not None:
            question = question.at(int(best.steps[answer]))
        if not question.is_one_query:
            filled = question.at(choice) if question.unknown_role == "time" else question._replace(relation=choice)
            question, choice = filled._replace(object=UNKNOWN), question.object
        return Explanation(self.context, question, np.array([choice])).evidence(0)


def _best_of(found: Distribution, top: int, hide_known: bool, among: Ints | None) -> Best:
    order = found.order if among is None else found.order[among]
    choices = order.topk(min(top + len(found.known), len(order))).indices.numpy()
    if among is not None:
        choices = among[choices]
    if hide_known:
        choices = choices[~np.isin(choices, found.known)]
    choices = choices[:top]
    return Best(
        choices=choices,
        scores=found.probability.numpy()[choices],
        known=np.isin(choices, found.known),
        steps=None if found.likeliest_step is None else found.likeliest_step[choices],
        someone_else=found.someone_else,
    )
