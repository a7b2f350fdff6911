"""Facts that last. An *interval* is one fact with a first step, its `time`, and a last, its `end`.

An event is an interval whose end is its start. Where a bound is unknown, both columns have the other.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np

from stoke_common.arrays import Ints, changes, offsets_of, owners, ranges, split_by_cost
from stoke_common.facts import Facts, Queries
from stoke_common.packed_ids import distinct_rows, fact_hashes, pack_cell, pack_group_time, split_mix
from stoke_common.time_axis import TimeAxis
from stoke_common.true_answers import Lists, TrueAnswers

INTERVAL_COLUMNS = ("end", "bounds")  # beside those of a fact
_PAIRS_AT_ONCE = 1 << 21  # of a query and an interval that may answer it


class Bounds(IntEnum):
    """What is known of an interval's two bounds."""

    KNOWN = 0
    END_UNKNOWN = 1
    START_UNKNOWN = 2
    UNDATED = 3  # Its steps are 0, and mean nothing.
    STILL_HOLDS = 4  # Its end is the data's last step.


@dataclass(frozen=True, eq=False)
class Intervals(Facts):
    end: Ints
    bounds: Ints

    @classmethod
    def of(cls, facts: Facts) -> "Intervals":
        """Take events as intervals of one step."""
        if isinstance(facts, Intervals):
            return facts
        return cls(**facts.by_name(), end=facts.time, bounds=np.full(len(facts), Bounds.KNOWN, np.int32))

    def shifted(self, steps: int) -> Self:
        return replace(self, time=self.time + steps, end=self.end + steps)

    def as_queries(self) -> "IntervalQueries":
        return IntervalQueries(*self.columns())

    def unrolled(self) -> tuple[Ints, Facts]:
        """Return a fact for each step of each interval, with the row of the interval."""
        lengths = self.end - self.time + 1
        row = owners(lengths)
        return row, replace(self.at_start[row], time=ranges(self.time, lengths).astype(np.int32))

    def labels(self, row: int, axis: TimeAxis) -> tuple[str | None, str | None]:
        """Spell one interval's start and end. An unknown one is "unknown", and the end of one that still holds None."""
        bounds = self.bounds[row]
        start = "unknown" if bounds in (Bounds.START_UNKNOWN, Bounds.UNDATED) else axis.label(self.time[row])
        if bounds == Bounds.STILL_HOLDS:
            return start, None
        if bounds in (Bounds.END_UNKNOWN, Bounds.UNDATED):
            return start, "unknown"
        return start, axis.last_label(self.end[row])


@dataclass(frozen=True, eq=False)
class IntervalQueries(Queries):
    """A query about an interval is `(subject, relation, ?, start, end)`."""

    end: Ints
    bounds: Ints

    def shifted(self, steps: int) -> Self:
        return replace(self, time=self.time + steps, end=self.end + steps)

    def as_facts(self) -> Intervals:
        return Intervals(self.subject, self.relation, self.answer, self.time, self.end, self.bounds)


def last_steps(facts: Facts) -> Ints:
    return facts.end if isinstance(facts, Intervals) else facts.time


def interval_hashes(intervals: Intervals) -> Ints:
    """Return a 64-bit hash of each interval. Stored digests are sums of these, so it never changes."""
    ends = pack_group_time(intervals.bounds, intervals.end).view(np.uint64)
    return split_mix(fact_hashes(intervals).view(np.uint64) + ends).view(np.int64)


def span_in_words(start: str | None, end: str | None) -> str:
    if end is None:
        return f"since {start}"
    return str(start) if start == end else f"{start} to {end}"


def distinct(facts: Facts) -> Facts:
    """Return each fact or interval once, in order. Their times are 0 or later."""
    return type(facts)(*distinct_rows(facts.columns()))


def answers_among(facts: Facts, asked: Facts | None) -> "TrueAnswers | Holding":
    """Return the answers that some facts or intervals give. `asked` is as in `TrueAnswers`."""
    return Holding(facts) if isinstance(facts, Intervals) else TrueAnswers([facts], asked)


class Holding:
    """Which answers to a question hold in some steps. It is to intervals what `TrueAnswers` is to events."""

    def __init__(self, intervals: Intervals) -> None:
        questions = pack_cell(intervals.subject, intervals.relation)
        order = np.lexsort((intervals.time, intervals.object, questions))
        self._questions = questions[order]
        self._intervals = intervals[order]

        # One answer's intervals may overlap. So each counts only from the step after all earlier ones have ended.
        ordered = self._intervals
        is_first = changes([self._questions, ordered.object])
        origin = int(ordered.time.min(initial=0)) - 1
        answer = pack_group_time(np.cumsum(is_first), 0)
        ends = np.where(ordered.bounds == Bounds.UNDATED, 0, ordered.end.astype(np.int64) - origin)
        ended_before = np.roll(np.maximum.accumulate(answer + ends) - answer, 1) * ~is_first + origin
        self._counts_from = np.maximum(ordered.time, ended_before + 1)

    def most_answers(self, asked: Facts) -> Ints:
        """Return how many intervals have the subject and the relation of each of these facts."""
        return self._places(asked)[1]

    def _places(self, asked: Facts) -> tuple[Ints, Ints]:
        questions = pack_cell(asked.subject, asked.relation)
        first, end = np.searchsorted(self._questions, [questions, questions + 1])
        return first, end - first

    def at(self, asked: Facts) -> tuple[Ints, Intervals]:
        """Return the intervals that answer each fact's question at its step, with the row of that fact."""
        first, counts = self._places(asked)
        row = owners(counts)
        candidates = self._intervals[ranges(first, counts)]
        holds = (
            (candidates.time <= asked.time[row])
            & (asked.time[row] <= candidates.end)
            & (candidates.bounds != Bounds.UNDATED)
        )
        return row[holds], candidates[holds]

    def others(self, asked: Facts) -> Lists:
        """Return each fact's other answers in ascending order, weighted by the share of its steps at which they hold.

        A fact without a time has the answers of any time, whole.
        """
        asked = Intervals.of(asked)
        rows_of_parts = split_by_cost(np.arange(len(asked)), self.most_answers(asked), _PAIRS_AT_ONCE)
        parts = [self._others(asked[rows]) for rows in rows_of_parts]
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        _, ids, shares = zip(*parts, strict=True)
        return Lists(offsets_of(lengths), np.concatenate(ids), np.concatenate(shares))

    def _others(self, asked: Intervals) -> Lists:
        first, counts = self._places(asked)
        row = owners(counts)
        place = ranges(first, counts)
        candidates = self._intervals[place]
        first_in_common = np.maximum(self._counts_from[place], asked.time[row])
        last_in_common = np.minimum(candidates.end, asked.end[row])
        common_steps = last_in_common - first_in_common + 1
        shares = common_steps.clip(min=0) * (candidates.bounds != Bounds.UNDATED) / (asked.end - asked.time + 1)[row]
        shares[asked.bounds[row] == Bounds.UNDATED] = 1

        is_kept = (shares > 0) & (candidates.object != asked.object[row])
        row = row[is_kept]
        answers = candidates.object[is_kept]
        is_first = changes([row, answers])
        of_answer = np.bincount(np.cumsum(is_first) - 1, shares[is_kept]).clip(max=1).astype(np.float64)
        return Lists(offsets_of(np.bincount(row[is_first], minlength=len(asked))), answers[is_first], of_answer)
