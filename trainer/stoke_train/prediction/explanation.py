"""Why an answer scores as it does: each fact of the tree is taken out of the context in turn."""

from dataclasses import dataclass

import numpy as np

from stoke_common.arrays import Ints
from stoke_prep.shards import Catalog
from stoke_train.prediction.context import Context

_SHOWN = 5
_NEGLIGIBLE = 1e-3  # of the answer's score
_TREES_AT_ONCE = 32


@dataclass(frozen=True)
class Evidence:
    """A fact, and how far an answer's probability falls without it."""

    subject: str
    relation: str
    object: str
    time: str
    drop: float


@dataclass(frozen=True)
class Answer:
    entity: str  # or the relation, where that was asked for
    score: float  # a probability, over all entities or all relations
    known: bool  # the fact is in the context already; its score then says nothing of its truth
    evidence: tuple[Evidence, ...] = ()
    someone_else: float | None = None  # from a forecaster: the probability that the question's answer is no candidate
    likeliest_time: str | None = None  # within a range


class Explanation:
    def __init__(self, run: Catalog, context: Context, query: Ints, entities: Ints) -> None:
        self._run, self._context, self.entities = run, context, entities
        self.time = int(query[3])
        self.tree = context.trees(query[None])
        _, relation, target, displacement = self.tree.branches(run.manifest.num_entities)
        self._facts = np.stack([np.full_like(target, query[0]), relation, target, query[3] + displacement], axis=1)
        # The first row does without nothing. Leaving a fact out rebuilds the tree, so another may take its place.
        without = np.concatenate([np.array([[query[0], -1, 0, 0]], np.int32), self._facts])
        size = min(_TREES_AT_ONCE, context.model.most_queries)
        parts = []
        for chunk in np.split(without, range(size, len(without), size)):
            found = context.scores(np.tile(query, (len(chunk), 1)), chunk)
            parts.append(found.probability(found.logits[:, entities]).numpy())
        scores = np.concatenate(parts)
        drops = scores[0] - scores[1:]
        self.drops = np.where(drops > _NEGLIGIBLE * scores[0], drops, 0).T  # [answers, facts]

    def fact(self, branch: int) -> tuple[str, str, str, str]:
        """A fact of the tree, in the direction in which it was stated."""
        run, (subject, relation, target, time) = self._run, self._facts[branch]
        if relation >= len(run.relations):
            subject, relation, target = target, relation - len(run.relations), subject
        return run.entities[subject], run.relations[relation], run.entities[target], run.manifest.time.label(time)

    def evidence(self, answer: int) -> tuple[Evidence, ...]:
        drops = self.drops[answer]
        # A self-loop is two branches of one fact.
        found = {self.fact(i): float(drops[i]) for i in np.argsort(-drops, kind="stable") if drops[i]}
        return tuple(Evidence(*fact, drop) for fact, drop in found.items())[:_SHOWN]

    def attention(self) -> list[tuple[int, list[float]]]:
        return self._context.model.attention(self.tree)
