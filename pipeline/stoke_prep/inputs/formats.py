"""One file or frame, of any format, to a `Table` of all its rows."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain

import polars as pl

from stoke_common.console import counted
from stoke_prep.inputs import lines, records
from stoke_prep.inputs.columns import Layout, Roles, find_layout
from stoke_prep.inputs.files import File, Part, is_flat
from stoke_prep.inputs.heading import Heading, find_heading
from stoke_prep.inputs.options import ReadOptions
from stoke_prep.inputs.own_output import command_that_wrote, unguard_formulas
from stoke_prep.inputs.sample import Sample
from stoke_prep.inputs.table import Table, cleaned, from_rows
from stoke_prep.inputs.text import MARKS, Delimited
from stoke_prep.shards import StokeError

NO_RELATION = "links to"
_SAMPLE = 1000
_NUMBERED = re.compile(r"(column_?|f)?\d+")  # the names that libraries give to columns without any


def read_part(part: Part, options: ReadOptions, *, judge: bool, literal: int, most: int | None) -> Table:
    """`judge` is as in `find_layout`, and `literal` as in `Delimited`. With `most`, only so many rows are read."""
    if isinstance(part, pl.DataFrame) or part.ending == ".parquet":
        source, frame = (str(part), records.parquet(part, most)) if isinstance(part, File) else ("The table", part)
        frame = frame.slice(0, most)
        return _from_columns(
            source, "row", [(pl.int_range(1, len(frame) + 1, eager=True), frame)], options, judge, most
        )
    if most is None:
        lines.check_count(part)
    if part.ending in records.JSON_ENDINGS:
        return _from_columns(str(part), "line", records.json_lines(part, options.encoding), options, judge, most)
    return _from_text(str(part), Delimited(part, options.encoding, 4, literal), options, judge, most)


def _empty(source: str, options: ReadOptions) -> Table:
    frame = from_rows(source, []).frame
    return Table(source, frame.with_columns(end="time") if options.intervals else frame)


def _picked(roles: Roles, column: Callable[[int], pl.Expr]) -> dict[str, pl.Expr]:
    def joined(columns: list[int]) -> pl.Expr:
        parts = [column(i).fill_null("").str.strip_chars().str.strip_suffix(".0") for i in columns]
        date = pl.concat_str(parts, separator="-")
        # Of two columns, the second is a month or a time of day.
        return pl.when(parts[1].str.contains(":")).then(pl.concat_str(parts, separator=" ")).otherwise(date)

    return {
        role: joined(at) if len(at) > 1 else column(at[0]) if at else pl.repeat(NO_RELATION, pl.len())
        for role, at in roles.items()
    }


def _table(source: str, frame: pl.DataFrame, unit: str, sample: Sample, layout: Layout) -> Table:
    words = ", ".join(f"{role} = {' + '.join(map(sample.title, at)) or 'none'}" for role, at in layout.roles.items())
    warnings = (layout.doubt,) if layout.doubt else ()
    return Table(source, frame, unit, words, {}, warnings, layout.is_usual, bool(sample.header))


def _from_columns(
    source: str,
    unit: str,
    parts: Iterable[tuple[pl.Series, pl.DataFrame]],
    options: ReadOptions,
    judge: bool,
    most: int | None,
) -> Table:
    filled = (part for part in parts if len(part[1]))
    if (first := next(filled, None)) is None:
        return _empty(source, options)
    names, kinds, frames = first[1].columns, first[1].dtypes, []
    try:
        shown = first[1].head(_SAMPLE).with_columns(
            (pl.nth(i).cast(pl.String) if is_flat(kind) and kind != pl.Binary else pl.lit("")).alias(names[i])
            for i, kind in enumerate(kinds)
        )  # fmt: skip
        rows = [[(field or "").strip() for field in row] for row in shown.rows()]
        sample = Sample(
            source,
            [] if all(map(_NUMBERED.fullmatch, names)) and not options.columns else names,
            rows,
            bool(options.intervals),
        )
        layout = find_layout(sample, options, judge)
        for numbers, frame in chain([first], filled):
            frames.append(cleaned(frame, numbers, _picked(layout.roles, lambda i: pl.nth(i).cast(pl.String))))
            if most is not None and sum(map(len, frames)) >= most:
                break
    except pl.exceptions.PolarsError as error:
        raise StokeError(f"{source} is not a table of names and times: {error}") from error
    table = _table(source, pl.concat(frames).slice(0, most), unit, sample, layout)
    if options.header is None:
        return table
    unused = f"{source} names its own columns, so --header and --no-header have no effect."
    return replace(table, warnings=(*table.warnings, unused))


def _from_text(source: str, text: Delimited, options: ReadOptions, judge: bool, most: int | None) -> Table:
    blocks = (rows for rows in text if len(rows))
    first = next(blocks, None)
    heading = None if first is None else find_heading(source, first.head(_SAMPLE).rows(), text.separator, options)
    if first is None or heading is None:
        return _empty(source, options)
    sample, fields, line = heading.sample, pl.col("fields"), pl.col("line")
    layout = find_layout(sample, options, judge)
    picked = _picked(layout.roles, lambda i: fields.list.get(i, null_on_oob=True))
    if command_that_wrote(sample.header):
        picked = {role: unguard_formulas(text) for role, text in picked.items()}
    widths = _widths(sample, layout.roles)
    start, time = fields.list.first().str.strip_chars(), picked["time"].fill_null("")
    is_fact = (fields.list.len() >= widths[0]) & time.str.contains(r"^[^#%]*\d|^####")
    is_comment = start.str.head(1).is_in(MARKS) & (~is_fact | (start.is_in(MARKS) & (text.separator == " ")))
    frames, skipped, count = list[pl.DataFrame](), dict[str, list[int]](), 0
    for rows in chain([first], blocks):
        reasons = {"as comments": is_comment} if text.has_marks else {}
        if sample.header and not frames:
            rows = rows.filter(line != heading.line)
            reasons["above the table"] = line < heading.line
        for reason, condition in reasons.items():
            if found := rows.filter(condition)["line"].to_list():
                skipped.setdefault(reason, []).extend(found)
                rows = rows.filter(~condition)
        rows = rows.slice(0, None if most is None else most - count)
        _check_widths(source, rows, heading, *widths)
        frames.append(cleaned(rows, line, picked))
        if (count := count + len(rows)) == most:
            break
    table = _table(source, pl.concat(frames), "line", sample, layout)
    table = replace(table, left_out={reason: (len(found), found[0]) for reason, found in skipped.items()})
    if spanning := text.spanning:
        warning = (
            f"{source}: {len(spanning)} quoted rows run over several lines, the first from line {spanning[0]}. "
            "Each is read as one row."
        )
        table = replace(table, warnings=(*table.warnings, warning))
    return _without_headers(table, sample.header, layout.roles)


def _without_headers(table: Table, header: list[str], roles: Roles) -> Table:
    """Files that were joined end to end have their header in the middle too."""
    names = {role: header[at[0]] for role, at in roles.items() if len(at) == 1 and at[0] < len(header)}
    if len(names) < 2 or names.get("time", "").isdecimal():
        return table
    return table.without(pl.all_horizontal(pl.col(role) == name for role, name in names.items()), "as repeated headers")


def _widths(sample: Sample, roles: Roles) -> tuple[int, int]:
    """The least and the most fields in a row. A row may stop short of an interval's end."""
    first = sample.header or sample.rows[0]
    needed = [i for role, at in roles.items() if role != "end" for i in at]
    least = 1 + max(*needed, *(i for i, field in enumerate(first) if field and [i] != roles.get("end")))
    longer = sample.header and sample.rows and all(any(row[len(first) :]) for row in sample.rows)
    return least, 1 << 30 if longer else max(len(first), 1 + max(roles.get("end", [0])))


def _check_widths(source: str, rows: pl.DataFrame, heading: Heading, least: int, most: int) -> None:
    fields = pl.col("fields")
    odd = rows.filter(~fields.list.len().is_between(least, most))
    odd = odd.filter((fields.list.len() < least) | (fields.list.slice(most).list.join("").str.strip_chars() != ""))
    if len(odd):
        line, found = odd.row(0)
        remedy = "If a name contains the separator, put quotes around it."
        if len(found) < least:
            remedy = "The row is short or undated: complete it, or remove it."
        count = counted(len(found), "field")
        raise StokeError(f"{source}, line {line}: {count}, but line {heading.line} has {least}. {remedy}")
