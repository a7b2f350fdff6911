"""Delimited text to rows of fields, with their line numbers, a block at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import polars as pl

from stoke_common import limits
from stoke_common.console import StokeError
from stoke_read import lines
from stoke_read.columns import wanted_names
from stoke_read.files import File
from stoke_read.options import ReadOptions

MARKS = ("#", "%")  # what a comment starts with
_STAND_IN = "\x1e"  # for a separator of several characters
_ROWS = pl.Schema({"line": pl.Int64(), "fields": pl.List(pl.String)})


class LiteralQuotes(Exception):
    """The quotes of a tab-separated file do not pair up as CSV's do, so they are part of its names."""


def _some_lines(block: str) -> list[str]:
    """Return some lines from near the start, but below any notes.

    The last line of all may be a note too, or be cut off.
    """
    sampled = [line for line in block[:100_000].split("\n")[:500] if line.strip()]
    sampled = [line for line in sampled if not line.startswith(MARKS)] or sampled
    return sampled[-51:-1] if len(sampled) > 50 else sampled


def _separator(block: str, wanted: int, headers: set[str]) -> str:
    """Return the separator that parts the `headers`, or that most often gives lines one width.

    A width of `wanted` fields or more is preferred.
    """
    if len(headers) > 1:
        for separator in "\t;,|":
            rows = (line.casefold().split(separator) for line in block[:100_000].split("\n"))
            if any(headers <= {field.strip(' "') for field in row} for row in rows):
                return separator
    first = _some_lines(block)

    def fit(separator: str) -> tuple[int, int]:
        widths = Counter(len(next(csv.reader([line], delimiter=separator, skipinitialspace=True))) for line in first)
        commonest = max(widths.values())
        return max((min(width, wanted), count) for width, count in widths.items() if 2 * count >= commonest)

    if not first:
        return "\t"
    best = max("\t;,\x01", key=fit)  # the last is Hive's
    # Names hold bars and spaces too often for these to count where another separator parts anything.
    if fit(best)[0] > 1 or wanted < 3:
        return best
    return next((other for other in "| " if fit(other)[0] > 2), best)


def _with_stand_in(blocks: Iterator[tuple[int, str]], separator: str) -> Iterator[tuple[int, str]]:
    return ((first, block.replace(separator, _STAND_IN)) for first, block in blocks)


def _starts_a_field_with_a_quote(texts: pl.Series, escaped_separator: str) -> bool:
    with_quotes = texts.filter(texts.str.contains('"', literal=True))
    return with_quotes.str.contains(f'(^|{escaped_separator}) *"').any()


class Delimited:
    """Iterating gives frames of `line` and `fields`, without blank rows. A row should have `wanted` fields.

    `literal` is 0 to read quotes as CSV does, which may raise `LiteralQuotes`; 1 to take those of a tab-separated file
    as parts of names, unless it plainly quotes as CSV does; and 2 to take them so in any case.
    """

    def __init__(self, file: File, options: ReadOptions, wanted: int, literal: int) -> None:
        self._file = file
        self._options = options
        self._wanted = wanted
        self._literal = literal
        self.separator = ""
        self.has_marks = False  # whether a line so far may be a comment
        self.spanning: list[int] = []  # the rows that run over several lines
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        given = self._options.separator
        given = "\t" if given in ("tab", "\\t") else given
        blocks = lines.blocks(self._file, self._options.encoding, skipped=self._options.skip_lines or 0)
        quoting = True
        if given and len(given) > 1:  # a reader of CSV takes one character
            blocks = _with_stand_in(blocks, given)
            given = _STAND_IN
        for first, block in blocks:
            if not self.separator:
                if block[:4].lower() == "sep=" and block[5:6] == "\n":  # Excel's way to name it
                    self.separator = block[4]
                    block = block[5:]
                self.separator = given or self.separator or _separator(block, self._wanted, wanted_names(self._options))
                if self.separator == "\t" and self._literal:
                    plainly = '"""' in block or all(line.count('"') >= 6 for line in _some_lines(block))
                    quoting = self._literal == 1 and plainly
            rows = pl.Series("text", [block]).str.split("\n").explode().to_frame().with_row_index("line", first)
            escaped = pl.escape_regex(self.separator)
            text = pl.col("text")
            if quoting and '"' in block and _starts_a_field_with_a_quote(rows["text"], escaped):
                rest = chain([block], (later for _, later in blocks))
                yield from self._quoted((line for run in rest for line in io.StringIO(run)), first)
                return
            self.has_marks |= any(rows["text"].str.starts_with(mark).any() for mark in MARKS)
            fields = text.str.extract_all(r"\S+") if self.separator == " " else text.str.split(self.separator)
            filled = rows.lazy().filter(text.str.contains(rf"[^\s{escaped}]"))
            yield filled.select(pl.col("line").cast(pl.Int64), fields=fields).collect(engine="streaming")

    def _quoted(self, text: Iterable[str], first: int) -> Iterator[pl.DataFrame]:
        """Yield the rows of quoted text.

        Polars' own CSV reader pads short rows, loses line numbers and merges rows at a stray quote.
        """
        self.has_marks = True
        records = self._records(text, first)
        while chunk := list(islice(records, 20_000)):
            yield pl.DataFrame(chunk, _ROWS, orient="row")

    def _records(self, text: Iterable[str], first: int) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(text, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = first
        try:
            for fields in reader:
                if first + reader.line_num > line + 1:
                    self.spanning.append(line)
                    if self._swallows_rows(fields):
                        raise csv.Error(f"it runs to line {first + reader.line_num - 1}, over what look like rows")
                if "".join(fields).strip():
                    yield line, [self._restored(field) for field in fields] if self.separator == _STAND_IN else fields
                line = first + reader.line_num
        except csv.Error as error:
            if self.separator == "\t":
                raise LiteralQuotes from error
            raise StokeError(
                f"{self._file}, line {line}: a quoted field does not end at its separator ({error}). "
                'Close the quote right before the separator, and double each quote inside a field: "a ""b"" c".'
            ) from error

    def _restored(self, quoted: str) -> str:
        return quoted.replace(_STAND_IN, self._options.separator or "")

    def _swallows_rows(self, fields: list[str]) -> bool:
        """Return whether a row's second line, were its quotes stray ones, would be a row like its first."""
        pattern = re.sub(r"\d", "0", self.separator.join(fields))
        first, second, *_ = (line.split(self.separator) for line in pattern.split("\n"))
        if len(first) != len(second) or not any("\n" in field and self.separator in field for field in fields):
            return False
        # Prose has commas, so there a time or a number must stand in the same place too.
        return self.separator == "\t" or any(a == b and "0" in a for a, b in zip(first, second, strict=True))
