"""Asking all that an input leaves in doubt at once, so that the second try works."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, TypeVar

from stoke_common.console import NeedsFlags, StokeError, silence
from stoke_read.options import ReadOptions

PREVIEWED = 10_000  # rows
_MOST_PROBLEMS = 12
_Read = TypeVar("_Read")


def asking_at_once(
    read: Callable[[ReadOptions, int | None], _Read], options: ReadOptions, most_rows: int | None = None
) -> _Read:
    """Return `read(options, most_rows)`.

    If that needs a flag, the first rows are read again as if it were given, and so on, to find what else they need.
    """
    try:
        return read(options, most_rows)
    except NeedsFlags as first:
        problems = _all_problems(read, options, first)
        if len(problems) == 1:
            raise
        flags: dict[str, Any] = {}
        for problem in problems:
            flags |= getattr(problem, "flags", {})
        numbered = [f"({number}) {getattr(problem, 'cause', problem)}" for number, problem in enumerate(problems, 1)]
        raise NeedsFlags("\n\n".join([f"There are {len(problems)} things to settle.", *numbered]), **flags) from None


def _all_problems(
    read: Callable[[ReadOptions, int | None], object], options: ReadOptions, first: NeedsFlags
) -> list[StokeError]:
    problems: list[StokeError] = [first]
    names = {field.name for field in fields(options)}
    latest: StokeError = first
    while isinstance(latest, NeedsFlags) and latest.to_try and len(problems) < _MOST_PROBLEMS:
        tried = replace(options, **{name: value for name, value in latest.to_try.items() if name in names})
        if tried == options:
            break
        options = tried
        try:
            with silence():
                read(options, PREVIEWED)
            break
        except StokeError as error:
            if str(error) == str(latest):
                break
            latest = error
            problems.append(error)
    return problems
