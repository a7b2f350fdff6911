"""A user's own model or tree strategy. Only a name that the user gives is imported, never one that a folder holds."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from stoke_common.console import StokeError, printable

OwnCode = Callable[..., Any] | str  # a class or a function, or its name as "package.module:name"
_IMPORTABLE = re.compile(r"[\w.]+:[\w.]+")


def is_importable_name(given: object) -> bool:
    return isinstance(given, str) and _IMPORTABLE.fullmatch(given) is not None


def imported(flag: str, given: Any) -> Any:
    """Return a class or a function: `given` itself, or what it names as "package.module:name"."""
    code = given
    if isinstance(given, str):
        if not is_importable_name(given):
            raise StokeError(f"{flag} {given}: write it as package.module:name, such as mine:Model for mine.py.")
        if str(Path.cwd()) not in sys.path:  # as `python -m` would find it, but after the installed packages
            sys.path.append(str(Path.cwd()))
        try:
            code = resolve_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            raise StokeError(
                f"{flag} {given} cannot be imported: {error}. "
                "Its module must be installed, or in the working directory."
            ) from error
    if not callable(code):
        raise StokeError(f"{flag} must be a class or a function, or name one, and not a {type(code).__name__}.")
    return code


def name_of(code: Any) -> str:
    """Return the name of a class or a function, as it is recorded: "package.module:name"."""
    code = getattr(code, "func", code)  # of a `functools.partial`
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def is_named(code: Any, recorded: str | None) -> bool:
    """Return whether a class or a function has the recorded name.

    Only the last part counts, since its module may have moved, or have been the running script.
    """
    return recorded is not None and re.split("[:.]", name_of(code))[-1] == re.split("[:.]", recorded)[-1]


def constructed(user_class: Any, arguments: list[Any], model_args: Mapping[str, Any]) -> Any:
    """Call a user's class with our arguments and their keywords. One that it cannot take gets a message."""
    try:
        inspect.signature(user_class).bind(*arguments, **model_args)
    except TypeError as error:
        takes = "the manifest" if len(arguments) == 1 else "*args, which it passes on to SToKE,"
        raise StokeError(
            f"--model {name_of(user_class)} cannot be made: {error}. Its constructor must take {takes} and then each "
            "--model-arg as a keyword."
        ) from None
    return user_class(*arguments, **model_args)


def given_again(flag: str, given: Any, recorded: str | None, holder: object, by_name: bool) -> Any:
    """Return the code that `holder` was made with, or None if it was made with ours.

    Code is known `by_name` only where there is no record of what it does. Otherwise the caller checks that record.
    """
    if recorded is None:
        if given is not None:
            raise StokeError(f"{holder} was made without a {flag} of your own. Leave {flag} out.")
        return None
    if given is None:
        raise StokeError(
            f"{holder} was made with {flag} {printable(recorded)}. Give that flag again: we never import code just "
            "because a folder names it."
        )
    code = imported(flag, given)
    if by_name and not is_named(code, recorded):
        raise StokeError(f"{holder} was made with {flag} {printable(recorded)}, not {name_of(code)}. Give that one.")
    return code
