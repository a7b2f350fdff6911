"""Which columns of a table are the subject, relation, object and time."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stoke_prep.shards import StokeError
from stoke_prep.shards.catalog import FACT_COLUMNS

# For each role: its usual names, then names that count only where no usual one is present.
_NAMES = {
    "subject": ("subject head subj headentity headid subjectid subjectname", "s h source src from actor actor1 who "
                "sourcename actor1name entity1"),
    "relation": ("relation relationtype predicate rel relationid relationname relationship", "r p event eventtype "
                 "eventtext action type verb edgetype"),
    "object": ("object tail obj tailentity tailid objectid objectname", "o target dst to actor2 whom targetname "
               "actor2name entity2 destination"),
    "time": ("time date timestamp datetime ts eventdate timeid", "t day when year month sqldate step"),
}  # fmt: skip
_INTERVAL_NAME = re.compile(r"(start|begin|end)(date|time|year)?|since|until")
_DATE_LIKE = re.compile(r'"?-?[\d#]+-[\d#]+-[\d#]+')
_HOW = "Name them with --columns SUBJECT,RELATION,OBJECT,TIME, by header or by number from 1."


class Layout(NamedTuple):
    positions: list[int]  # of the subject, relation, object and time
    header: bool


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def intervals(where: str, detail: str) -> StokeError:
    return StokeError(
        f"{where}: these rows are intervals ({detail}), not events with one time each. Turn them into events, "
        "or read one end as the event's time with --columns SUBJECT,RELATION,OBJECT,TIME."
    )


def find_layout(where: str, sample: Sequence[Sequence[str]], columns: str | None, *, header: bool = False) -> Layout:
    """`sample` holds the table's first rows, and `where` names the first. `header` says that it is surely one."""
    first = [field.strip() for field in sample[0]]
    chosen = _chosen(where, first, columns) if columns else {}
    found = {role: _candidates(first, role) for role in FACT_COLUMNS}
    # A row of data has a time in it, and no time is without digits.
    roles = sum(map(bool, found.values()))
    named = roles == len(FACT_COLUMNS) or (roles >= 2 and not any(re.match(r"-?\d", field) for field in first))
    header = header or named or any(by_name for _, by_name in chosen.values())
    if len(chosen) == len(FACT_COLUMNS):
        positions = [chosen[role][0] for role in FACT_COLUMNS]
        return Layout(positions, header or not re.search(r"\d", first[positions[3]]))
    if not header:
        if chosen:
            raise StokeError(f"{where}: this is not a header, so --columns must give all four columns.")
        _check_headless(where, sample)
        return Layout([0, 1, 2, 3], False)
    taken = {position for position, _ in chosen.values()}
    positions = []
    for role in FACT_COLUMNS:
        options = [chosen[role][0]] if role in chosen else [i for i in found[role] if i not in taken]
        if role == "time" and not options and sum(bool(_INTERVAL_NAME.fullmatch(_plain(n))) for n in first) > 1:
            raise intervals(where, "a start and an end")
        if len(options) != 1:
            cause = f"more than one column could be the {role}" if options else f"no column is named as the {role}"
            raise StokeError(f"{where}: {cause}. The header has: {', '.join(first)}. {_HOW}")
        positions += options
    return Layout(positions, True)


def _candidates(first: Sequence[str], role: str) -> list[int]:
    usual, other = ([i for i, name in enumerate(first) if _plain(name) in names.split()] for names in _NAMES[role])
    return usual or other


def _chosen(where: str, first: list[str], columns: str) -> dict[str, tuple[int, bool]]:
    """For each role that --columns gives: its position, and whether it was given by name."""
    items = [item.strip() for item in columns.split(",")]
    if all("=" in item for item in items):
        given = {role.strip().lower(): name.strip() for role, name in (item.split("=", 1) for item in items)}
    else:
        given = dict(zip(FACT_COLUMNS, items, strict=True)) if len(items) == len(FACT_COLUMNS) else {}
    if not given or given.keys() - set(FACT_COLUMNS):
        raise StokeError(
            f"--columns {columns}: give four columns in the order subject,relation,object,time, "
            "or some of them as in subject=actor,time=day."
        )
    chosen = {}
    for role, name in given.items():
        if re.fullmatch(r"[0-9]{1,6}", name) and 1 <= int(name) <= len(first):
            chosen[role] = (int(name) - 1, False)
        elif len(found := [i for i, field in enumerate(first) if field.casefold() == name.casefold()]) == 1:
            chosen[role] = (found[0], True)
        else:
            raise StokeError(f"{where}: --columns asks for {name!r}, which is not one column of: {', '.join(first)}.")
    if len({position for position, _ in chosen.values()}) < len(chosen):
        raise StokeError(f"--columns {columns} gives one column twice.")
    return chosen


def _check_headless(where: str, sample: Sequence[Sequence[str]]) -> None:
    if any(field.strip() in ("<occursSince>", "<occursUntil>") for row in sample for field in row):
        raise StokeError(
            f"{where}: this file mixes undated rows with <occursSince> and <occursUntil> rows, which are the ends "
            "of intervals. Every row must be an event with one time: convert or drop the others."
        )
    first = [field.strip() for field in sample[0]]
    if len(first) < 4:
        raise StokeError(
            f"{where}: {len(first)} field{'s' * (len(first) > 1)} where a fact needs four (subject, relation, object, "
            "time), parted by tabs, commas or semicolons. Undated rows cannot be used, and a title above the table "
            "must be removed."
        )
    if not re.search(r"\d", first[3]):
        raise StokeError(
            f"{where}: {first[3]!r} is not a time, and the row is not a header that is known: {', '.join(first)}. "
            f"Remove any title above the table. If these are the columns: {_HOW[0].lower()}{_HOW[1:]}"
        )
    ends = [(row[3].strip(), row[4].strip()) for row in sample if len(row) == len(first) > 4]
    numbers = [(int(a), int(b)) for a, b in ends if re.fullmatch(r"-?\d{1,18} -?\d{1,18}", f"{a} {b}")]
    later = len({b for _, b in numbers}) > 1 and all(a <= b for a, b in numbers)
    if later or any(_DATE_LIKE.match(end) for _, end in ends):
        raise intervals(where, f"columns 4 and 5 hold a start and an end, as in {' to '.join(ends[0])}")
