"""Facts and queries as named columns of ids.

With R relations, the inverse of relation `r` has the id `r + R`: `(s, r, o)` is also `(o, r + R, s)`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from stoke_common.arrays import Bools, Ints

FACT_COLUMNS = ("subject", "relation", "object", "time")
SPLITS = ("train", "valid", "test")
NO_FACT = -1  # as a relation, it marks a row of `left_out` facts that leaves nothing out


def inverse_of(relation: Any, num_relations: int) -> Any:
    """Return the other direction of a relation, or of each in an array. It works inside a Numba kernel too."""
    return (relation + num_relations) % (2 * num_relations)


@dataclass(frozen=True, eq=False)
class Columns:
    """A table of ids. Each field of a subclass is a column, and all have one length."""

    @classmethod
    def from_array(cls, array: Ints) -> Self:
        """Return a view of `[rows, columns]`, whose columns are in the order of the fields."""
        return cls(*array.T)

    @classmethod
    def from_rows(cls, rows: Iterable[Iterable[int]]) -> Self:
        return cls.from_array(np.array(list(rows), np.int32).reshape(-1, len(fields(cls))))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Join some tables. Parts that are all of one subclass keep its further columns."""
        tables = list(parts)
        tables = [table for table in tables if len(table)] or tables[:1] or [cls.from_rows([])]
        if len(tables) == 1:
            return tables[0]
        are_alike = len(set(map(type, tables))) == 1
        kind = type(tables[0]) if are_alike else cls
        parts_of_each = ([getattr(table, field.name) for table in tables] for field in fields(kind))
        return kind(*map(np.concatenate, parts_of_each))

    def by_name(self) -> dict[str, Ints]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def columns(self) -> list[Ints]:
        return list(self.by_name().values())

    def to_array(self) -> Ints:
        return np.stack(self.columns(), axis=1)

    def __len__(self) -> int:
        return len(self.columns()[0])

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(*(column[rows] for column in self.columns()))

    def repeated(self, times: Ints) -> Self:
        """Return each row as many times as `times` says."""
        return type(self)(*(np.repeat(column, times) for column in self.columns()))


class Fact(NamedTuple):
    subject: int
    relation: int
    object: int
    time: int


@dataclass(frozen=True, eq=False)
class Triples(Columns):
    """Facts without a time."""

    subject: Ints
    relation: Ints
    object: Ints

    def swapped(self) -> "Triples":
        """Return these with subject and object changing places, under the same relation."""
        return Triples(self.object, self.relation, self.subject)


@dataclass(frozen=True, eq=False)
class Facts(Columns):
    subject: Ints
    relation: Ints
    object: Ints
    time: Ints

    @property
    def triples(self) -> Triples:
        return Triples(self.subject, self.relation, self.object)

    @property
    def at_start(self) -> "Facts":
        """Return these four columns alone. An interval is then an event at its start."""
        return Facts(self.subject, self.relation, self.object, self.time)

    def row(self, number: int) -> Fact:
        return Fact(*(int(column[number]) for column in self.at_start.columns()))

    def rows(self) -> Iterator[Fact]:
        return map(Fact._make, self.at_start.to_array().tolist())

    def shifted(self, steps: int) -> Self:
        return replace(self, time=self.time + steps)

    def inverted(self, num_relations: int) -> Self:
        """Return the same facts, as seen from their objects."""
        inverse = inverse_of(self.relation, num_relations)
        return replace(self, subject=self.object, relation=inverse, object=self.subject)

    def from_both_ends(self, num_relations: int) -> list["Facts"]:
        """Return these facts, and their inverses. A row with the relation NO_FACT has that in both."""
        inverted = self.inverted(num_relations)
        return [self, replace(inverted, relation=np.where(self.relation == NO_FACT, NO_FACT, inverted.relation))]

    def in_both_directions(self, num_relations: int) -> Self:
        """Return each fact, followed by its inverse."""
        pairs = zip(self.columns(), self.inverted(num_relations).columns(), strict=True)
        return type(self)(*(np.stack(pair, axis=1).ravel() for pair in pairs))

    def as_queries(self) -> "Queries":
        """Return each fact as the query for its object."""
        return Queries(self.subject, self.relation, self.object, self.time)


@dataclass(frozen=True, eq=False)
class Queries(Columns):
    """A query is `(subject, relation, ?, time)`. A query for a fact's subject asks for the object of its inverse."""

    subject: Ints
    relation: Ints
    answer: Ints  # no model's input depends on it
    time: Ints

    @classmethod
    def unanswered(cls, subject: Ints, relation: Ints, time: Ints) -> Self:
        """Make queries whose answers nobody knows. Entity 0 fills that column."""
        return cls(subject, relation, np.zeros_like(subject), time)

    def shifted(self, steps: int) -> Self:
        return replace(self, time=self.time + steps)

    def as_facts(self) -> Facts:
        """Return each query with its answer filled in."""
        return Facts(self.subject, self.relation, self.answer, self.time)
