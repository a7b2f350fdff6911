"""A table's first rows: what its columns look like, and the message that asks which is which."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from stoke_common.console import NeedsFlags, counted, printable

# For each role: its usual names, then names that count only where no usual one is present.
_NAMES = {
    "subject": (
        "subject head subj headentity headid subjectid subjectname",
        "s h source src from actor actor1 who sourcename actor1name entity1",
    ),
    "relation": (
        "relation relationtype predicate rel relationid relationname relationship",
        "r p event eventtype eventtext action type verb edgetype",
    ),
    "object": (
        "object tail obj tailentity tailid objectid objectname",
        "o target dst to actor2 whom targetname actor2name entity2 destination",
    ),
    "time": ("time date timestamp datetime ts eventdate timeid", "t day when year month sqldate step unixts"),
    "start": ("start begin since startdate starttime startyear datestart begindate validfrom fromdate validat", "from"),
    "end": ("end until enddate endtime endyear dateend validto validuntil todate invalidat", "to"),
}
MAY_MEAN_NOTHING = (
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NULL",
    "null",
    "Null",
    "(null)",
    "None",
    "NaN",
    "nan",
    "NaT",
    "\\N",
    "-",
)
OTHER, NUMBER, YEAR, DATE = range(4)  # how much a column looks like times
_LOOKS = {
    DATE: re.compile(
        r'"?[+-]?[\d#]+([-/.])[\d#]+\1[\d#]+.*|(19|20)\d\d[01]\d[0-3]\d(\d\d){0,3}'
        r"|([5-9]|1\d|2[0-2])\d{8}(\d{3}){0,3}(\.\d+)?|(\d\d?[ -])?[A-Z][a-z]{2,8}[ -](\d\d?,? )?\d{4}( .*)?"
        r"|\[?\d\d?([ /-])[A-Z][a-z]{2}[ /-]\d\d(\d\d)?([ :].*)?"
        r"|[A-Z][a-z]{2},? ([A-Z][a-z]{2} +\d\d?|\d\d? [A-Z][a-z]{2}) .*\d{4}.*|[A-Z][a-z]{2} +\d\d? \d\d:\d\d.*"
    ),
    YEAR: re.compile(r"[12]\d{3}(\.0)?|\d{4}-\d\d"),
    NUMBER: re.compile(r"[+-]?\d+(\.\d*)?"),
}
_WEIGHT = re.compile(r"-\d+(\.\d*)?|\d*\.\d*[1-9]\d*")
_SHOWN = 64
_ROWS_SHOWN = 3
_WIDTH = 30


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


class NamedColumns(NamedTuple):
    usual: list[int]
    other: list[int]


def named(header: list[str], role: str) -> NamedColumns:
    """Return the columns with one of the role's usual names, and those with one of its others."""
    usual_names, other_names = map(str.split, _NAMES[role])
    usual = [i for i, name in enumerate(header) if plain(name) in usual_names]
    other = [i for i, name in enumerate(header) if plain(name) in other_names]
    return NamedColumns(usual, other)


def is_numbering(row: list[str]) -> bool:
    """Return whether a row reads 0, 1, 2 and so on, perhaps after an index without a name."""
    filled = [field for field in row if field]
    return len(filled) > 2 and filled == [str(i) for i in range(len(filled))]


