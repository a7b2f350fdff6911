"""The `recency` baseline as a model, so that it can answer questions, explain them and judge facts."""

from collections.abc import Iterable
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Doubles, Ints
from stoke_common.facts import NO_FACT, Facts, Queries, inverse_of
from stoke_prep.shards import Batch
from stoke_train.counting.history import NEVER, History
from stoke_train.interface import Model
from stoke_train.runtime.hardware import Hardware

_OTHER_RELATION = 0.1  # what a fact weighs whose relation is not the query's


def nearness(distance: Ints, has_relation: Any) -> Doubles:
    """What one fact adds to the score of its object."""
    weights: Doubles = np.where(has_relation, 1, _OTHER_RELATION) / (1 + abs(distance))
    return weights


class RecencyRule(Model):
    """An entity's probability goes with the sum of `nearness` over its facts with the subject.

    Each entity also gets a little for how often it is anyone's object under the relation, though less than for any
    one fact with the subject.
    """

    def place(self, hardware: Hardware, facts: Iterable[Facts]) -> Self:
        both = Facts.concatenate(facts).in_both_directions(self.manifest.num_relations)
        self._history = History(both)
        return super().place(hardware, facts)

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        queries, history = batch.queries, self._history
        with_subject, with_anyone = np.zeros((2, len(batch), self.manifest.num_entities))
        row, facts = self._facts_with("subject", queries, left_out)
        weights = nearness(facts.time - queries.time[row], facts.relation == queries.relation[row])
        np.add.at(with_subject, (row, facts.object), weights)
        row, facts = self._facts_with("relation", queries, left_out)
        np.add.at(with_anyone, (row, facts.object), 1)
        share = (with_anyone + 1) / (with_anyone + 1).sum(axis=1, keepdims=True)
        least = nearness(np.maximum(abs(queries.time - history.first), abs(queries.time - history.last)), False)
        return torch.tensor(np.log(with_subject + least[:, None] * share), dtype=torch.float32)

    def _facts_with(self, role: Any, queries: Queries, left_out: Facts | None) -> tuple[Ints, Facts]:
        """Those that have a query's subject, or its relation, each with that query's row."""
        row, places = self._history.groups(role).members(queries.as_facts(), NEVER, self._history.last)
        facts, is_kept = self._history.facts[places], np.ones(len(row), bool)
        if left_out is not None:
            inverse = inverse_of(left_out.relation, self.manifest.num_relations)
            for gone in (left_out, Facts(left_out.object, inverse, left_out.subject, left_out.time)):
                is_kept &= (facts.to_array() != gone.to_array()[row]).any(axis=1) | (left_out.relation[row] == NO_FACT)
        return row[is_kept], facts[is_kept]

    def _has_no_weights(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A rule has no weights to train or to export.")

    training_inputs = forward = vectors = rate_and_decay = _has_no_weights
