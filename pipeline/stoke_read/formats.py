"""One file or frame, of any format, to a `Table` of all its rows."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, zip_longest

import polars as pl

from stoke_common.console import StokeError, counted
from stoke_common.facts import FACT_COLUMNS
from stoke_read import json_records, lines, records, workbooks
from stoke_read.columns import Roles
from stoke_read.files import WORKBOOK_ENDINGS, File
from stoke_read.heading import Heading, find_heading
from stoke_read.layout import find_layout, is_usual
from stoke_read.options import ReadOptions
from stoke_read.own_output import command_that_wrote, unguard_formulas
from stoke_read.sample import DATE, Sample
from stoke_read.sources import Part
from stoke_read.table import Table, cleaned, from_rows
from stoke_read.text import MARKS, Delimited

NO_RELATION = "links to"
_SAMPLE = 1000
_NUMBERED = re.compile(r"(column_?|f)?\d+")  # the names that libraries give to columns without any


def read_part(part: Part, options: ReadOptions, *, judge: bool, literal: int, most: int | None) -> Table:
    """Read one file or frame.

    `judge` is as in `find_layout`, and `literal` as in `Delimited`. With `most`, only so many rows are read.
    """
    try:
        table, flags = _read(part, options, judge, literal, most)
    except records.LIBRARY_ERRORS as error:
        source = part if isinstance(part, File) else part.source
        raise StokeError(f"{source} is not a table of names and times: {error}") from error
    of_formats = {
        "header": options.header,
        "sheet": options.sheet,
        "separator": options.separator,
        "skip-lines": options.skip_lines,
    }
    unused = [name for name, value in of_formats.items() if value is not None and name not in flags]
    warnings = [f"--{name} has no effect on {table.source}." for name in unused]
    return replace(table, warnings=(*table.warnings, *warnings))


def _read(part: Part, options: ReadOptions, judge: bool, literal: int, most: int | None) -> tuple[Table, list[str]]:
    """Return the table, with the flags that bear on its format."""
    if not isinstance(part, File):
        return _from_records(part, {}, options, judge, most), []
    if part.is_parquet:
        return _from_records(records.Parquet(part), part.partition, options, judge, most), []
    if part.ending in WORKBOOK_ENDINGS:
        sheet = workbooks.Sheet(part, options.sheet_name, options.skip_lines or 0)
        table = _from_text(f"{part}, sheet {sheet.name}", sheet, part.partition, options, judge, most)
        if "excel" in options.time_formats and sheet.counts_from_1904:
            table = workbooks.counted_from_1900(table)
        return replace(table, has_types=True), ["header", "sheet", "skip-lines"]
    part.check_is_text()
    if most is None:
        lines.check_count(part)
    if part.ending in json_records.JSON_ENDINGS:
        return _from_records(json_records.JsonRecords(part, options.encoding), part.partition, options, judge, most), []
    table = _from_text(str(part), Delimited(part, options, 4, literal), part.partition, options, judge, most)
    return table, ["header", "separator", "skip-lines"]


def _empty(source: str, options: ReadOptions) -> Table:
    more = [*options.extra_columns, *(["end"] if options.intervals else [])]
    return Table(source, from_rows(source, []).frame.with_columns(**dict.fromkeys(more, pl.col("time"))))


def _picked(roles: Roles, column_at: Callable[[int], pl.Expr], width: int, partition: list[str]) -> dict[str, pl.Expr]:
    """Return an expression for each role.

    `column_at` gives each of the file's `width` columns. After them come the values of its partition.
    """

    def column(at: int) -> pl.Expr:
        if 0 <= at - width < len(partition):
            return pl.repeat(partition[at - width], pl.len())
        return column_at(at)

    def joined(columns: list[int]) -> pl.Expr:
        parts = [column(i).fill_null("").str.strip_chars().str.strip_suffix(".0") for i in columns]
        date = pl.concat_str(parts, separator="-")
        # Of two columns, the second is a month or a time of day.
        return pl.when(parts[1].str.contains(":")).then(pl.concat_str(parts, separator=" ")).otherwise(date)

    def value(columns: list[int]) -> pl.Expr:
        if not columns:
            return pl.repeat(NO_RELATION, pl.len())
        return joined(columns) if len(columns) > 1 else column(columns[0])

    return {role: value(columns) for role, columns in roles.items()}


def _table(source: str, frame: pl.DataFrame, unit: str, sample: Sample, roles: Roles) -> Table:
    titles = {role: " + ".join(map(sample.title, at)) for role, at in roles.items()}
    words = ", ".join(f"{role} = {title or 'none'}" for role, title in titles.items())
    headers = {role: sample.header[at[0]] for role, at in roles.items() if at and at[0] < len(sample.header)}
    return Table(
        source, frame, unit, words, in_usual_order=is_usual(roles), headers=headers, header=tuple(sample.header)
    )


def _beyond(names: Iterable[str], partition: dict[str, str]) -> dict[str, str]:
    """Return those columns of a partition that the file does not have itself."""
    return {key: value for key, value in partition.items() if key not in names}


def _from_records(
    given: records.Records, partition: dict[str, str], options: ReadOptions, judge: bool, most: int | None
) -> Table:
    columns = [given.first_values(column, _SAMPLE) for column in range(len(given.names))]
    rows = list(map(list, zip_longest(*columns, fillvalue="")))
    partition = _beyond(given.names, partition)
    if not rows:
        return _empty(given.source, options)
    is_numbered = all(map(_NUMBERED.fullmatch, given.names)) and not options.columns
    sample = Sample(given.source, [] if is_numbered else given.names, rows, bool(options.intervals))
    sample = sample.with_columns(partition)
    layout = find_layout(sample, options, judge)
    picked = _picked(layout, lambda at: pl.col(str(at)), len(columns), list(partition.values()))
    wanted = {at for positions in layout.values() for at in positions}
    used = sorted(at for at in wanted if at < len(columns)) or [0]
    cells = None
    if options.keeps_all_cells:
        readable = [at for at, values in enumerate(columns) if values]
        cells = pl.concat(given.read(sorted({*used, *readable}), most))
    parts = given.read(used, most) if cells is None else [cells]
    frame = pl.concat(cleaned(part, pl.col("line"), picked) for part in parts)
    return replace(_table(given.source, frame, given.counted_in, sample, layout), has_types=True, cells=cells)


def _from_text(
    source: str,
    text: Delimited | workbooks.Sheet,
    partition: dict[str, str],
    options: ReadOptions,
    judge: bool,
    most: int | None,
) -> Table:
    blocks = (rows for rows in text if len(rows))
    first = next(blocks, None)
    heading = None if first is None else find_heading(source, first.head(_SAMPLE).rows(), text.separator, options)
    if first is None or heading is None:
        return _empty(source, options)
    partition = _beyond(heading.sample.header, partition)
    fields = pl.col("fields")
    line = pl.col("line")
    sample = heading.sample.with_columns(partition)
    width = heading.sample.width
    layout = find_layout(sample, options, judge)
    picked = _picked(layout, lambda at: fields.list.get(at, null_on_oob=True), width, list(partition.values()))
    if command_that_wrote(sample.header) and isinstance(text, Delimited):
        picked = {role: unguard_formulas(column) for role, column in picked.items()}
    widths = _widths(heading.sample, layout)
    is_comment = _is_comment(picked["time"], widths[0], heading.line, text.separator)
    frames: list[pl.DataFrame] = []
    skipped: dict[str, list[int]] = {}
    count = 0
    misshapen: dict[int, str] = {}
    kept_rows = []
    for rows in chain([first], blocks):
        reasons = {"as comments": is_comment} if text.has_marks else {}
        if sample.header and not frames:
            rows = rows.filter(line != heading.line)
            reasons["above the table"] = line < heading.line
        for reason, condition in reasons.items():
            if numbers := rows.filter(condition)["line"].to_list():
                skipped.setdefault(reason, []).extend(numbers)
                rows = rows.filter(~condition)
        rows = rows.slice(0, None if most is None else most - count)
        for number, fault in _misshapen(rows, heading, *widths):
            if not options.keeps_bad_rows:
                raise StokeError(f"{source}, line {number}: {fault}")
            misshapen[number] = fault
        frames.append(cleaned(rows, line, picked))
        if options.keeps_all_cells:
            kept_rows.append(rows)
        count += len(rows)
        if count == most:
            break
    table = _table(source, pl.concat(frames), "line" if isinstance(text, Delimited) else "row", sample, layout)
    left_out = {reason: (len(numbers), numbers[0]) for reason, numbers in skipped.items()}
    table = replace(table, left_out=left_out, misshapen=misshapen, cells=_cells(kept_rows, width))
    if spanning := text.spanning:
        warning = (
            f"{source}: {len(spanning)} quoted rows run over several lines, the first from line {spanning[0]}. "
            "Each is read as one row."
        )
        table = replace(table, warnings=(*table.warnings, warning))
    return _without_headers(table, sample.header, layout)


def _cells(blocks: list[pl.DataFrame], least_width: int) -> pl.DataFrame | None:
    if not blocks:
        return None
    rows = pl.concat(blocks)
    width = max([least_width, *rows["fields"].list.len().unique()])
    return rows.select("line", **{str(at): pl.col("fields").list.get(at, null_on_oob=True) for at in range(width)})


def _is_comment(time: pl.Expr, least_fields: int, first_line: int, separator: str) -> pl.Expr:
    """Return whether each line is a comment.

    A line that starts with a mark is still a row if it is as wide as one, unless it reads as prose or as tags.
    """
    fields = pl.col("fields")
    time = time.fill_null("").str.strip_chars()
    start = fields.list.first().str.strip_chars()
    is_prose = start.str.contains(r"^.+\s|^.$") & (time != "") & ~time.str.contains(r"^[^#%]*\d|^####")
    has_tags = time.str.contains(r"^#[^#]")
    has_tags |= fields.list.eval(pl.element().str.contains("^#|^$")).list.all()
    is_no_row = (
        (fields.list.len() < least_fields) | (pl.col("line") < first_line) | (start.is_in(MARKS) & (separator == " "))
    )
    return start.str.head(1).is_in(MARKS) & (is_no_row | is_prose | has_tags)


def _without_headers(table: Table, header: list[str], roles: Roles) -> Table:
    """Leave out repeated headers. Files that were joined end to end have their header in the middle too."""
    names = {role: header[at[0]] for role, at in roles.items() if len(at) == 1 and at[0] < len(header)}
    if len(names) < 2 or names.get("time", "").isdecimal():
        return table
    return table.without(pl.all_horizontal(pl.col(role) == name for role, name in names.items()), "as repeated headers")


def _widths(sample: Sample, roles: Roles) -> tuple[int, int]:
    """Return the least and the most fields in a row. It may stop after the last that a fact needs.

    More fields than the first row has may come of a separator in a name. Where the time is the last column that is
    used, that would move it, and be noticed. So columns after it may hold anything.
    """
    first = sample.header or sample.rows[0]
    needed = [at for role in FACT_COLUMNS for at in roles[role] if at < sample.width]
    last_used = max(at for positions in roles.values() for at in positions)
    has_unused_tail = last_used in roles["time"] and any(first[last_used + 1 :]) and sample.look(last_used) == DATE
    is_always_longer = sample.header and sample.rows and all(any(row[len(first) :]) for row in sample.rows)
    if has_unused_tail or is_always_longer:
        most = 1 << 30
    else:
        most = max(len(first), 1 + max(roles.get("end", [0])))
    return 1 + max(needed, default=0), most


def _misshapen(rows: pl.DataFrame, heading: Heading, least: int, most: int) -> Iterator[tuple[int, str]]:
    """Yield the line of each row with too few or too many fields, and what to say of it."""
    fields = pl.col("fields")
    odd = rows.filter(~fields.list.len().is_between(least, most))
    odd = odd.filter((fields.list.len() < least) | (fields.list.slice(most).list.join("").str.strip_chars() != ""))
    for line, cells in odd.iter_rows():
        remedy = "If a name contains the separator, put quotes around it."
        if len(cells) < least:
            remedy = "The row is short or undated: complete it, or remove it."
        yield line, f"{counted(len(cells), 'field')}, but line {heading.line} has {heading.sample.width}. {remedy}"
