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
from stoke_apps.forecasting.rhythm import Calendar
from stoke_apps.output.table_files import named_triples
from stoke_apps.prediction.loading import load_model
from stoke_common import limits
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
    "list",
)


def group_columns(by: str | Sequence[str]) -> tuple[str, ...]:
    """What --by names. The total has no column."""
    if not isinstance(by, str | Sequence) or not by:
        raise StokeError(f"--by must name columns, as in 'subject,relation', not {by!r}.")
    names = [str(name).strip() for name in (by.split(",") if isinstance(by, str) else by)]
    names = [name.lower() if name.lower() in (*ROLES, TOTAL) else name for name in names]
    if "" in names or len({name.casefold() for name in names}) < len(names) or (TOTAL in names and len(names) > 1):
        raise StokeError(f"--by {','.join(names)}: name each column once, or give {TOTAL} alone.")
    return () if names == [TOTAL] else tuple(names)


def _heading(column: str) -> str:
    """Of a group's column in a result, where it must not take the place of one of ours."""
    if column.isdecimal():
        return f"column {column}"
    return f"{column} (column)" if column.lower() in _RESULT_COLUMNS or column.startswith("chance_") else column


class Grouping(NamedTuple):
    tally: Tally
    names: pl.DataFrame  # a row for each of the tally's groups; the total has no column
    first_row: Facts  # of each group


class EventLog:
    """`cut` is the last step that a forecast may see, and `last` the last that is wholly recorded."""

    def __init__(
        self,
        events: Source,
        options: LogOptions,
        *,
        by: Sequence[str] = (),
        amount: str | None = None,
        as_of: object = None,
        run: Trained | None = None,
        own_code: Mapping[str, Any] | None = None,
    ) -> None:
        if amount is not None and options.intervals:
            raise StokeError("--amount does not go with --intervals, which makes several facts of one row.")
        if amount is None and (options.decimal or options.empty_as_zero):
            log.warning("%s has no effect without --amount.", "--decimal" if options.decimal else "--empty-as-zero")
        self._extra = {column: f"group {n}" for n, column in enumerate((c for c in by if c not in ROLES), 1)}
        wanted = [(role, column) for column, role in self._extra.items()]
        wanted += [] if amount is None else [(AMOUNT, str(amount))]
        with_extra = replace(options, extra=tuple(wanted))
        self.loaded = load_model(run, with_extra, facts=events, device="cpu", explains=False, **own_code or {})
        assert self.loaded.given is not None
        self._given, self.amount = self.loaded.given, amount
        self.rows, self.axis = Facts.concatenate(self._given.facts.values()), self._given.time
        self.paths = [*events.paths, *([] if run is None else [Path(run.folder)])]
        self.last = int(self.rows.time.max()) - self._given.ending.last_step_is_left_out
        self.cut = self.last if as_of is None else self._cut_as_of(str(as_of), options)
        if as_of is None:
            for warning in filter(None, (self._given.ending.partly_recorded, self._given.ending.stray_time)):
                log.warning("%s", warning)

    def _cut_as_of(self, time: str, options: ReadOptions) -> int:
        cut, first = self.loaded.vocabulary.last_step_by(time, options, self._given.ending), int(self.rows.time.min())
        if cut < first:
            raise StokeError(
                f"--as-of {time} leaves no data: the first {self.axis.unit} ends with {self.axis.last_label(first)}."
            )
        if (quiet := cut - int(self.rows.time.max())) > 0:
            steps = counted(quiet, self.axis.unit)
            log.warning("The data ends %s before --as-of. That is read as a time when nothing happened.", steps)
        return cut

    @property
    def title(self) -> str:
        return self.loaded.data_name

    def word(self, column: str) -> str:
        """What the file calls a role or a column, such as "customer". A header such as `from` or `src` says no more."""
        header = self._given.headers.get(self._extra.get(column, column), "")
        is_a_role = column in ROLES and any(named([header], column))
        return column if is_a_role or len(header) < 2 or header.isdecimal() else header

    def counted(self, count: int, by: Sequence[str]) -> str:
        """Groups, such as "304 customers"."""
        noun = " and ".join(map(self.word, by)) + " combination" * (len(by) > 1) or TOTAL
        plural = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + ("es" if noun.endswith(("x", "ch", "sh", "ss")) else "s")
        return counted(count, noun, noun if re.search("[^s]s$", noun) else plural)

    def names(self, subject: str, relation: str, target: str) -> list[str]:
        """Of a fact, as it is shown: without the relation that stands in where the file has none."""
        return [subject, target] if self.loaded.catalog.relations == [NO_RELATION] else [subject, relation, target]

    def span(self, cut: int, steps: int) -> dict[str, str]:
        """Of so many steps after a cut."""
        return {"from": self.axis.label(cut + 1), "to": self.axis.last_label(cut + steps)}

    def ids_of(self, names: Mapping[str, str | None]) -> dict[str, int]:
        """By role, of those that are given."""
        return {role: self.loaded.vocabulary.id_of(role, str(name)) for role, name in names.items() if name is not None}

    def longest_gap(self, first: int) -> tuple[int, int]:
        """The first and the last step of the longest time without any row, from `first` to the cut. It may be empty."""
        steps = np.append(np.unique(self.rows.time[self.rows.time <= self.cut]), self.cut + 1)
        at = int(np.diff(steps.clip(min=first - 1)).argmax())
        return int(steps[at]) + 1, int(steps[at + 1]) - 1

    @cached_property
    def _by_name(self) -> Triples:
        """Each row with its names' places in the alphabet. Ties go by these, since an id can tell what comes later."""
        catalog, rows = self.loaded.catalog, self.rows
        entity, relation = np.argsort(by_name(catalog.entities)), np.argsort(by_name(catalog.relations))
        return Triples(entity[rows.subject], relation[rows.relation], entity[rows.object])

    @cached_property
    def history(self) -> History:
        return History(self.rows, tie_order=self._by_name, amounts=self._given.amounts)

    def whole_facts(self, horizons: tuple[int, ...]) -> Tally:
        return Tally(self.history, self.history.groups(*ROLES), Calendar(self.axis), horizons)

    def grouped(self, by: Sequence[str], horizons: tuple[int, ...]) -> Grouping:
        nothing = np.zeros(len(self.rows), np.int32)
        places = [
            getattr(self._by_name, column) if column in ROLES else self._text(column).rank("dense").to_numpy()
            for column in by
        ]
        _, first_row, group = np.unique(row_keys(places or [nothing]), return_index=True, return_inverse=True)
        limits.check("groups", len(first_row), limits.ENTITIES, "Give --by fewer columns.")
        history = History(Facts(group.astype(np.int32), nothing, nothing, self.rows.time), amounts=self._given.amounts)
        tally = Tally(history, history.groups("subject"), Calendar(self.axis), horizons)
        first_row = first_row[history.facts.subject[tally.groups.first_fact]]
        roles = named_triples(self.loaded.catalog, self.rows.triples[first_row])
        names = {_heading(c): roles[c] if c in ROLES else self._text(c).gather(first_row) for c in by}
        return Grouping(tally, pl.DataFrame(names), self.rows[first_row])

    def _text(self, column: str) -> pl.Series:
        return self._given.labels[self._extra[column]]
