"""Each answer's chance of being true, calibrated on some of the context's own facts."""

from dataclasses import replace
from itertools import compress

import numpy as np

from stoke_apps.prediction.context import Context
from stoke_common.arrays import Doubles, Floats, slices
from stoke_common.facts import Facts
from stoke_common.intervals import Intervals, answers_among
from stoke_read.questions import Question, Questions
from stoke_train.evaluation.chances import AnswerCounts, Cases, Chances, answers_seen, queries_to_fit, some_of
from stoke_train.runtime.memory import out_of_memory

_QUERIES_AT_ONCE = 128
_LATEST = 0.1  # the share of the facts on which a forecast is calibrated


class AnswerChances:
    """This turns a model's scores into chances.

    `held_out` has facts that the model was not trained on, if any are known to be so.
    """

    def __init__(self, context: Context, held_out: Facts | None) -> None:
        self._num_relations = context.catalog.manifest.num_relations
        self._counts = AnswerCounts(context.history, context.visibility)
        with out_of_memory("On a GPU, give --device cpu."):
            self._chances = Chances.fitted(self._cases(context, held_out))

    def usual_answers(self, questions: list[Question]) -> Doubles:
        """Return how many true answers each usually has. That is known only of a question that is one query."""
        is_one_query = np.array([question.is_one_query for question in questions], bool)
        usual = np.ones(len(questions))
        if is_one_query.any():
            single = Questions.from_rows(list(compress(questions, is_one_query)))
            usual[is_one_query] = self._counts.usual(single.as_queries(self._num_relations))
        return usual

    def of(self, probability: Floats | Doubles, usual_answers: float) -> Doubles:
        """Return the chances of some answers to one question."""
        return self._chances.of(probability.astype(np.float64), usual_answers)

    def _cases(self, context: Context, held_out: Facts | None) -> Cases | None:
        """Ask about facts that are hidden as a real answer would be."""
        num_relations = self._num_relations
        facts = context.facts
        if held_out is not None and len(held_out):
            facts = held_out
        elif context.visibility.sees_only_the_past:
            facts = facts[facts.time >= np.quantile(facts.time, 1 - _LATEST, method="lower")]
        asked = facts[some_of(np.arange(len(facts)), queries_to_fit(context.model) // 2)]
        asked = asked.in_both_directions(num_relations)
        visible_facts = context.facts.in_both_directions(num_relations)
        true_answers = answers_among(Facts.concatenate([visible_facts, facts.in_both_directions(num_relations)]), asked)
        visible = answers_seen(visible_facts, context.visibility, asked)
        if isinstance(asked, Intervals):  # A question is about one time, which may be any of an interval's.
            asked = replace(asked.at_start, time=np.random.default_rng(0).integers(asked.time, asked.end + 1))

        parts = []
        for part in slices(len(asked), min(_QUERIES_AT_ONCE, context.model.most_queries)):
            some = asked[part]
            queries = some.as_queries()
            scores = context.scores(queries, context.own_facts(some, context.are_known(some)))
            parts.append(Cases.of(scores, queries, true_answers.others(some), visible.others(some), self._counts))
        return Cases.concatenate(parts)
