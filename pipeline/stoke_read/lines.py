"""A file as runs of whole lines, within the limits on their length and number."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stoke_common import limits, resources
from stoke_common.console import NeedsFlags, StokeError
from stoke_read.files import File

_BLOCK = 1 << 23
_BYTES_TO_PARSE_A_CHARACTER = 10
_SHORTEST_ROW = len("a,b,1\n")
_GZIP_RATIO = 1032  # the most that gzip can shrink anything


def blocks(file: File, encoding: str, errors: str = "strict", skipped: int = 0) -> Iterator[tuple[int, str]]:
    """Yield each run, with the number of its first line. A line past the limit costs no more memory than a run.

    The first `skipped` lines are passed over.
    """
    first = 1
    with _decoded(file, encoding, errors) as text:
        while block := text.read(_BLOCK) + text.readline(limits.LINE_CHARACTERS + 1):
            _check_lengths(file, block, first)
            *notes, rest = block.split("\n", max(0, skipped + 1 - first))
            if first + len(notes) > skipped and rest:
                yield first + len(notes), rest if first > 1 else rest.removeprefix("\ufeff")
            first += block.count("\n")


def _check_lengths(file: File, block: str, first_line: int) -> None:
    longest = limits.LINE_CHARACTERS
    start = 0
    while len(block) - start > longest:
        end = block.rfind("\n", start, start + longest + 1)
        if end < 0:
            line = first_line + block.count("\n", 0, start)
            raise StokeError(
                f"{file}, line {line}: longer than the limit of {longest:,} characters. "
                "Each fact needs a line of its own."
            )
        start = end + 1


def first_characters(file: File, encoding: str, count: int) -> str:
    with _decoded(file, encoding) as text:
        return text.read(count)


def whole_text(file: File, encoding: str) -> str:
    """Return all of a file that cannot be read line by line."""
    parts = []
    with _decoded(file, encoding) as text:
        while part := text.read(_BLOCK):
            parts.append(part)
            needed = _BYTES_TO_PARSE_A_CHARACTER * _BLOCK * (len(parts) - 1)
            resources.check_memory(f"Reading {file} whole", needed, "Save it with a record on each line, or as CSV.")
    return "".join(parts).removeprefix("\ufeff")


@contextmanager
def _decoded(file: File, encoding: str, errors: str = "strict") -> Iterator[io.TextIOWrapper]:
    try:
        with file.open() as stream, io.TextIOWrapper(stream.content, encoding, errors) as text:
            yield text
    except UnicodeError as error:
        place = f"{file}{_first_bad_line(file, encoding)}" if errors == "strict" else file
        choices = ["utf-16", "cp1252"] if b"\0" in file.start(64) else ["cp1252", "utf-16"]
        raise NeedsFlags(
            f"{place}: this is not {encoding} text. Save it as CSV in UTF-8, or name its encoding, as in "
            f"--encoding {choices[0]} or --encoding {choices[1]}.",
            **({} if encoding in choices else {"encoding": choices[0]}),
        ) from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise StokeError(f"--encoding {encoding} is not a text encoding. Try utf-8, cp1252 or utf-16.") from error


def _first_bad_line(file: File, encoding: str) -> str:
    with suppress(StokeError):
        for first, block in blocks(file, encoding, "replace"):
            at = block.find("\ufffd")
            if at >= 0:
                return ", line " + str(first + block.count("\n", 0, at))
    return ""


def _count_line_ends(chunk: bytes) -> int:
    return chunk.count(b"\n") or chunk.count(b"\r")


def check_count(file: File) -> None:
    """Refuse a file with more lines than the limit or the memory allows, before any is kept.

    Only one that is large enough to have them is counted. Past a twentieth of the limit, it is enough that the whole
    file would pass it at the rate so far.
    """
    lines = 0
    most = resources.most_rows()
    with file.open() as stream:
        is_packed = stream.content is not stream.stored
        most_bytes = stream.size * _GZIP_RATIO if is_packed else stream.size
        if most_bytes <= _SHORTEST_ROW * most:
            return
        while line_ends := _count_line_ends(stream.content.read(_BLOCK)):
            lines += line_ends
            if lines > most // 20:
                expected = lines * stream.size // stream.stored.tell()
                resources.check_rows(f"rows in {file}, to judge by its first {lines:,}", expected)
