"""A table's first rows: what its columns look like, and the message that asks which is which."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from stoke_common.console import printable
from stoke_prep.shards import StokeError

# For each role: its usual names, then names that count only where no usual one is present.
_NAMES = {
    "subject": ("subject head subj headentity headid subjectid subjectname", "s h source src from actor actor1 who "
                "sourcename actor1name entity1"),
    "relation": ("relation relationtype predicate rel relationid relationname relationship", "r p event eventtype "
                 "eventtext action type verb edgetype"),
    "object": ("object tail obj tailentity tailid objectid objectname", "o target dst to actor2 whom targetname "
               "actor2name entity2 destination"),
    "time": ("time date timestamp datetime ts eventdate timeid", "t day when year month sqldate step unixts"),
    "start": ("start begin since startdate starttime startyear datestart begindate validfrom fromdate", ""),
    "end": ("end until enddate endtime endyear dateend validto validuntil todate", ""),
}  # fmt: skip
OTHER, NUMBER, YEAR, DATE = range(4)  # how much a column looks like times
_LOOKS = {
    DATE: re.compile(
        r'"?[+-]?[\d#]+([-/.])[\d#]+\1[\d#]+.*|(19|20)\d\d[01]\d[0-3]\d(\d\d){0,3}'
        r"|([5-9]|1\d|2[0-2])\d{8}(\d{3}){0,3}(\.\d+)?|(\d\d?[ -])?[A-Z][a-z]{2,8}[ -](\d\d?,? )?\d{4}( .*)?"
    ),
    YEAR: re.compile(r"[12]\d{3}(\.0)?|\d{4}-\d\d"),
    NUMBER: re.compile(r"[+-]?\d+(\.\d*)?"),
}
_WEIGHT = re.compile(r"-\d+(\.\d*)?|\d*\.\d*[1-9]\d*")
_CLOCK = re.compile(r"\d\d?:\d\d(:[\d.]+)?")
_SHOWN, _WIDTH = 64, 50


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def named(header: list[str], role: str) -> tuple[list[int], list[int]]:
    """The columns with one of the role's usual names, and those with one of its others."""
    usual, other = ([i for i, name in enumerate(header) if plain(name) in names.split()] for names in _NAMES[role])
    return usual, other


def is_numbering(row: list[str]) -> bool:
    """Whether it reads 0, 1, 2 and so on, perhaps after an index without a name."""
    filled = [field for field in row if field]
    return len(filled) > 2 and filled == [str(i) for i in range(len(filled))]


@dataclass
class Sample:
    where: str
    header: list[str]  # empty for none
    rows: list[list[str]]  # trimmed
    intervals: bool  # whether a row should have an end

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

    def look(self, column: int) -> int:
        """What nine in ten of its first values are, so that neither a typo nor chance decides."""
        values = [value for value in self.columns[column][:200] if value]
        fits = (
            look for look, form in _LOOKS.items() if sum(bool(form.fullmatch(v)) for v in values) > 0.8 * len(values)
        )
        return next(fits, OTHER)

    def has_weights(self, column: int) -> bool:
        return self.look(column) == NUMBER and any(map(_WEIGHT.fullmatch, self.values(column)))

    def title(self, column: int) -> str:
        name = self.header[column] if column < len(self.header) else ""
        return f"{column + 1} ({printable(name)})" if name else str(column + 1)

    def _guess_times(self) -> list[list[int]]:
        """The columns of the time, and of an interval's end."""
        columns, names = range(min(self.width, _SHOWN)), [*named(self.header, "time"), *named(self.header, "start")]
        time = max(
            columns,
            key=lambda i: (
                self.look(i) == DATE,
                any(i in tier for tier in names),
                self.look(i),
                i == 3,
                i if i < 3 else 0,
            ),
        )
        parts = [
            i for part in ("year", "month", "day") for i, name in enumerate(self.header) if plain(name).endswith(part)
        ]
        if self.intervals:
            return [[time], [time + 1]] if time + 1 < self.width else []
        has_digits = any(re.search(r"\d", value) for value in self.columns[time][:1])
        if len(parts) == 3 and self.look(time) < DATE:
            return [parts]
        return [[time]] if has_digits else []

    def _guess(self) -> dict[str, list[int]]:
        """The columns by role. It is only ever shown, for the user to judge."""
        names = {role: [i for tier in named(self.header, role) for i in tier] for role in _NAMES}
        times, first = self._guess_times(), self.rows[0] if self.rows else []
        taken = {i for columns in times for i in columns} | {
            i for i, field in enumerate(first) if _CLOCK.fullmatch(field)
        }
        rest = [i for i in range(min(self.width, _SHOWN)) if i not in taken and self.header[i : i + 1] != [""]]
        rest = [i for i in rest if self.look(i) < YEAR and self.values(i)] if len(rest) > 3 else rest
        if len(rest) < 2 or not times:
            return {}
        subject, target = max(
            combinations(rest, 2),
            key=lambda pair: (
                self.shared(*pair),
                (pair[0] in names["subject"]) + (pair[1] in names["object"]),
                min(len(self.values(i)) for i in pair),
                list(pair) == rest[::2],
            ),
        )
        rest = [i for i in rest if i not in (subject, target)]
        if len(rest) > 1:
            rest = [i for i in rest if i in names["relation"] or (len(self.values(i)) > 1 and not self.has_weights(i))]
        relation = sorted(rest, key=lambda i: (i not in names["relation"], len(self.values(i))))[:1]
        roles = {"subject": [subject], "relation": relation, "object": [target]}
        roles |= dict(zip(("start", "end") if self.intervals else ("time",), times, strict=True))
        return {role: columns for role, columns in roles.items() if columns}

    def ask(self, cause: str, remedy: str = "") -> StokeError:
        first, lines = self.rows[0] if self.rows else [], []
        titles = [self.title(i)[:_WIDTH] for i in range(min(self.width, _SHOWN))]
        for i, title in enumerate(titles):
            lines.append(f"  {title:{max(map(len, titles))}}  {printable(first[i][:_WIDTH]) if i < len(first) else ''}")
        if not remedy:
            remedy = "Name them with --columns SUBJECT,RELATION,OBJECT,TIME, by header or by number."
            if self.width > 2 and (guess := self._guess()):
                flag = ",".join("+".join(str(i + 1) for i in columns) for columns in guess.values())
                remedy = f"If these are the {', '.join(guess)}, add:  --columns {flag}"
            remedy += "\nEdges need no relation: leave it out. If subject 1 is not object 1, add --two-sided too."
        return StokeError("\n".join([f"{self.where}: {cause}. The columns, and the first row:", *lines, remedy]))
