"""Reading questions: one that is typed, or the rows of a file. Both become ids by `_question`."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from stoke_common.console import StokeError
from stoke_common.facts import FACT_COLUMNS, Facts
from stoke_common.forking import where_threads_work
from stoke_common.shell import in_quotes
from stoke_common.time_axis import TimeAxis
from stoke_read import lines
from stoke_read.files import File
from stoke_read.options import QuestionOptions, ReadOptions
from stoke_read.questions import UNKNOWN, Question
from stoke_read.reading import is_quiet
from stoke_read.rows import read_parts
from stoke_read.sources import find_source
from stoke_read.steps import times_on, to_steps
from stoke_read.summary import summarise
from stoke_read.table import Table, distinct, from_rows
from stoke_read.times import BadTimes
from stoke_read.vocabulary import Clock, Vocabulary, times_by_first_clock

ISO_DATE = "%Y-%m-%d"
_TYPED = "The question"
_GAP = "?"
_UP_TO = ".."


class Asked(NamedTuple):
    """A row of a file of questions. It has a `question`, or else the `fault` that keeps it from being one."""

    words: tuple[str, ...]  # its subject, relation, object and time, as they are written
    place: str
    question: Question | None
    fault: str | None = None


class _Fault(Exception):
    """What is wrong with one question, without its place."""


def typed_question(vocabulary: Vocabulary, words: Sequence[str], options: ReadOptions) -> Question:
    """Return the question that a subject, a relation, an object and a time make."""
    clocks = vocabulary.clocks(options, is_typed=True)
    step_of = partial(_step_of_typed, vocabulary.axis, clocks)
    try:
        return _question(vocabulary, [word.strip() for word in words], clocks, step_of, vocabulary.why_unknown)
    except _Fault as fault:
        raise StokeError(f"{_TYPED}: {fault}") from None


def _step_of_label(axis: TimeAxis, clock: Clock, time: str) -> int | None:
    """Return the step of a time, or None if it needs the reader.

    A time that is written just as we write it needs no reader, unless a --time-format might read it otherwise.
    """
    if isinstance(axis.origin, int) or clock.forms in ((), (ISO_DATE,)):
        return axis.step_labelled(time)
    return None


@lru_cache(1 << 14)
def _step_of_typed(axis: TimeAxis, clocks: tuple[Clock, ...], time: str) -> int:
    step = _step_of_label(axis, clocks[0], time)
    return where_threads_work(_read_step, axis, clocks, time) if step is None else step


def _read_step(axis: TimeAxis, clocks: tuple[Clock, ...], time: str) -> int:
    times = times_by_first_clock(axis, [from_rows(_TYPED, [(time,) * 4])], clocks)
    return int(to_steps(times, axis)[0])


def _question(
    vocabulary: Vocabulary,
    words: Sequence[str],
    clocks: Sequence[Clock],
    step_of: Callable[[str], int],
    why_unknown: Callable[[str, str], str],
) -> Question:
    *names, time = words
    if not (names[1] and time):
        raise _Fault(f"it has no {'time' if names[1] else 'relation'}. Fill it in, or put ? there to ask for it.")
    first = last = 0
    if time != _GAP:
        first, last = map(step_of, _ends(time, clocks))
    ids = []
    for role, name in zip(FACT_COLUMNS, names, strict=False):
        is_gap = name in (_GAP, "") and not (role == "relation" and vocabulary.has(role, _GAP))
        name_id = UNKNOWN if is_gap else vocabulary.find_as(role, name)
        if name_id is None:
            raise _Fault(why_unknown(role, name))
        ids.append(name_id)
    if ids.count(UNKNOWN) + (time == _GAP) != 1:
        named = " Write \\? for the entity whose name is ?." if vocabulary.has("entity", _GAP) else ""
        raise _Fault(
            "put ? for exactly one of the subject, the relation, the object and the time "
            f"(in a shell, as {in_quotes(_GAP)}).{named}"
        )
    if first > last:
        raise _Fault(f"the range ends before it starts. Write it as FIRST{_UP_TO}LAST.")
    subject, relation, target = ids
    return Question(subject, relation, target, first, last)


def _ends(time: str, clocks: Sequence[Clock]) -> tuple[str, str]:
    """Return the first and the last time of a range. A single time is both."""
    if _UP_TO not in time or any(_UP_TO in form for clock in clocks for form in clock.forms):
        return time, time
    first, last = time.split(_UP_TO, 1)
    return first.strip(), last.strip()


def question_tables(
    given: Any, options: ReadOptions, beside: Iterable[str] = (), kind: type[QuestionOptions] = QuestionOptions
) -> list[Table]:
    """Read a file or a table of questions. They have one column of time, whatever the facts have."""
    source = find_source(given)
    if source.maps:
        raise StokeError(f"{next(iter(source.maps.values()))} is an id map, but questions must have names.")
    as_written: dict[str, Any] = asdict(options) | {"two_sided": None}
    if kind is QuestionOptions:
        as_written["intervals"] = None
    return read_parts(source.parts, kind(**as_written, beside=tuple(beside)))


def read_questions(vocabulary: Vocabulary, given: Any, options: ReadOptions) -> list[Asked]:
    """Return each row of a file or a table of questions, and say what was read."""
    tables = question_tables(given, vocabulary.settled(options))
    if is_quiet(tables, "questions"):
        return []
    asked = questions_in(vocabulary, tables, options, cache(vocabulary.why_unknown))
    if facts := [row.question[:4] for row in asked if row.question]:
        axis = vocabulary.axis
        summarise(tables, [Facts.from_rows(facts)], vocabulary.entities, vocabulary.relations, axis, "question")
    return asked


def questions_in(
    vocabulary: Vocabulary, tables: list[Table], options: ReadOptions, why_unknown: Callable[[str, str], str]
) -> list[Asked]:
    """Return each row of the tables. `why_unknown` says what is wrong with a name in a role."""
    clocks = vocabulary.clocks(options)
    of_times = _with_each_time(tables, clocks)
    readings = [_by_one_clock(vocabulary.axis, of_times, clock) for clock in clocks]
    steps, faults = max(readings, key=lambda reading: len(reading[0]))  # one clock reads a whole file

    def step_of(time: str) -> int:
        if time in faults:
            raise _Fault(faults[time])
        return steps[time]

    asked = []
    for table in tables:
        for line, *words in table.frame.select("line", *FACT_COLUMNS).iter_rows():
            row = Asked(tuple(words), table.place(line), None, table.misshapen.get(line))
            try:
                if not row.fault:
                    row = row._replace(question=_question(vocabulary, words, clocks, step_of, why_unknown))
            except _Fault as fault:
                row = row._replace(fault=str(fault))
            asked.append(row)
    return asked


def _with_each_time(tables: list[Table], clocks: Sequence[Clock]) -> list[Table]:
    """Return the tables with a row for each of their distinct times, among them the two ends of each range."""
    schema = pl.Schema({"line": pl.Int64(), "time": pl.Categorical()})
    of_times = []
    for table in tables:
        first_rows = table.frame.select("line", "time").unique("time", keep="first", maintain_order=True)
        dated = [(line, time) for line, time in first_rows.iter_rows() if time not in (_GAP, "")]
        rows = [(line, end) for line, time in dated for end in _ends(time, clocks)]
        of_times.append(replace(table, frame=pl.DataFrame(rows, schema, orient="row")))
    return of_times


def _by_one_clock(axis: TimeAxis, tables: list[Table], clock: Clock) -> tuple[dict[str, int], dict[str, str]]:
    """Return the step of each time that the clock can read, and the fault of each other."""
    labelled = {time: _step_of_label(axis, clock, time) for time in distinct(tables, "time")}
    steps = {time: step for time, step in labelled.items() if step is not None}
    faults: dict[str, str] = {}
    while len(steps) + len(faults) < len(labelled):
        is_done = pl.col("time").cast(pl.String).is_in([*steps, *faults])
        tables = [replace(table, frame=table.frame.filter(~is_done)) for table in tables]
        try:
            times = times_on(axis, tables, *clock)
            steps.update(zip(times.text, to_steps(times, axis).tolist(), strict=True))
        except BadTimes as error:
            faults |= error.causes
        except StokeError as error:  # it is in doubt about all that are left
            faults |= dict.fromkeys(distinct(tables, "time"), str(error))
    return steps, faults


def read_names(path: Path, encoding: str) -> dict[str, str]:
    """Return the name on each line, with its place. A spreadsheet's quotes come off."""
    places: dict[str, str] = {}
    for first, block in lines.blocks(File(path), encoding):
        for number, line in enumerate(map(str.strip, block.split("\n")), first):
            if line:
                name = line[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")+"', line) else line
                places.setdefault(name, f"{path}, line {number}")
    return places
