"""Where a text file's rows begin: after its comments, its title and its header."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from stoke_common.console import NeedsFlags
from stoke_common.shell import in_quotes
from stoke_read.columns import chosen_columns, names_columns, wanted_columns, wanted_names
from stoke_read.options import ReadOptions
from stoke_read.sample import DATE, NUMBER, Sample, is_numbering
from stoke_read.text import MARKS

_Rows = list[tuple[int, list[str]]]


class Heading(NamedTuple):
    sample: Sample
    line: int  # of the header, or else of the first row


def find_heading(source: str, rows: _Rows, separator: str, options: ReadOptions) -> Heading | None:
    """Find where the table begins. `rows` are the first, with their line numbers. None if they are all comments."""
    rows = [(line, [field.strip() for field in fields]) for line, fields in rows]
    widths = Counter(len(row) for _, row in rows if not row[0].startswith(MARKS))
    usual_width = widths.most_common(1)[0][0] if widths else 3

    def is_comment(row: list[str]) -> bool:
        if not row[0].startswith(MARKS):
            return False
        mark_stands_alone = separator == " " and row[0] in MARKS
        return mark_stands_alone or len(row) < usual_width or _is_prose(row) or names_columns(row, options)

    body = [(line, row) for line, row in rows if not is_comment(row)]
    if not body:
        return None
    header_at = None if options.header is False else _named_header(body, options)
    if header_at is None and options.header is not False:
        for line, row in reversed([(line, row) for line, row in rows if line < body[0][0]]):
            names = row[1:] if separator == " " and row[0] in MARKS else row
            if len(names) == len(body[0][1]) and names_columns(names, options):
                body = [(line, names), *body]
                header_at = 0
                break
    table = body[header_at or 0 :]
    line, first = table[0]
    whole = Sample(f"{source}, line {line}", [], [row for _, row in table], bool(options.intervals))
    whole.hint = _hint(table, options)
    headed = replace(whole, header=first, rows=whole.rows[1:])
    has_header = header_at is not None or options.header
    if has_header is None:
        has_header = _is_unnamed_header(whole, headed, options)
    if not has_header:
        return Heading(whole, line)
    if headed.rows and all(any(row[len(first) :]) for row in headed.rows):
        # R's write.table has no name for its column of row numbers.
        if all(row[0] == str(n) and len(row) == len(first) + 1 for n, row in enumerate(headed.rows, 1)):
            return Heading(replace(headed, header=["", *first]), line)
        if not options.columns:
            raise headed.ask(f"the header has {len(first)} fields, and every row has more")
    return Heading(headed, line)


def _is_prose(row: list[str]) -> bool:
    """Return whether every field is filled, and none could be a time."""
    second_is_a_number = len(row) > 1 and row[1][:1].isdecimal()
    later_have_digits = any(re.search(r"\d", field) for field in row[2:])
    return all(row) and not (second_is_a_number or later_have_digits)


def _hint(rows: _Rows, options: ReadOptions) -> NeedsFlags | None:
    """Suggest a flag where the first row is unlike most, or no row has been parted."""
    widths = [sum(map(bool, row)) for _, row in rows]
    usual = Counter(widths).most_common(1)[0][0]
    if usual < 2:
        if options.separator:
            return None
        advice = "If something else parts the fields, name it with --separator"
        marks = Counter(re.findall(r"[^\w\s.\-/\"]+", rows[0][1][0])).most_common(1)
        if not marks or marks[0][1] == 1:
            return NeedsFlags(f"{advice}.")
        return NeedsFlags(f"{advice}, as in --separator {in_quotes(marks[0][0])}.", separator=marks[0][0])
    if widths[0] >= min(usual, 3):
        return None
    notes = rows[next(at for at, width in enumerate(widths) if width >= usual)][0] - 1
    advice = f"If the table starts at line {notes + 1}, below some notes, add:  --skip-lines {notes}"
    return NeedsFlags(advice, skip_lines=notes)


def _named_header(body: _Rows, options: ReadOptions) -> int | None:
    """Return the place of the header.

    It has all the names that --columns gives, or else only shorter rows are above it.
    """
    wanted = wanted_names(options)
    if len(wanted) > 1:
        for at, (_, row) in enumerate(body):
            if wanted <= {field.casefold() for field in row}:
                return at
    longest = 0
    for at, (_, row) in enumerate(body):
        filled = sum(map(bool, row))
        if filled > longest and (filled > 2 or not at) and names_columns(row, options):
            return at
        longest = max(longest, filled)
    return None


def _is_unnamed_header(whole: Sample, headed: Sample, options: ReadOptions) -> bool:
    first = headed.header
    if is_numbering(first) and headed.rows:
        if first[0] and not any(headed.look(column) == DATE for column in range(len(first))):
            raise whole.ask(
                "this row may be a fact, or a header of column numbers, as pandas writes",
                "Add --header if it is a header, or --no-header if it is a fact.",
                header=True,
            )
        return True
    if "?" in first:  # it is a question, perhaps for its time
        return False
    if "time" not in wanted_columns(options):
        has_a_number = any(re.match(r'"?[+-]?[\d#]', field) for field in first)
        words = len(first) > 2 and all(first[1:]) and not has_a_number
        return words and any(_has_numbers_below(headed, column) for column in range(len(first)))
    time = chosen_columns(headed, options)["time"][0]
    if time >= len(first) or not first[time] or first[time] in options.missing_words or first[time].startswith("####"):
        return time >= len(first)
    return not re.search(r"\d", first[time]) or (first[time][0].isalpha() and _has_numbers_below(headed, time))


def _has_numbers_below(headed: Sample, column: int) -> bool:
    return headed.look(column) >= NUMBER and not headed.columns[column][0][:1].isalpha()
