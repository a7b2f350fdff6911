"""A file as runs of whole lines, within the limits on their length and number."""

import io
from collections.abc import Iterator
from contextlib import suppress

from stoke_common import limits, room
from stoke_common.console import StokeError
from stoke_read.files import File

_BLOCK = 1 << 23
_SHORTEST_ROW, _GZIP_RATIO = len("a,b,1\n"), 1032  # the most that gzip can shrink anything


def blocks(file: File, encoding: str, errors: str = "strict", skipped: int = 0) -> Iterator[tuple[int, str]]:
    """Each run, with the number of its first line. A line past the limit costs no more memory than a run.

    The first `skipped` lines are passed over.
    """
    first, longest = 1, limits.LINE_CHARACTERS
    try:
        with file.open() as stream, io.TextIOWrapper(stream.content, encoding, errors) as text:
            while block := text.read(_BLOCK) + text.readline(longest + 1):
                start = 0
                while len(block) - start > longest:
                    if (end := block.rfind("\n", start, start + longest + 1)) < 0:
                        line = first + block.count("\n", 0, start)
                        raise StokeError(
                            f"{file}, line {line}: longer than the limit of {longest:,} characters. "
                            "Each fact needs a line of its own."
                        )
                    start = end + 1
                *notes, rest = block.split("\n", max(0, skipped + 1 - first))
                if first + len(notes) > skipped and rest:
                    yield first + len(notes), rest if first > 1 else rest.removeprefix("\ufeff")
                first += block.count("\n")
    except UnicodeError as error:
        raise StokeError(
            f"{file}{_first_bad_line(file, encoding) if errors == 'strict' else ''}: this is not {encoding} text. "
            "Save it as CSV in UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise StokeError(f"--encoding {encoding} is not a text encoding. Try utf-8, cp1252 or utf-16.") from error


def _first_bad_line(file: File, encoding: str) -> str:
    with suppress(StokeError):
        for first, block in blocks(file, encoding, "replace"):
            if (at := block.find("\ufffd")) >= 0:
                return ", line " + str(first + block.count("\n", 0, at))
    return ""


def check_count(file: File) -> None:
    """Refuse a file with more lines than the limit or the memory allows, before any is kept.

    Only one that is large enough to have them is counted. Past a twentieth of the limit, it is enough that the whole
    file would pass it at the rate so far.
    """
    lines, most = 0, room.most_rows()
    with file.open() as stream:
        if stream.size * (1 if stream.content is stream.stored else _GZIP_RATIO) <= _SHORTEST_ROW * most:
            return
        while found := (chunk := stream.content.read(_BLOCK)).count(b"\n") or chunk.count(b"\r"):
            if (lines := lines + found) > most // 20:
                expected = lines * stream.size // stream.stored.tell()
                room.check_rows(f"rows in {file}, to judge by its first {lines:,}", expected)
