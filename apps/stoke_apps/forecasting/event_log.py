"""A user's rows, as `stoke-forecast` and `stoke-review` see them: with their groups, their amounts and their cut."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stoke_apps.forecasting.counts.smoothing import Tally
from stoke_apps.forecasting.gaps import Clock, Gap, find_gaps
from stoke_apps.forecasting.rhythm import Calendar
from stoke_apps.forecasting.words import PeriodName
from stoke_apps.output.table_files import named_triples
from stoke_apps.prediction.loading import load_model
from stoke_common import limits
from stoke_common.arrays import Ints
from stoke_common.console import StokeError, counted, log
from stoke_common.facts import Facts, Triples
from stoke_common.packed_ids import row_keys
from stoke_read.amounts import AMOUNT
from stoke_read.formats import NO_RELATION
from stoke_read.names import by_name
from stoke_read.options import LogOptions, ReadOptions
from stoke_read.sample import named
from stoke_read.sources import Source
from stoke_train.counting.history import ROLES, History
from stoke_train.runs.folder import Trained

TOTAL = "total"
_MOST_PERIODS = 1000
_RESULT_COLUMNS = (
    "chance",
    "chances",
    "expected",
    "low",
    "high",
    "happened",
    "from",
    "to",
    "seen",
    "p",
    "significant",
    "compared_periods",
    "as_extreme",
    "list",
)


def group_columns(by: str | Sequence[str]) -> tuple[str, ...]:
    """Return what --by names. The total has no column."""
    if not isinstance(by, str | Sequence) or not by:
        raise StokeError(f"--by must name columns, as in 'subject,relation', not {by!r}.")
    given = by.split(",") if isinstance(by, str) else by
    names = [str(name).strip() for name in given]
    names = [name.lower() if name.lower() in (*ROLES, TOTAL) else name for name in names]
    has_repeats = len({name.casefold() for name in names}) < len(names)
    if "" in names or has_repeats or (TOTAL in names and len(names) > 1):
        raise StokeError(f"--by {','.join(names)}: name each column once, or give {TOTAL} alone.")
    return () if names == [TOTAL] else tuple(names)


def _heading(column: str) -> str:
    """Return the heading of a group's column in a result, where it must not take the place of one of ours."""
    if column.isdecimal():
        return f"column {column}"
    return f"{column} (column)" if column.lower() in _RESULT_COLUMNS or column.startswith("chance_") else column


def _plural(noun: str) -> str:
    is_plural_already = re.search("[^s]s$", noun)
    if is_plural_already:
        return noun
    ending = "es" if noun.endswith(("x", "ch", "sh", "ss")) else "s"
    return re.sub(r"(?<=[^aeiou])y$", "ie", noun) + ending


class Grouping(NamedTuple):
    tally: Tally
    names: pl.DataFrame  # a row for each of the tally's groups; the total has no column
    first_row: Facts  # of each group


