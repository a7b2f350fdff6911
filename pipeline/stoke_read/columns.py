"""The columns that the user chooses with --columns, and the words by which a header is known."""

import re
from functools import partial

from stoke_common.console import StokeError
from stoke_common.facts import FACT_COLUMNS
from stoke_read.options import ReadOptions
from stoke_read.sample import Sample, named

Roles = dict[str, list[int]]  # no column for no relation, and up to three for the time. An interval has an "end".

_BY_COUNT = {3: ("subject", "object", "time"), 4: FACT_COLUMNS}


def wanted_columns(options: ReadOptions) -> dict[str, str]:
    """Return what --columns gives for each role."""
    if not options.columns:
        return {}
    items = [item.strip() for item in options.columns.split(",")]
    names_an_end = len(items) == 5 or any(re.match(r"end\s*=", item, re.IGNORECASE) for item in items)
    end = ["end"] if options.intervals or names_an_end else []
    if all("=" in item for item in items):
        pairs = (item.split("=", 1) for item in items)
        given = {role.strip().lower().replace("start", "time"): name.strip() for role, name in pairs}
    else:
        if len(items) == 6 and not options.intervals:  # the last three are the year, the month and the day
            items = [*items[:-3], "+".join(items[-3:])]
        roles = (*_BY_COUNT.get(len(items) - len(end), ()), *end)
        given = {}
        if len(roles) == len(items) > 1:
            given = {"relation": ""} | dict(zip(roles, items, strict=True))
    if not given or given.keys() - {*FACT_COLUMNS, *end}:
        times = "start,end" if end else "time"
        hint = "" if end else " A start and an end may stand for the time."
        raise StokeError(
            f"--columns {options.columns}: give subject,relation,object,{times} or subject,object,{times}, or some "
            f"roles as in subject=actor,time=day.{hint}"
        )
    return given


def wanted_names(options: ReadOptions) -> set[str]:
    """Return the headers that --columns gives, without their case."""
    return {name.casefold() for name in wanted_columns(options).values() if name and not name.isdecimal()}


def names_columns(row: list[str], options: ReadOptions) -> bool:
    """Return whether the row is a header by its words."""
    if {field.casefold() for field in row} & wanted_names(options):
        return True
    # A row of data has a time in it, and no time is without digits.
    roles = sum(any(named(row, role)) for role in FACT_COLUMNS)
    has_a_number = any(re.match(r'"?[+-]?\d', field) for field in row)
    return roles == len(FACT_COLUMNS) or (roles >= 2 and not has_a_number)


def used_columns(roles: Roles) -> list[int]:
    """Return the columns that have a role, once for each role."""
    return [column for columns in roles.values() for column in columns]


def columns_called(sample: Sample, name: str) -> list[int]:
    """Return the columns that a header or a number from 1 may mean."""
    if re.fullmatch(r"[0-9]{1,6}", name) and 1 <= int(name) <= sample.width:
        return [int(name) - 1]
    return [i for i, field in enumerate(sample.header) if field.casefold() == name.casefold()]


def chosen_columns(sample: Sample, options: ReadOptions) -> Roles:
    find = partial(columns_called, sample)
    chosen: Roles = {}
    for role, name in wanted_columns(options).items():
        parts = name.split("+", 2) if role == "time" and not find(name) else [name]
        is_left_out = role == "relation" and name in ("", "-")
        parts = [] if is_left_out else [part.strip() for part in parts]
        if unknown := [part for part in parts if len(find(part)) != 1]:
            raise sample.ask(f"--columns asks for {unknown[0]!r}, which is not one column")
        chosen[role] = [find(part)[0] for part in parts]
    taken = used_columns(chosen)
    if len(set(taken)) < len(taken):
        raise StokeError(f"--columns {options.columns} gives one column twice.")
    return chosen
