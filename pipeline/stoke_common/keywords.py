"""Keywords that are declared once. Each gives a command its flag, and a function its signature and its docstring."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_type_hints

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Flag(NamedTuple):
    """What a keyword means, and how a command line gives it."""

    help: str
    default: Any = None
    kind: type = str  # of its value on a command line
    metavar: str | None = None
    choices: Sequence[str] = ()
    multiple: bool = False  # whether the flag can be repeated
    annotation: Any = Any  # its type in Python


def flags_in(keywords: type) -> dict[str, Flag]:
    """Of a `TypedDict` whose every key is `Annotated` with a `Flag`."""
    hints = {name: get_args(hint) for name, hint in get_type_hints(keywords, include_extras=True).items()}
    return {name: flag._replace(annotation=annotation) for name, (annotation, flag) in hints.items()}


def spelled_out(flags: Mapping[str, Flag]) -> Callable[[_Function], _Function]:
    """Let the `**keywords` of a function, or of a class's constructor, be these as if they were written out.

    `help()` then lists each with its type and its meaning, defaults are filled in, and any other keyword is refused.
    """
    defaults = {name: flag.default for name, flag in flags.items()}
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=flag.default, annotation=flag.annotation)
        for name, flag in flags.items()
    ]

    def decorate(public: Any) -> Any:
        function = public.__init__ if inspect.isclass(public) else public
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        signature = signature.replace(parameters=[*own, *added])

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if unknown := sorted(keywords.keys() - signature.parameters.keys()):
                raise TypeError(f"{public.__name__}() got an unexpected keyword argument {unknown[0]!r}")
            return function(*arguments, **defaults | keywords)

        cast(Any, call).__signature__ = signature
        if inspect.isclass(public):
            cast(Any, public).__init__ = call
        result = public if inspect.isclass(public) else call
        result.__doc__ = _with_arguments(inspect.cleandoc(public.__doc__ or ""), flags)
        return result

    return decorate


def _with_arguments(docstring: str, flags: Mapping[str, Flag]) -> str:
    """With a line for each flag, at the end of the section `Args:`."""
    lines = ""
    for name, flag in flags.items():
        choices = f" One of {', '.join(map(repr, flag.choices))}." if flag.choices else ""
        lines += f"\n    {name}: {flag.help}{choices}"
    return re.sub(r"Args:(\n    .*)+", lambda section: section[0] + lines, docstring, count=1)