class EventLog:
    """An event log holds a user's rows, up to a cut.

    `cut` is the last step that a forecast may see, and `last` the last that is wholly recorded.

    Those two and the histories count in recorded steps, as `gaps.py` explains, and `rows` in real ones.
    `period` is the number of steps that are asked about. If it `is_reviewed`, they are the last ones. A gap then stays
    in as far as it reaches into them, since there it is what is looked for.
    """

    def __init__(
        self,
        events: Source,
        options: LogOptions,
        period: int,
        *,
        by: Sequence[str] = (),
        amount: str | None = None,
        as_of: object = None,
        is_reviewed: bool = False,
        run: Trained | None = None,
        own_code: Mapping[str, Any] | None = None,
    ) -> None:
        if amount is None and (options.decimal or options.empty_as_zero):
            log.warning("%s has no effect without --amount.", "--decimal" if options.decimal else "--empty-as-zero")
        other_columns = [column for column in by if column not in ROLES]
        self._extra = {column: f"group {number}" for number, column in enumerate(other_columns, 1)}
        wanted = [(role, column) for column, role in self._extra.items()]
        if amount is not None:
            wanted.append((AMOUNT, str(amount)))
        with_extra = replace(options, extra=tuple(wanted))
        self.loaded = load_model(run, with_extra, facts=events, device="cpu", explains=False, **own_code or {})
        assert self.loaded.given is not None
        self._given = self.loaded.given
        self.amount = amount
        self.rows = Facts.concatenate(self._given.facts.values())
        self.axis = self._given.time
        self.paths = [*events.paths, *([] if run is None else [Path(run.folder)])]
        last = int(self.rows.time.max()) - self._given.ending.last_step_is_left_out
        cut = last if as_of is None else self._cut_as_of(str(as_of), options)
        if as_of is None:
            for warning in filter(None, (self._given.ending.partly_recorded, self._given.ending.stray_time)):
                log.warning("%s", warning)
        self.period = PeriodName.of(period, self.axis.unit)
        self._warn_of_a_moment(period)
        self.clock = self._without_gaps(cut, period if is_reviewed else 0)
        self.last = int(self.clock.recorded(last))
        self.cut = int(self.clock.recorded(cut))

    def _cut_as_of(self, time: str, options: ReadOptions) -> int:
        cut = self.loaded.vocabulary.last_step_by(time, options, self._given.ending)
        first = int(self.rows.time.min())
        if cut < first:
            raise StokeError(
                f"--as-of {time} leaves no data: the first {self.axis.unit} ends with {self.axis.last_label(first)}."
            )
        quiet_steps = cut - int(self.rows.time.max())
        if quiet_steps > 0:
            steps = counted(quiet_steps, self.axis.unit)
            log.warning("The data ends %s before --as-of. That is read as a time when nothing happened.", steps)
        return cut

    def _warn_of_a_moment(self, period: int) -> None:
        """Warn if the period is a tiny part of the data.

        Plain numbers may well be seconds, of which nobody wants to know the next seven.
        """
        if isinstance(self.axis.origin, int) and self.axis.unit == "step" and self.axis.steps > _MOST_PERIODS * period:
            log.warning(
                "The times are plain numbers, so this is about only %s of the %s that the data spans. If they are "
                "seconds, --granularity 86400 makes steps of a day.",
                f"{period * self.axis.stride:,}",
                f"{self.axis.steps * self.axis.stride:,}",
            )

    def _without_gaps(self, cut: int, reviewed: int) -> Clock:
        """Name each gap, and note whether the log is `silent_since` some time."""
        left_out = []
        self.silent_since: str | None = None
        for gap in find_gaps(self.rows.time, cut, self.axis.week):
            if gap.last == cut and not reviewed:
                self.silent_since = self.axis.label(gap.first)
                continue
            if gap.first <= cut - reviewed:
                left_out.append(Gap(gap.first, min(gap.last, cut - reviewed)))
            meaning = "That is far longer than usual, so it is taken as missing data and left out of the history."
            if gap.last > cut - reviewed:
                meaning = "That is far longer than usual, and it reaches into the time under review. Is it an outage?"
            first = self.axis.label(gap.first)
            last = self.axis.last_label(gap.last)
            log.warning("The data has no rows from %s to %s. %s", first, last, meaning)
        return Clock(left_out)

    def label(self, step: int) -> str:
        """Spell a recorded step."""
        return self.axis.label(self.clock.real(step))

    @property
    def title(self) -> str:
        return self.loaded.data_name

    def word(self, column: str) -> str:
        """Return what the file calls a role or a column, such as "customer".

        A header such as `from` or `src` says no more.
        """
        header = self._given.headers.get(self._extra.get(column, column), "")
        is_a_role = column in ROLES and any(named([header], column))
        return column if is_a_role or len(header) < 2 or header.isdecimal() else header

    def counted(self, count: int, by: Sequence[str]) -> str:
        """Spell a number of groups, such as "304 customers"."""
        noun = " and ".join(map(self.word, by)) or TOTAL
        if len(by) > 1:
            noun += " combination"
        return counted(count, noun, _plural(noun))

    def names(self, subject: str, relation: str, target: str) -> list[str]:
        """Return the names of a fact, as it is shown: without the relation that stands in where the file has none."""
        return [subject, target] if self.loaded.catalog.relations == [NO_RELATION] else [subject, relation, target]

    def span(self, cut: int, steps: int) -> dict[str, str]:
        """Return the first and the last time of so many steps after a cut."""
        return {"from": self.label(cut + 1), "to": self.axis.last_label(self.clock.real(cut + steps))}

    def ids_of(self, names: Mapping[str, str | None]) -> dict[str, int]:
        """Return the id of each name that is given, by role."""
        return {role: self.loaded.vocabulary.id_of(role, str(name)) for role, name in names.items() if name is not None}

    @cached_property
    def _by_name(self) -> Triples:
        """Return each row with its names' places in the alphabet.

        Ties go by these, since an id can tell what comes later.
        """
        catalog = self.loaded.catalog
        rows = self.rows
        entity = np.argsort(by_name(catalog.entities))
        relation = np.argsort(by_name(catalog.relations))
        return Triples(entity[rows.subject], relation[rows.relation], entity[rows.object])

    @cached_property
    def _recorded_times(self) -> Ints:
        return self.clock.recorded(self.rows.time).astype(self.rows.time.dtype)

    @cached_property
    def history(self) -> History:
        return History(
            replace(self.rows, time=self._recorded_times), tie_order=self._by_name, amounts=self._given.amounts
        )

    def whole_facts(self, horizons: tuple[int, ...]) -> Tally:
        return Tally(self.history, self.history.groups(*ROLES), Calendar(self.axis, self.clock), horizons)

    def grouped(self, by: Sequence[str], horizons: tuple[int, ...]) -> Grouping:
        nothing = np.zeros(len(self.rows), np.int32)
        places = [
            getattr(self._by_name, column) if column in ROLES else self._text(column).rank("dense").to_numpy()
            for column in by
        ]
        _, first_row, group = np.unique(row_keys(places or [nothing]), return_index=True, return_inverse=True)
        limits.check("groups", len(first_row), limits.ENTITIES, "Give --by fewer columns.")
        facts = Facts(group.astype(np.int32), nothing, nothing, self._recorded_times)
        history = History(facts, amounts=self._given.amounts)
        tally = Tally(history, history.groups("subject"), Calendar(self.axis, self.clock), horizons)
        first_row = first_row[history.facts.subject[tally.groups.first_fact]]
        roles = named_triples(self.loaded.catalog, self.rows.triples[first_row])
        names = {}
        for column in by:
            names[_heading(column)] = roles[column] if column in ROLES else self._text(column).gather(first_row)
        return Grouping(tally, pl.DataFrame(names), self.rows[first_row])

    def _text(self, column: str) -> pl.Series:
        return self._given.labels[self._extra[column]]
