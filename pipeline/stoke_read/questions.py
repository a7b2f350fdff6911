"""A user's questions, as ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Bools, Ints
from stoke_common.facts import Columns, Queries, inverse_of

UNKNOWN = -1  # the id of `?`


class Question(NamedTuple):
    """One of its subject, relation and object is UNKNOWN, and it asks about the steps from `first` to `last`.

    Where none of the three is, it asks for the time, and `first` and `last` mean nothing.
    """

    subject: int
    relation: int
    object: int
    first: int
    last: int

    @property
    def unknown_role(self) -> str:
        return next((role for role in ("subject", "relation", "object") if getattr(self, role) == UNKNOWN), "time")

    @property
    def is_one_query(self) -> bool:
        """Return whether it asks for an entity at one step."""
        return UNKNOWN in (self.subject, self.object) and self.first == self.last

    def at(self, step: int) -> "Question":
        return self._replace(first=step, last=step)


@dataclass(frozen=True, eq=False)
class Questions(Columns):
    subject: Ints
    relation: Ints
    object: Ints
    first: Ints
    last: Ints

    def rows(self) -> Iterator[Question]:
        return map(Question._make, self.to_array().tolist())

    def as_queries(self, num_relations: int) -> Queries:
        """Return the questions as queries at their first step. All must ask for an entity."""
        asks_for_subject: Bools = self.subject == UNKNOWN
        return Queries.unanswered(
            subject=np.where(asks_for_subject, self.object, self.subject),
            relation=np.where(asks_for_subject, inverse_of(self.relation, num_relations), self.relation),
            time=self.first,
        )
