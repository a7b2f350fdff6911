"""Cells that hold a list, such as ['a', 'b']. Each is one name, or gives a row for each member, as the user says."""

import ast
import json
import re
from dataclasses import replace

import polars as pl

from stoke_common.console import NeedsFlags, StokeError, printable
from stoke_read.amounts import AMOUNT
from stoke_read.options import ReadOptions
from stoke_read.table import NAME_COLUMNS, Table, distinct, where

# As JSON, Python, NumPy, DuckDB and PostgreSQL write them.
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BARE = r"""[^\s,'"\[\]{}](?:[^,'"\[\]{}]*[^\s,'"\[\]{}])?"""
_MEMBER = f"(?:{_QUOTED}|{_BARE})"
_MEMBERS = rf"\s*(?:{_MEMBER}(?:\s*,\s*{_MEMBER}|\s+(?:{_QUOTED}))*)?\s*"
_LIST = rf"^(?:\[{_MEMBERS}\]|\{{{_MEMBERS}\}})$"
_NULLS = ("null", "NULL", "None", "nan", "NaN")


def with_lists_settled(tables: list[Table], options: ReadOptions) -> list[Table]:
    if options.split_lists is False:
        return tables
    names = distinct(tables, *NAME_COLUMNS)
    lists = names.filter(names.str.contains(_LIST))
    if options.split_lists:
        return [_split(table, lists) for table in tables] if len(lists) else tables
    plain_lists = lists.filter(lists.str.contains("[,'\"]"))  # a name such as [deleted] is none
    if len(plain_lists):
        raise NeedsFlags(
            f"{where(tables, plain_lists[0], *NAME_COLUMNS)}: {printable(plain_lists[0][:60])} looks like a list.\n"
            "For a row for each member, add:  --split-lists\n"
            "If it is one name, add:  --no-split-lists",
            split_lists=True,
        )
    return tables


def _split(table: Table, lists: pl.Series) -> Table:
    """Return the table with a row for each member. An empty list is an empty cell."""
    if AMOUNT in table.frame:
        raise StokeError("--amount does not go with --split-lists: a row's amount would count once for each member.")
    members = pl.Series([_members(cell) or [""] for cell in lists], dtype=pl.List(pl.String))
    frame = table.frame
    for column in NAME_COLUMNS:
        text = frame[column].cast(pl.String)
        place = text.replace_strict(lists, range(len(lists)), default=None, return_dtype=pl.UInt32)
        names = pl.coalesce(members.gather(place), pl.concat_list(text))
        frame = frame.with_columns(names.alias(column)).explode(column).cast({column: pl.Categorical})
    return replace(table, frame=frame)


def _members(cell: str) -> list[str]:
    written = re.findall(_MEMBER, cell[1:-1])
    return list(dict.fromkeys(_unquoted(member).strip() for member in written if member not in _NULLS))


def _unquoted(member: str) -> str:
    if member[0] not in "'\"":
        return member
    try:
        name = json.loads(member) if member[0] == '"' else ast.literal_eval(member)
        return str(name.encode().decode())  # half of a character cannot be stored
    except (ValueError, SyntaxError):
        return member[1:-1]
