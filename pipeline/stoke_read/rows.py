"""An input's parts as tables whose every row is a fact, or a question."""

from dataclasses import replace

import polars as pl

from stoke_common import limits
from stoke_common.console import StokeError, log
from stoke_common.shell import in_quotes
from stoke_read.formats import read_part
from stoke_read.options import ReadOptions
from stoke_read.sources import Part
from stoke_read.table import Table, where
from stoke_read.text import LiteralQuotes

_MAY_MEAN_NOTHING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaN", "nan", "\\N", "-")


def read_parts(parts: list[Part], options: ReadOptions, *, gaps: bool = False, most: int | None = None) -> list[Table]:
    """`gaps` keeps rows without a subject or an object, as questions are. `most` is for all parts together."""
    tables = _with_one_quoting(parts, options, not gaps, most and max(1, most // len(parts)))
    headless = next((table for table in tables if not table.has_header and table.in_usual_order), None)
    other = next((table for table in tables if not table.in_usual_order), None)
    if headless and other:
        log.warning(
            "%s has no header, so it is read as %s, while %s has %s. If they have one order, give --columns by number.",
            headless.source, headless.columns, other.source, other.columns,
        )  # fmt: skip
    for warning in (warning for table in tables for warning in table.warnings):
        log.warning("%s", warning)
    tables = [_complete(table, options, gaps) for table in tables]
    if not gaps and options.missing is None:
        _warn_of_missing_words(tables)
    return [on_two_sides(table, gaps) for table in tables] if options.two_sided else tables


def _with_one_quoting(parts: list[Part], options: ReadOptions, judge: bool, most: int | None) -> list[Table]:
    """If one file's quotes are part of its names, so are the others'. Else one name would be spelt in two ways."""
    tables: list[Table] = []
    literal: set[int] = set()
    while (at := len(tables)) < len(parts):
        try:
            level = 2 if at in literal else 1 if literal else 0  # see `Delimited`
            tables.append(read_part(parts[at], options, judge=judge and not at, literal=level, most=most))
        except LiteralQuotes:
            tables = tables if literal else []
            literal.add(at)
        limits.check("facts", sum(len(table.frame) for table in tables), limits.FACTS, "Build a part of the graph.")
    return tables


def _complete(table: Table, options: ReadOptions, gaps: bool) -> Table:
    roles = table.frame.columns[1:]
    if words := options.missing_words:
        text = (pl.col(role).cast(pl.String).replace(dict.fromkeys(words, "")).cast(pl.Categorical) for role in roles)
        table = replace(table, frame=table.frame.with_columns(text))
    for role in () if gaps else ("subject", "object"):
        table = table.without(pl.col(role) == "", f"with no {role}")
    for role in ("relation",) if options.intervals else ("relation", "time"):
        if words and not gaps:
            table = table.without(pl.col(role) == "", f"with no {role}")
        elif place := table.where(role, ""):
            kind = "undated: it has no time" if role == "time" else "short: it has no relation"
            remedy = "or remove the row" if gaps else f"or leave such rows out with --missing {in_quotes('')}"
            raise StokeError(f"{place}: the row is {kind}. Fill it in, {remedy}.")
    return table


def _warn_of_missing_words(tables: list[Table]) -> None:
    roles = ("subject", "relation", "object")
    met = pl.concat(
        table.frame[role].filter(table.frame[role].is_in(_MAY_MEAN_NOTHING)).rename("name")
        for table in tables
        for role in roles
    )
    if found := met.unique(maintain_order=True).to_list():
        log.warning(
            "%s: %r is read as a name. If it means that there is none, --missing='%s' leaves such rows out.",
            where(tables, found[0], *roles), found[0], ",".join(found),
        )  # fmt: skip


def on_two_sides(table: Table, gaps: bool) -> Table:
    """Each name gets its side's word before it, unless it has that already, as in our own output."""

    def marked(role: str) -> pl.Expr:
        name = pl.col(role).cast(pl.String).str.replace(r"^([0-9]+)\.0$", "$1")
        kept = name.str.starts_with(f"{role} ") | (name.is_in(["", "?"]) & gaps)
        return pl.when(kept).then(name).otherwise(f"{role} " + name).cast(pl.Categorical).alias(role)

    return replace(table, frame=table.frame.with_columns(marked("subject"), marked("object")))
