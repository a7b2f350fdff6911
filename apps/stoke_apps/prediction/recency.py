"""The `recency` baseline as a model, so that it can answer questions, explain them and judge facts."""

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Doubles, Ints
from stoke_common.facts import Facts, Queries
from stoke_common.packed_ids import pack_cell
from stoke_prep.shards import Batch
from stoke_train.counting.recency import nearness, score_partners
from stoke_train.counting.sparse import SparseCounts
from stoke_train.interface import Model
from stoke_train.runtime.hardware import Hardware


class RecencyRule(Model):
    """An entity's probability goes with its recency, as `counting/recency.py` has it.

    Each entity also gets a little for how often it is anyone's object under the relation, though less than for any
    one fact with the subject.
    """

    def place(self, hardware: Hardware, facts: Iterable[Facts]) -> Self:
        both = Facts.concatenate(facts).in_both_directions(self.manifest.num_relations)
        self._facts = both[np.argsort(pack_cell(both.subject, both.object), kind="stable")]
        self._first_and_last_step = np.array([both.time.min(), both.time.max()])
        self._with_anyone = SparseCounts()
        self._with_anyone.add(both.relation, both.object)
        return super().place(hardware, facts)

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        queries = batch.queries
        absent = [] if left_out is None else left_out.from_both_ends(self.manifest.num_relations)
        recency = np.zeros((len(batch), self.manifest.num_entities))
        for scores in score_partners(queries, self._facts_of, absent):
            recency[scores.rows[:, None], scores.partners] = scores.recency
        farthest = abs(queries.time[:, None] - self._first_and_last_step).max(axis=1, keepdims=True)
        less_than_any_fact = nearness(farthest, False) * self._share_as_object(queries, absent)
        return torch.tensor(np.log(recency + less_than_any_fact), dtype=torch.float32)

    def _facts_of(self, subjects: Ints) -> Iterator[Facts]:
        starts, ends = np.searchsorted(self._facts.subject, np.stack([subjects, subjects + 1]))
        return (self._facts[start:end] for start, end in zip(starts, ends, strict=True))

    def _share_as_object(self, queries: Queries, absent: list[Facts]) -> Doubles:
        """Return [queries, entities]: each entity's share of the facts with the query's relation, and of one more."""
        counts = np.ones((len(queries), self.manifest.num_entities))
        row, entity, facts = self._with_anyone.entries(queries.relation)
        counts[row, entity] += facts
        for fact in absent:
            counts[np.arange(len(queries)), fact.object] -= fact.relation == queries.relation
        shares: Doubles = counts / counts.sum(axis=1, keepdims=True)
        return shares

    def _has_no_weights(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A rule has no weights to train or to export.")

    training_inputs = forward = vectors = rate_and_decay = _has_no_weights
