"""Options are declared once, as the fields of a dataclass.

A command gets its flags from those fields, and a function its signature, its types and its docstring.
"""

import functools
import inspect
import math
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import MISSING, Field, field, fields, is_dataclass
from numbers import Real
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, get_args

from stoke_common.console import StokeError

REQUIRED: Any = MISSING  # as a default
_Parameters = ParamSpec("_Parameters")
_Options = TypeVar("_Options")
_Result = TypeVar("_Result")


def flag(default: Any, text: str, **rules: Any) -> Any:
    """Declare an option, with its line of help.

    The `rules` may give its `choices`, or its bounds `least` and `below`. For a command line they may give its
    `metavar` and its `kind`, say that it is `multiple`, or make it an `argument`, which needs no flag.
    """
    return field(default=default, metadata={"help": text, **rules})


def flag_name(name: str) -> str:
    """Return the flag of a keyword, such as --max-steps for `max_steps`."""
    return "--" + name.replace("_", "-")


def kind_of(option: Field[Any]) -> type:
    """Return the type of an option's value on a command line. By default that is the first type of its field."""
    first_type = (get_args(option.type) or (option.type,))[0]
    kind: type = option.metadata.get("kind", first_type if first_type in (bool, int, float) else str)
    return kind


def flags_of(group: Any) -> dict[str, Field[Any]]:
    """Return the options of a dataclass by name: its own first, and then those that it inherits."""
    declared = {option.name: option for option in fields(group) if "help" in option.metadata}
    names = [name for base in group.__mro__ for name in inspect.get_annotations(base)]
    return {name: declared[name] for name in names if name in declared}


def keywords_for(group: Any, options: object) -> dict[str, Any]:
    """Return the values that some options have for the flags of `group`."""
    assert is_dataclass(group)
    return {name: getattr(options, name) for name in flags_of(group) if hasattr(options, name)}


def takes(
    group: Callable[_Parameters, _Options],
) -> Callable[[Callable[[_Options], _Result]], Callable[_Parameters, _Result]]:
    """Give a function of one dataclass the fields of that class as its parameters."""

    def decorate(function: Callable[[_Options], _Result]) -> Callable[_Parameters, _Result]:
        signature = inspect.signature(function).replace(parameters=_parameters(group))

        def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
            check_call(function.__name__, signature, arguments, keywords)
            return function(group(*arguments, **keywords))

        documented_as(function, call, signature, flags_of(group).values())
        return call

    return decorate


def constructor_takes(
    group: Callable[_Parameters, _Options],
) -> Callable[[Callable[[Any, _Options], None]], Callable[Concatenate[Any, _Parameters], None]]:
    """Do as `takes` for an `__init__`."""

    def decorate(constructor: Callable[[Any, _Options], None]) -> Callable[Concatenate[Any, _Parameters], None]:
        instance = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        signature = inspect.Signature([instance, *_parameters(group)], return_annotation=None)

        def call(self: Any, /, *arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> None:
            check_call(type(self).__name__, signature, (self, *arguments), keywords)
            constructor(self, group(*arguments, **keywords))

        documented_as(constructor, call, signature, flags_of(group).values())
        return call

    return decorate


def _parameters(group: Any) -> list[inspect.Parameter]:
    of_constructor = inspect.signature(group).parameters
    return sorted((of_constructor[name] for name in flags_of(group)), key=lambda parameter: parameter.kind)


def check_call(name: str, signature: inspect.Signature, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Blame a wrong call on the function that the user called."""
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{name}() {error}") from None


def documented_as(function: Any, wrapper: Any, signature: inspect.Signature, options: Iterable[Field[Any]]) -> None:
    """Give a wrapper a function's name and docstring, this signature, and a line under `Args:` for each option."""
    functools.update_wrapper(wrapper, function, assigned=("__module__", "__name__", "__qualname__"))
    lines = ""
    for option in options:
        lines += f"\n    {option.name}: {option.metadata['help']}"
        if choices := shown_choices(option):
            lines += f" One of {', '.join(map(repr, choices))}."
    docstring = inspect.cleandoc(function.__doc__ or "")
    if "Args:" not in docstring:
        docstring += "\n\nArgs:"
    wrapper.__doc__ = re.sub(r"Args:(\n    .*)*", lambda section: section[0] + lines, docstring, count=1).lstrip()
    cast(Any, wrapper).__signature__ = signature


def shown_choices(option: Field[Any]) -> list[str]:
    """Return an option's choices, without those that are `hidden`."""
    return [choice for choice in option.metadata.get("choices", ()) if choice not in option.metadata.get("hidden", ())]


# From Python, a value may be a NumPy number, or of the wrong kind altogether. These return it as a plain one.


def real(flag: str, value: Any, least: float, below: float = math.inf) -> float:
    if not isinstance(value, Real):
        raise StokeError(f"{flag} must be a number, not {value!r}.")
    given: Any = value
    if not least <= given < below:
        limit = f" and below {below:,}" if below < math.inf else ""
        raise StokeError(f"{flag} must be at least {least}{limit}, not {value}.")
    return float(value)


def whole(flag: str, value: Any, least: int, below: float = 2**63) -> int:
    if isinstance(value, Real) and value < least:
        raise StokeError(f"{flag} must be at least {least}, not {value}.")
    if real(flag, value, least, below) % 1:
        raise StokeError(f"{flag} must be a whole number, not {value}.")
    return int(value)


def one_of(flag: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise StokeError(f"{flag} must be one of {', '.join(choices)}, not {value!r}.")
    return str(value)


def optional_whole(flag: str, value: Any, least: int) -> int | None:
    return None if value is None else whole(flag, value, least, math.inf)