@dataclass
class Sample:
    where: str
    header: list[str]  # empty for none
    rows: list[list[str]]  # trimmed
    intervals: bool  # whether a row should have an end
    hint: NeedsFlags | None = None  # a flag that may be what is missing, whatever is asked

    @property
    def width(self) -> int:
        return max(map(len, [self.header, *self.rows[:1]]))

    @cached_property
    def columns(self) -> list[list[str]]:
        return [[row[i] if i < len(row) else "" for row in self.rows] for i in range(self.width)]

    def values(self, column: int) -> set[str]:
        return set(self.columns[column]) - {""}

    def shared(self, first: int, second: int) -> int:
        return len(self.values(first) & self.values(second))

    def hold_the_same(self, first: int, second: int) -> bool:
        """Return whether two columns have about as many values, and share a good part of them."""
        fewer, more = sorted(len(self.values(column)) for column in (first, second))
        return 2 * fewer >= more and self.shared(first, second) >= max(3, more / 5)

    def ascends(self, column: int) -> bool:
        if self.look(column) not in (NUMBER, YEAR) or len(self.rows) < 20 or len(self.values(column)) < 2:
            return False
        numbers = [float(value) for value in self.columns[column] if _LOOKS[NUMBER].fullmatch(value)]
        return numbers == sorted(numbers)

    def look(self, column: int) -> int:
        """Return what over four in five of a column's first values look like, so that no typo or chance decides."""
        values = [value for value in self.columns[column][:200] if value]
        matches = {look: sum(bool(form.fullmatch(value)) for value in values) for look, form in _LOOKS.items()}
        fits = (look for look, count in matches.items() if count > 0.8 * len(values))
        return next(fits, OTHER)

    def has_weights(self, column: int) -> bool:
        return self.look(column) == NUMBER and any(map(_WEIGHT.fullmatch, self.values(column)))

    def title(self, column: int) -> str:
        name = self.header[column] if column < len(self.header) else ""
        return f"{column + 1} ({printable(name)})" if name else str(column + 1)

    def with_columns(self, values: dict[str, str]) -> "Sample":
        """Return the sample with more columns, each of one value."""
        if not values:
            return self
        padded = [[*row, *[""] * self.width][: self.width] for row in self.rows]
        rows = [[*row, *values.values()] for row in padded]
        return replace(self, header=[*self.header, *values] if self.header else [], rows=rows)

    def _the_one_named(self, role: str) -> list[int]:
        usual, other = named(self.header, role)
        return (usual or other) if len(usual or other) == 1 else []

    def _settled_time(self) -> list[int]:
        """Return the only column of dates; or else its parts, by their names; or else the only numbers that rise."""
        dated = [i for i in range(min(self.width, _SHOWN)) if self.look(i) == DATE]
        if dated:
            if len(dated) == 1:
                return dated
            return [i for i in self._the_one_named("time") if i in dated]
        if not self.header:
            rising = [i for i in range(min(self.width, _SHOWN)) if self.ascends(i)]
            return rising if len(rising) == 1 else []
        parts = [
            [i for i, name in enumerate(self.header) if plain(name).endswith(part)] for part in ("year", "month", "day")
        ]
        if all(len(matching) == 1 for matching in parts):
            return [matching[0] for matching in parts]
        return self._the_one_named("time")

    def _settled_ends(self, columns: list[int]) -> tuple[int, ...]:
        """Return the subject and the object: by their names, or as the only two columns that hold the same names."""
        by_name = [i for role in ("subject", "object") for i in self._the_one_named(role)]
        # Under a header, numbers that two columns share are as likely to be quantities.
        columns = [i for i in columns if self.look(i) == OTHER or (not self.header and not self.has_weights(i))]
        alike = [pair for pair in combinations(columns, 2) if self.hold_the_same(*pair)]
        most = max((self.shared(*pair) for pair in alike), default=0)
        alike = [pair for pair in alike if 1.5 * self.shared(*pair) > most]
        if len(by_name) == 2 and (not alike or tuple(sorted(by_name)) in alike):
            return tuple(by_name)
        if len(alike) != 1:
            return ()
        first, second = alike[0]
        is_reversed = any(first in tier for tier in named(self.header, "object"))
        return (second, first) if is_reversed else (first, second)

    def _settled(self) -> dict[str, list[int]]:
        """Return the columns by role, or none unless their names or their values settle the ends and the time."""
        time = self._settled_time()
        rest = [i for i in range(min(self.width, _SHOWN)) if i not in time and self.values(i)]
        ends = self._settled_ends(rest)
        if self.intervals or not time or not ends:
            return {}
        rest = [i for i in rest if i not in ends and self.look(i) < YEAR and not self.has_weights(i)]
        relation = [i for i in self._the_one_named("relation") if i in rest] or rest
        if len(relation) > 1:
            relation = [i for i in relation if self.look(i) == OTHER] or relation
        is_varied = any(2 * len(self.values(i)) > max(len(self.rows), 8) for i in relation)
        if len(relation) > 1 or (is_varied and (self.header or self.look(relation[0]) == OTHER)):
            return {}
        return {"subject": [ends[0]], "relation": relation, "object": [ends[1]], "time": time}

    def ask(self, cause: str, remedy: str = "", **flags: Any) -> NeedsFlags:
        """Return an error that shows the columns. Without a `remedy`, it asks which is which."""
        error = NeedsFlags(remedy, **flags) if remedy else self._which_is_which()
        heading = f"{self.where}: {cause}. The columns, in the first {counted(len(self.rows), 'row')}:"
        lines = [heading, *self._described_columns()]
        if self.hint:
            lines.append(self.hint.cause)
            error.flags = self.hint.flags
            error.to_try = self.hint.flags
        error.cause = "\n".join([*lines, error.cause])
        return error

    def _described_columns(self) -> list[str]:
        titles = [self.title(column)[:_WIDTH] for column in range(min(self.width, _SHOWN))]
        width = max(map(len, titles), default=0)
        lines = []
        for column, title in enumerate(titles):
            values = " | ".join(printable(value[:_WIDTH]) for value in self.columns[column][:_ROWS_SHOWN])
            lines.append(f"  {title:{width}}  {len(self.values(column)):5,} distinct, starting  {values}")
        return lines

    def _which_is_which(self) -> NeedsFlags:
        settled = {} if self.hint else self._settled()
        if not settled:
            return self._to_be_named()
        doubt = ""
        for column in settled["relation"]:
            if self.look(column) == NUMBER and [column] != self._the_one_named("relation"):
                settled["relation"] = []
                doubt = f"\nIf column {column + 1} is a relation, and not a weight, put it second."
        roles = {role: _as_flag(columns) for role, columns in settled.items() if columns}
        flag = ",".join(roles.values())
        return NeedsFlags(f"If these are the {', '.join(roles)}, add:  --columns {flag}{doubt}", columns=flag)

    def _to_be_named(self) -> NeedsFlags:
        """Ask for the columns. Where that of the times is plain, its values can be tried meanwhile."""
        lines = [
            "Name them with --columns SUBJECT,RELATION,OBJECT,TIME, by header or by number, or name three if "
            "there is no relation."
        ]
        time = [] if self.intervals else self._settled_time()
        flags = {"columns": "SUBJECT,RELATION,OBJECT," + ("START,END" if self.intervals else _as_flag(time) or "TIME")}
        others = [column for column in range(min(self.width, _SHOWN)) if column not in time and self.values(column)]
        words = [word for word in MAY_MEAN_NOTHING if any(word in self.values(column) for column in others)]
        if words:
            flags["missing"] = ",".join(words)
            lines.append(
                f"Some cells hold {' or '.join(words)}. --missing leaves their rows out, if you use such a column. "
                "--not-missing takes them as names."
            )
        error = NeedsFlags("\n".join(lines), **flags)
        error.to_try = {}
        if time and len(others) > 1:
            columns = f"{others[0] + 1},{others[1] + 1},{_as_flag(time)}"
            error.to_try = flags | {"columns": columns, "two_sided": False, "split_lists": False}
        return error


def _as_flag(columns: list[int]) -> str:
    return "+".join(str(column + 1) for column in columns)
