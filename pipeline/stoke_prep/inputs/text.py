"""Delimited text to rows of fields, with their line numbers, a block at a time."""

import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import polars as pl

from stoke_common.console import log
from stoke_prep.inputs import limits
from stoke_prep.shards import StokeError

_SEPARATORS = "\t;,"
_BLOCK = 1 << 23
_ROWS = pl.Schema({"line": pl.Int64(), "fields": pl.List(pl.String)})


class _LiteralQuotes(Exception):
    """The quotes of a tab-separated file do not pair up as CSV's do, so they are part of its names."""


@contextmanager
def _open_text(path: Path, encoding: str, errors: str = "strict") -> Iterator[TextIO]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding=encoding, errors=errors
        ) as file:
            yield file
    except UnicodeError as error:
        where = ""
        if errors == "strict":
            with _open_text(path, encoding, "replace") as file:
                where = next((f", line {n}" for n, line in enumerate(file, 1) if "\ufffd" in line), "")
        raise StokeError(
            f"{path}{where}: this is not {encoding} text. Save it as CSV in UTF-8, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise StokeError(f"--encoding {encoding} is not a text encoding. Try utf-8, cp1252 or utf-16.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StokeError(f"{path} is not a whole gzip file ({error}). Copy it again.") from error


def _blocks(path: Path, file: TextIO) -> Iterator[str]:
    """Runs of whole lines. A line past the limit ends the reading, so it costs no more memory than a block."""
    lines_before = 0
    while block := file.read(_BLOCK) + file.readline(limits.LINE_CHARACTERS + 1):
        start = 0
        while len(block) - start > limits.LINE_CHARACTERS:
            end = block.rfind("\n", start, start + limits.LINE_CHARACTERS + 1)
            if end < 0:
                line = lines_before + block.count("\n", 0, start) + 1
                raise StokeError(
                    f"{path}, line {line}: longer than the limit of {limits.LINE_CHARACTERS:,} characters. "
                    "Each fact needs a line of its own."
                )
            start = end + 1
        yield block if lines_before else block.removeprefix("\ufeff")
        lines_before += block.count("\n")


def _separator(block: str, wanted: int) -> str:
    """The separator that most often gives the first lines one width, of `wanted` fields or more if any does."""
    lines = [line for line in block[:100_000].split("\n") if line.strip()][:50]

    def fit(separator: str) -> tuple[int, int]:
        widths = Counter(len(next(csv.reader([line], delimiter=separator, skipinitialspace=True))) for line in lines)
        return max(
            ((min(width, wanted), count) for width, count in widths.items() if 2 * count >= max(widths.values()))
        )

    return max(_SEPARATORS, key=fit) if lines else "\t"


def read(
    path: Path, encoding: str, wanted: int, convert: Callable[[Iterator[pl.DataFrame]], Iterable[pl.DataFrame]] = iter
) -> list[pl.DataFrame]:
    """What `convert` makes of frames of `line` and `fields`, without blank rows. A row should have `wanted` fields."""
    try:
        return list(convert(_rows(path, encoding, wanted, quoting=True)))
    except _LiteralQuotes:
        return list(convert(_rows(path, encoding, wanted, quoting=False)))


def _rows(path: Path, encoding: str, wanted: int, quoting: bool) -> Iterator[pl.DataFrame]:
    with _open_text(path, encoding) as file:
        blocks, separator, first = _blocks(path, file), "", 1
        for block in blocks:
            if not separator:
                if block[:4].lower() == "sep=" and block[5:6] == "\n":  # Excel's way to name it
                    separator, block = block[4], block[5:]
                else:
                    separator = _separator(block, wanted)
            lines = pl.Series("text", [block]).str.split("\n").explode().to_frame().with_row_index("line", first)
            escaped = pl.escape_regex(separator)
            if quoting and '"' in block and lines["text"].str.contains(f'(^|{escaped}) *"').any():
                rest = (line for text in chain([block], blocks) for line in io.StringIO(text))
                yield from _quoted_rows(path, rest, separator, first)
                return
            lines = lines.filter(pl.col("text").str.contains(rf"[^\s{escaped}]"))
            yield lines.select(pl.col("line").cast(pl.Int64), fields=pl.col("text").str.split(separator))
            first += block.count("\n")


def _quoted_rows(path: Path, lines: Iterable[str], separator: str, first: int) -> Iterator[pl.DataFrame]:
    """Polars' own CSV reader pads short rows, loses line numbers and merges rows at a stray quote; `csv` does not."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    spanning = []

    def records() -> Iterator[tuple[int, list[str]]]:
        line = first
        try:
            for fields in reader:
                if first + reader.line_num > line + 1:
                    spanning.append(line)
                if "".join(fields).strip():
                    yield line, fields
                line = first + reader.line_num
        except csv.Error as error:
            if separator == "\t":
                raise _LiteralQuotes from error
            raise StokeError(
                f"{path}, line {line}: a quoted field does not end at a separator ({error}). "
                'Close the quote right before the separator, and double each quote inside a field: "a ""b"" c".'
            ) from error

    numbered = records()
    while chunk := list(islice(numbered, 100_000)):
        yield pl.DataFrame(chunk, _ROWS, orient="row")
    if spanning:
        log.warning(
            "%s: %d quoted rows run over several lines, the first from line %d. Each is read as one row.",
            path, len(spanning), spanning[0],
        )  # fmt: skip
