"""An input's parts as tables whose every row is a fact, or a question."""

import re
from dataclasses import replace

import polars as pl

from stoke_common import limits
from stoke_common.console import NeedsFlags, StokeError, log
from stoke_common.shell import in_quotes
from stoke_read.files import File
from stoke_read.folders import split_of
from stoke_read.formats import read_part
from stoke_read.lists import with_lists_settled
from stoke_read.missing import without_missing
from stoke_read.options import ReadOptions
from stoke_read.sample import plain
from stoke_read.sources import Part
from stoke_read.table import Table, distinct
from stoke_read.text import LiteralQuotes
from stoke_read.time_formats import whole_numbers

_NAMED = 4  # files, in a message
# Headers that say which end of a fact a column is, and not what kind of thing it holds.
_NAMES_AN_END = re.compile(
    "^.$|subj|obj|head|tail|source|src|target|dst|dest|origin|^from|^to|sender|rec[ei]|actor|who|node|parent|child"
)


def read_parts(parts: list[Part], options: ReadOptions, *, most: int | None = None) -> list[Table]:
    """Read each part as a table. `most` is for all parts together."""
    most_of_each = most and max(1, most // len(parts))
    tables = _with_one_quoting(parts, options, judge=not options.keeps_bad_rows, most=most_of_each)
    headless = next((table for table in tables if table.columns and not table.headers and table.in_usual_order), None)
    other = next((table for table in tables if not table.in_usual_order), None)
    if headless and other:
        log.warning(
            "%s has no header, so it is read as %s, while %s has %s. If they have one order, give --columns by number.",
            headless.source,
            headless.columns,
            other.source,
            other.columns,
        )
    for warning in (warning for table in tables for warning in table.warnings):
        log.warning("%s", warning)
    if any("end" in table.frame for table in tables):
        tables = list(map(_with_an_end, tables))
    if not options.keeps_bad_rows:
        tables = with_lists_settled(tables, options)
    tables = without_missing(tables, options)
    return [_on_two_sides(table) for table in tables] if options.two_sided else tables


def _with_an_end(table: Table) -> Table:
    """Give each row an end. An event is an interval whose end is its start."""
    return table if "end" in table.frame else replace(table, frame=table.frame.with_columns(end=pl.col("time")))


def _with_one_quoting(parts: list[Part], options: ReadOptions, judge: bool, most: int | None) -> list[Table]:
    """Read the parts under one rule for quotes.

    If one file's quotes are part of its names, so are the others'. Else one name would be spelt in two ways.
    """
    tables: list[Table] = []
    literal: set[int] = set()
    while len(tables) < len(parts):
        at = len(tables)
        try:
            level = bool(literal) + (at in literal)  # 0, 1 or 2: see `Delimited`
            tables.append(read_part(parts[at], options, judge=judge and not at, literal=level, most=most))
        except LiteralQuotes:
            if not literal:  # The earlier files are read again, under the new rule.
                tables = []
            literal.add(at)
        except StokeError as error:
            part = parts[at]
            if len(parts) > 1 and isinstance(part, File) and part.relative and not split_of(part):
                other_files = [other for other in parts[:_NAMED] if isinstance(other, File) and other != part]
                others = " ".join(in_quotes(str(other)) for other in other_files)
                remedy = f"If this file holds no facts, give the others alone, such as: {others}"
                if not isinstance(error, NeedsFlags):
                    raise StokeError(f"{error}\n{remedy}") from error
                error.cause += f"\n{remedy}"
            raise
        limits.check("facts", sum(len(table.frame) for table in tables), limits.FACTS, "Build a part of the graph.")
    return tables


def check_are_one_side(tables: list[Table]) -> None:
    """Ask whether subjects and objects are two kinds of thing.

    Under headers such as `user` and `item`, numbers that both columns have may stand for two things.
    """
    headers = [tables[0].headers.get(role, "") for role in ("subject", "object")]
    ends = list(map(plain, headers))
    stems = {re.sub(r"(\d+|[abxy])?(id)?(\d+|[abxy])?$", "", name)[:3] for name in ends}  # `caller` is like `callee`
    if not all(ends) or len(stems) == 1 or any(map(_NAMES_AN_END.search, ends)):
        return
    subjects = whole_numbers(distinct(tables, "subject"))
    objects = whole_numbers(distinct(tables, "object"))
    if subjects.null_count() or objects.null_count():
        return
    both = subjects.filter(subjects.is_in(objects.implode()))
    if len(both):
        raise NeedsFlags(
            f"{tables[0].source}: {both[0]} is in the columns {headers[0]!r} and {headers[1]!r}. If those are two "
            "things, as a user and an item are, add --two-sided. "
            "If a number means the same in both, add --no-two-sided.",
            two_sided=True,
        )


def _on_two_sides(table: Table) -> Table:
    """Tell subjects from objects by their names.

    Each name gets its side's word before it, unless it has that already, as in our own output.
    """

    def marked(role: str) -> pl.Expr:
        name = pl.col(role).cast(pl.String).str.replace(r"^([0-9]+)\.0$", "$1")
        kept = name.str.starts_with(f"{role} ")
        return pl.when(kept).then(name).otherwise(f"{role} " + name).cast(pl.Categorical).alias(role)

    return replace(table, frame=table.frame.with_columns(marked("subject"), marked("object")))
