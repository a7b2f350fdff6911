"""Reading questions and new facts against a dataset whose names and time axis are fixed."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stoke_common import limits
from stoke_common.arrays import Ints
from stoke_common.console import StokeError, counted, log, spelled
from stoke_common.facts import Facts
from stoke_common.shell import in_quotes
from stoke_common.time_axis import TimeAxis
from stoke_read import intervals, lines
from stoke_read.endings import Ending, ending_of, last_step_by
from stoke_read.files import File
from stoke_read.graph import Graph
from stoke_read.missing import MAY_MEAN_NOTHING
from stoke_read.names import Lookup, to_facts, warn_of_lookalikes
from stoke_read.options import ReadOptions, as_forms
from stoke_read.own_output import unguard_formulas
from stoke_read.questions import UNKNOWN, Question, Questions
from stoke_read.reading import check_filled
from stoke_read.rows import on_two_sides, read_parts
from stoke_read.sources import WHOLE, Source, find_source
from stoke_read.steps import times_on, to_steps
from stoke_read.summary import summarise
from stoke_read.table import Table, distinct, from_rows, where
from stoke_read.times import Times

_UP_TO = ".."
_ASKS_TIME = pl.col("time").cast(pl.String) == "?"
_SIMILAR_FROM = 50_000  # among more names than this, look only at those that start like the one given


class _Clock(NamedTuple):
    forms: tuple[str, ...]
    zone: str | None


class Vocabulary:
    """The names and the time axis of a dataset, which was read under the options `recorded`.

    `grows` has the kinds of name, "entity" and "relation", of which a file of facts may bring new ones. They are added
    to its own copies of the names.
    """

    def __init__(
        self,
        entities: Sequence[str],
        relations: Sequence[str],
        axis: TimeAxis,
        recorded: Mapping[str, Any],
        grows: Collection[str] = (),
        holder: str = "the run",
    ) -> None:
        self._axis, self._recorded, self._grows = axis, recorded, grows
        self.entities, self.relations = list(entities), list(relations)
        self._holder, self._where_to_add = holder, " in --add-facts" if holder == "the run" else ""
        self._two_sided = bool(recorded.get("two_sided"))
        self._names = {"entity": self.entities, "relation": self.relations}
        self._ids = {kind: {name: i for i, name in enumerate(names)} for kind, names in self._names.items()}

    @cached_property
    def _by_spelling(self) -> dict[str, dict[str, int]]:
        """A name can also be asked about as we print it."""
        return {kind: {spelled(name): i for name, i in ids.items()} for kind, ids in self._ids.items()}

    def question(self, subject: str, relation: str, target: str, time: str, options: ReadOptions) -> Question:
        table = from_rows("The question", [(subject, relation, target, time)])
        table = on_two_sides(table, gaps=True) if self._two_sided else table
        return next(self._questions([table], self._clocks(options, is_typed=True)).rows())

    def questions(self, given: Any, options: ReadOptions) -> Questions:
        """Of a file or a table. They have one column of time, whatever the facts have."""
        tables = read_parts(self._source(given).parts, replace(self._settled(options), intervals=None), gaps=True)
        check_filled(tables, "rows")
        questions = self._questions(tables, self._clocks(options))
        at_first_step = Facts(questions.subject, questions.relation, questions.object, questions.first)
        summarise(tables, [at_first_step], self.entities, self.relations, self._axis, "question")
        return questions

    def facts(self, given: Any, options: ReadOptions, may_grow: bool = True) -> Graph:
        """They are not split."""
        source = self._source(given)
        tables = read_parts(source.parts, self._settled(options))
        check_filled(tables, "rows")
        times, axis = self._times(tables, self._clocks(options)), self._axis
        if options.intervals:
            tables = [_as_events(intervals.with_steps(table, times, axis), options.intervals) for table in tables]
            check_filled(tables, "rows")
        if may_grow and "entity" in self._grows:
            self._add("entity", tables, ("subject", "object"), limits.ENTITIES)
        if may_grow and "relation" in self._grows:
            self._add("relation", tables, ("relation",), limits.RELATIONS)
        facts = self._number(tables, self._steps(tables, times), gaps=False)
        summary = summarise(tables, [facts], self.entities, self.relations, axis)
        ending = ending_of(tables, times, axis)
        return Graph(
            self.entities,
            self.relations,
            {WHOLE: facts},
            axis,
            summary=summary,
            title=source.title,
            headers=tables[0].headers,
            ending=ending,
        )

    def last_step_by(self, time: str, options: ReadOptions, ending: Ending) -> int:
        """Of the time that --as-of gives."""
        times = self._times([from_rows("--as-of", [(time,) * 4])], self._clocks(options, is_typed=True))
        return last_step_by(times, self._axis, ending)

    def id_of(self, role: str, name: str) -> int:
        """Of the name that the flag --subject, --relation or --object gives."""
        return int(self.ids_of(role, from_rows(f"--{role}", [(name,) * 4]))[0])

    def ids_of(self, role: str, names: Table) -> Ints:
        """Of the distinct names in that column."""
        table = on_two_sides(names, gaps=False) if self._two_sided else names
        return self._look_up("relation" if role == "relation" else "entity", [table], (role,), ()).numbers

    def _source(self, given: Any) -> Source:
        source = find_source(given)
        if source.maps:
            raise StokeError(f"{next(iter(source.maps.values()))} is an id map, but these facts must have names.")
        return source

    def _settled(self, options: ReadOptions) -> ReadOptions:
        """With what the dataset has settled already."""
        if options.two_sided and not self._two_sided:
            raise StokeError("--two-sided was not given when the run's data was built. Leave it out, or build again.")
        known = [word for word in MAY_MEAN_NOTHING if any(word in ids for ids in self._ids.values())]
        return replace(options, two_sided=self._two_sided, not_missing=",".join(options.names_like_missing + known))

    def _find(self, kind: str, name: str) -> int | None:
        """Failing its own spelling: as we print or write it, with the quotes that CSV takes off, or as 12 for 12.0."""
        ids, name = self._ids[kind], unicodedata.normalize("NFC", name)
        if name in ids:
            return ids[name]
        if "\\" in name and name in self._by_spelling[kind]:
            return self._by_spelling[kind][name]
        spellings = [f'"{name}"', re.sub(r"^(-?[0-9]+)\.0$", r"\1", name)]
        if "'" in name:
            spellings.append(pl.select(unguard_formulas(pl.lit(name))).item())
        return next((ids[spelling] for spelling in spellings if spelling in ids), None)

    def _add(self, kind: str, tables: list[Table], columns: tuple[str, ...], limit: int) -> None:
        ids, names = self._ids[kind], self._names[kind]
        new = [
            name
            for name in distinct(tables, *columns).str.normalize("NFC").unique(maintain_order=True)
            if self._find(kind, name) is None
        ]
        limits.check(f"{kind} names", len(names) + len(new), limit, "Check the order of the columns (--columns).")
        if not new:
            return
        log.info("%s: %s, such as %r.", tables[0].source, counted(len(new), f"new {kind} name"), new[0])
        ids |= {name: i for i, name in enumerate(new, len(names))}
        names += new
        warn_of_lookalikes(f"{kind} names", names, known=len(names) - len(new))

    def _clocks(self, options: ReadOptions, is_typed: bool = False) -> list[_Clock]:
        """The ways to read times, in the order in which they are tried.

        Without a --time-format, times may be written as they were in the data or in a form that needs no flag. So may
        one that `is_typed` on the command line, whatever the flag says.
        """
        recorded = self._recorded
        tried = [options.time_formats] if options.time_formats else []
        if is_typed or not tried:
            tried += [as_forms(recorded.get("time_format")), []]
        return [_Clock(tuple(forms), options.time_zone or recorded.get("time_zone")) for forms in tried]

    def _questions(self, tables: list[Table], clocks: list[_Clock]) -> Questions:
        def place(row: int) -> str:
            return next(islice((table.place(line) for table in tables for line in table.frame["line"]), row, None))

        asks_time = np.concatenate([table.frame.select(_ASKS_TIME).to_series().to_numpy() for table in tables])
        first, last = np.zeros((2, len(asks_time)), np.int32)
        if not asks_time.all():
            dated = [replace(table, frame=table.frame.filter(~_ASKS_TIME)) for table in tables]
            ends = dated if any(_UP_TO in form for clock in clocks for form in clock.forms) else _range_ends(dated)
            steps, count = np.concatenate(self._steps(ends, self._times(ends, clocks))), np.count_nonzero(~asks_time)
            first[~asks_time], last[~asks_time] = steps[:count], steps[-count:]
        named_ids = self._number(tables, [np.zeros(len(table.frame), np.int32) for table in tables], gaps=True).triples
        questions = Questions(named_ids.subject, named_ids.relation, named_ids.object, first, last)
        unknowns = np.count_nonzero(named_ids.to_array() == UNKNOWN, axis=1) + asks_time
        if len(odd := np.flatnonzero(unknowns != 1)):
            named = " Write \\? for the entity whose name is ?." if "?" in self._ids["entity"] else ""
            raise StokeError(
                f"{place(odd[0])}: put ? for exactly one of the subject, the relation, the object and the time "
                f"(in a shell, as {in_quotes('?')}).{named}"
            )
        if len(odd := np.flatnonzero(questions.first > questions.last)):
            raise StokeError(f"{place(odd[0])}: the range ends before it starts. Write it as FIRST{_UP_TO}LAST.")
        return questions

    def _times(self, tables: list[Table], clocks: list[_Clock]) -> Times:
        errors = []
        for clock in dict.fromkeys(clocks):
            try:
                return times_on(self._axis, tables, *clock)
            except StokeError as error:
                errors.append(error)
        raise errors[0]

    def _steps(self, tables: list[Table], times: Times) -> list[Ints]:
        step, frames = Lookup(times.text, to_steps(times, self._axis)), (table.frame for table in tables)
        return [frame["step"].to_numpy() if "step" in frame else step(frame["time"]) for frame in frames]

    def _number(self, tables: list[Table], steps: list[Ints], gaps: bool) -> Facts:
        """With `gaps`, a `?` is UNKNOWN, unless a relation has that name. So is an empty subject or object."""
        entities = self._look_up("entity", tables, ("subject", "object"), ("?", "") if gaps else ())
        relation_gaps = ("?",) if gaps and "?" not in self._ids["relation"] else ()
        relations = self._look_up("relation", tables, ("relation",), relation_gaps)
        return Facts.concatenate(
            to_facts(table, entities, relations, own) for table, own in zip(tables, steps, strict=True)
        )

    def _look_up(self, kind: str, tables: list[Table], columns: tuple[str, ...], gaps: tuple[str, ...]) -> Lookup:
        known, text, ids = self._ids[kind], distinct(tables, *columns), []
        for name in text:
            found = UNKNOWN if name in gaps else self._find(kind, name)
            if found is None:
                close = ", ".join(map(repr, _closest(name, list(known))))
                remedy = f"a fact{self._where_to_add}" if kind in self._grows else "a new build and run"
                raise StokeError(
                    f"{where(tables, name, *columns)}: {self._holder} knows no {kind} {name!r}. "
                    + (f"Closest: {close}." if close else "None is close.")
                    + f" A new {kind} needs {remedy}."
                )
            ids.append(found)
        return Lookup(text, np.array(ids))


def read_names(path: Path, encoding: str) -> Table:
    """A name on each line, in every column of the table. A spreadsheet's quotes come off."""
    rows = [
        (number, line[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")+"', line) else line)
        for first, block in lines.blocks(File(path), encoding)
        for number, line in enumerate(map(str.strip, block.split("\n")), first)
        if line
    ]
    table = from_rows(str(path), [(name,) * 4 for _, name in rows])
    numbers = pl.Series([number for number, _ in rows], dtype=pl.Int64)
    return replace(table, frame=table.frame.with_columns(line=numbers), counted_in="line")


def _range_ends(tables: list[Table]) -> list[Table]:
    """Each with the first time of its ranges, and then each with the last."""
    ends = pl.col("time").cast(pl.String).str.splitn(_UP_TO, 2).struct
    times = (ends[0], ends[1].fill_null(ends[0]))
    return [
        replace(table, frame=table.frame.with_columns(time=time.str.strip_chars().cast(pl.Categorical)))
        for time in times
        for table in tables
    ]


def _as_events(table: Table, kind: str) -> Table:
    row, step, mark = intervals.events(table, kind)
    frame = table.frame[row].with_columns(step=step)
    if kind == "ends":
        marked = pl.col("relation").cast(pl.String) + pl.Series(intervals.MARKS).gather(mark)
        frame = frame.with_columns(marked.cast(pl.Categorical))
    return replace(table, frame=frame)


def _closest(name: str, names: list[str], count: int = 5) -> list[str]:
    wanted, folded = name.casefold(), {other.casefold(): other for other in names}
    pool = [other for other in folded if len(folded) < _SIMILAR_FROM or other[:2] == wanted[:2]]
    containing = sorted((other for other in folded if wanted in other), key=len)[:3]
    matches = dict.fromkeys(containing + difflib.get_close_matches(wanted, pool[:_SIMILAR_FROM], count, 0.5))
    return [folded[other] for other in matches][:count]
