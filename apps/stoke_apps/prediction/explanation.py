"""Why an answer scores as it does: each fact of the tree is taken out of the context in turn."""

from dataclasses import dataclass, field, replace

import numpy as np

from stoke_apps.prediction.context import Context
from stoke_apps.prediction.paths import Link
from stoke_common.arrays import Floats, Ints, slices
from stoke_common.facts import NO_FACT, Facts, Queries, inverse_of
from stoke_prep.shards import Batch
from stoke_read.questions import Question, Questions
from stoke_train.interface import Model

_SHOWN = 5
_NEGLIGIBLE = 1e-3  # of the answer's score
_TREES_AT_ONCE = 32


@dataclass(frozen=True)
class Evidence:
    """A fact behind an answer.

    Attributes:
        subject, relation, object, time: The fact, in the direction in which it was stated.
        drop: How far the answer's `score` falls without it.
        chance_drop: How far its `chance` falls, if it has one.
    """

    subject: str
    relation: str
    object: str
    time: str
    drop: float
    chance_drop: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Answer:
    """One answer to a question.

    Attributes:
        entity: Its name, or the relation's or the time's where that was asked for.
        score: Its probability, among all entities, all relations or all steps.
        known: Whether the fact is in the context already. It is then scored with that fact taken out.
        evidence: With `explain`, the facts that support it most.
        someone_else: From a forecaster, the probability that the question's answer is none of its candidates.
        likeliest_time: Where the question gave a range, the step at which it is recorded, or else is likeliest.
        model: What gave the answer, such as "the built-in model". Scores compare only within one model.
        warnings: Why its question's answers deserve less trust. Each starts with its kind and a colon:
            "outside_span", "reversed" or "no_facts_near".
        chance: Its chance of being true, where the question asks for an entity at one time. Unlike `score`, it allows
            for a question having several true answers.
        start, end: Of a `known` interval. Each may be "unknown", and the end of one that still holds is None.
        paths: With `explain`, for a guess about intervals: chains of facts that lead from the question to it.
    """

    entity: str
    score: float
    known: bool
    evidence: tuple[Evidence, ...] = ()
    someone_else: float | None = None
    likeliest_time: str | None = None
    model: str = field(default="", compare=False)  # a run and its exported model give equal answers
    warnings: tuple[str, ...] = ()
    chance: float | None = field(default=None, compare=False)  # it is calibrated on other facts for those two
    start: str | None = None
    end: str | None = None
    paths: tuple[tuple[Link, ...], ...] = ()


class Explanation:
    """This explains some `entities` as answers to a question, which must be one query."""

    def __init__(self, context: Context, question: Question, entities: Ints) -> None:
        self._context = context
        self._catalog = context.catalog
        self.time = question.first
        query = Questions.from_rows([question]).as_queries(self._catalog.manifest.num_relations)
        self.tree = context.rows(query)
        branches = self.tree.branches(self._catalog.manifest.num_entities)
        subject = query.subject.repeat(len(branches.object))
        self._facts = Facts(subject, branches.relation, branches.object, self.time + branches.displacement)
        self.losses = _losses(context, query, self._facts, entities)  # [answers, facts]
        if context.visibility.hides_own_fact and len(context.facts) > 1:
            for answer in np.flatnonzero(np.isin(entities, context.known_answers(query)[0])):
                self.losses[answer] = self._losses_of_known(query, entities[[answer]])

    def _losses_of_known(self, query: Queries, entity: Ints) -> Floats:
        """Return the losses of a known answer.

        It was scored without its own fact, so the others are taken out of a context that lacks that too.
        """
        fact = self._context.as_recorded(replace(query.as_facts(), object=entity)).at_start
        both = fact.in_both_directions(len(self._catalog.relations))
        is_other = (self._facts.to_array()[:, None] != both.to_array()).any(axis=2).all(axis=1)
        as_stated = both.row(int(both.relation.argmin()))
        losses = np.zeros(len(self._facts), np.float32)
        losses[is_other] = _losses(self._context.without(as_stated), query, self._facts[is_other], entity)[0]
        return losses

    def fact(self, branch: int) -> tuple[str, str, str, str]:
        """Return a fact of the tree, in the direction in which it was stated."""
        catalog = self._catalog
        subject, relation, target, time = self._facts.row(branch)
        if relation >= len(catalog.relations):
            subject, relation, target = target, inverse_of(relation, len(catalog.relations)), subject
        label = catalog.manifest.time.label
        return catalog.entities[subject], catalog.relations[relation], catalog.entities[target], label(time)

    def supporting_facts(self, answer: int) -> list[tuple[tuple[str, str, str, str], float]]:
        """Return the facts that count most, each with the share of the answer's probability that it brings."""
        losses = self.losses[answer]
        # A self-loop is two branches of one fact.
        largest_first = np.argsort(-losses, kind="stable")
        by_fact = {self.fact(branch): float(losses[branch]) for branch in largest_first if losses[branch]}
        return list(by_fact.items())[:_SHOWN]

    def attention(self) -> list[tuple[int, list[float]]]:
        return attention_path(self._context.model, self.tree)


def _losses(context: Context, query: Queries, facts: Facts, entities: Ints) -> Floats:
    """Return [entities, facts]: the share of each probability that is lost without each fact.

    Another fact may take its place in the tree.
    """
    nothing = replace(query.as_facts(), relation=np.array([NO_FACT], np.int32))
    left_out = Facts.concatenate([nothing, facts])
    repeated = query[np.zeros(len(left_out), np.int64)]
    parts = []
    for part in slices(len(left_out), min(_TREES_AT_ONCE, context.model.most_queries)):
        without = context.scores(repeated[part], left_out[part])
        parts.append(without.probability(without.logits[:, entities]).numpy())
    scores = np.concatenate(parts)
    losses = (scores[0] - scores[1:]) / np.maximum(scores[0], np.finfo(np.float32).tiny)
    return np.where(losses > _NEGLIGIBLE, losses, 0).T


def attention_path(model: Model, tree: Batch) -> list[tuple[int, list[float]]]:
    """Return the tokens that attention is followed through, each with its attention to every token.

    They go from the last layer down, as in the paper's Table 3.

    The last layer's token is `[MASK]`. Each layer below follows the other token that was attended to most.
    """
    rows = []
    token = int(tree.mask_position[0])
    for weights in reversed(model.attention(tree)):
        row = weights[token].clone()
        rows.append((token, row.tolist()))
        row[token] = -1
        token = int(row.argmax())
    return rows
