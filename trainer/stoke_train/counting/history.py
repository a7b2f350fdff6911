"""Counting facts as they stood at a *cut*, which is the last step that may be seen.

The lists of `stoke-forecast`, the audit and the warnings about questions all count here. Each
count takes its cut, and no fact after that cut can change it.
"""

from functools import cached_property
from typing import Literal

import numpy as np

from stoke_common.arrays import Doubles, Ints, changes, find_sorted, owners, ranges
from stoke_common.facts import Columns, Facts, Triples
from stoke_common.packed_ids import pack_group_time, pack_triple

Role = Literal["subject", "relation", "object"]
ROLES: tuple[Role, ...] = ("subject", "relation", "object")
NEVER = np.iinfo(np.int32).min  # a step before all others
NO_PLACE = -1  # in place of a fact's place in a history


def key_of(rows: Columns, by: tuple[Role, ...] = ROLES) -> Ints:
    """Return one integer for each row, equal where rows agree in the columns `by`."""
    unused = np.zeros(len(rows), np.int64)
    keys: Ints = pack_triple(*(getattr(rows, role) if role in by else unused for role in ROLES))
    return keys


class History:
    """Some facts, each once, in order of time. Those of one step are in the order of `tie_order`, or of their ids.

    `rows` says how often each was given, and `amounts` has the sum of its rows' amounts, if any were given.
    """

    def __init__(self, facts: Facts, tie_order: Triples | None = None, amounts: Doubles | None = None) -> None:
        facts = facts.at_start
        order = np.lexsort((key_of(facts if tie_order is None else tie_order), facts.time))
        facts = facts[order]
        starts = np.flatnonzero(changes(facts.columns()))
        self.facts = facts[starts]
        self.rows = np.diff(starts, append=len(facts)).astype(np.int32)
        self.amounts: Doubles = np.empty(0) if amounts is None else np.add.reduceat(amounts[order], starts)
        self.first = int(self.facts.time[0])
        self.last = int(self.facts.time[-1])
        self._groups: dict[tuple[Role, ...], Groups] = {}

    def count_as_of(self, cut: int) -> int:
        return int(np.searchsorted(self.facts.time, np.int32(np.clip(cut, self.first - 1, self.last)), side="right"))

    def as_of(self, cut: int) -> Facts:
        return self.facts[: self.count_as_of(cut)]

    def places_after(self, cut: int, steps: int) -> slice:
        """Return the places of what then happened in so many steps.

        It is for judging a forecast, never for making one.
        """
        return slice(self.count_as_of(cut), self.count_as_of(cut + steps))

    def groups(self, *by: Role) -> "Groups":
        if by not in self._groups:
            self._groups[by] = Groups(self.facts, by)
        return self._groups[by]


class Groups:
    """The facts of a history that agree in the columns `by`. With no column, all facts are one group.

    Groups are numbered as they first appear, so those that exist at any cut are the first so many. Wherever a method
    takes `rows`, it reads their columns `by` to find a group for each.
    """

    def __init__(self, facts: Facts, by: tuple[Role, ...]) -> None:
        self._by = by
        self._time = facts.time
        self._keys, first_fact, key_of_fact = np.unique(key_of(facts, by), return_index=True, return_inverse=True)
        self.first_fact = np.sort(first_fact)  # [groups]: its place in the history
        self._number_of_key = np.empty(len(first_fact), np.int64)
        self._number_of_key[key_of_fact[self.first_fact]] = np.arange(len(first_fact))
        self.of_fact = self._number_of_key[key_of_fact].astype(np.int32)  # [facts]: its group

    def __len__(self) -> int:
        return len(self._keys)

    def find(self, rows: Columns) -> Ints:
        """Return each row's group, or `len(self)` if the history has none."""
        at, exists = find_sorted(self._keys, key_of(rows, self._by))
        return np.where(exists, self._number_of_key[at], len(self))

    def number_as_of(self, cut: Ints | int) -> Ints:
        """Return how many groups had a fact by then."""
        return np.asarray(np.searchsorted(self._first_step, cut, side="right"))

    def count(self, rows: Columns, cut: Ints) -> Ints:
        """Return how many facts each row's group had at that row's own cut."""
        start, end = self.span(rows, NEVER, cut)
        return end - start

    def members(self, rows: Columns, first: Ints | int, last: Ints | int) -> tuple[Ints, Ints]:
        """Return the facts of each row's group from step `first` to `last`, each as its row and its place."""
        start, end = self.span(rows, first, last)
        return owners(end - start), self.in_order[ranges(start, end - start)]

    def sums(self, weights: Doubles, size: int) -> Doubles:
        """Return [size]: each group's sum, where `weights` has a number for each fact as of some cut."""
        return np.bincount(self.of_fact[: len(weights)], weights, size).astype(np.float64, copy=False)

    def last_facts(self, seen: int, size: int) -> Ints:
        """Return [size]: each group's last place among the first `seen` facts, which make so many groups."""
        places = np.empty(size, np.int32)
        is_last = np.flatnonzero(self._next_fact[:seen] >= seen)
        places[self.of_fact[is_last]] = is_last
        return places

    @cached_property
    def _next_fact(self) -> Ints:
        """Return [facts]: the place of the fact after it in its group, or the number of facts."""
        following = np.full(len(self._time) + 1, len(self._time), np.int32)  # NO_PLACE writes to the spare one
        following[self.previous_fact] = np.arange(len(self._time))
        return following[:-1]

    @cached_property
    def previous_fact(self) -> Ints:
        """Return [facts]: the place of the fact before it in its group, or NO_PLACE."""
        previous = np.empty(len(self._time), np.int32)
        previous[self.in_order[1:]] = self.in_order[:-1]
        previous[self.first_fact] = NO_PLACE
        return previous

    @cached_property
    def previous_step(self) -> Ints:
        """Return [facts]: the step of the fact before it in its group, or NEVER."""
        return np.where(self.previous_fact == NO_PLACE, NEVER, self._time[self.previous_fact]).astype(np.int32)

    @cached_property
    def _first_step(self) -> Ints:
        return self._time[self.first_fact]

    @cached_property
    def in_order(self) -> Ints:
        """Return the facts' places in the history, by group and then by time."""
        return np.argsort(self.of_fact, kind="stable")

    @cached_property
    def _group_times(self) -> Ints:
        """Return each fact's group and time, packed and ascending. Times count from the history's first."""
        packed: Ints = pack_group_time(self.of_fact, self._time - self._time[0])[self.in_order]
        return packed

    def span(self, rows: Columns, first: Ints | int, last: Ints | int) -> tuple[Ints, Ints]:
        """Return where the facts of each row's group from `first` to `last` start and end in `in_order`."""
        group = self.find(rows)
        origin = int(self._time[0])
        steps = int(self._time[-1]) - origin + 1
        low = np.clip(np.int64(first) - origin, 0, steps)
        high = np.clip(np.int64(last) + 1 - origin, low, steps)
        start, end = np.searchsorted(self._group_times, [pack_group_time(group, low), pack_group_time(group, high)])
        return start, end
