"""A setting is a dataclass field, and its flag, its help and its checks all follow from that field."""

import math
import os
from collections.abc import Mapping
from dataclasses import Field, field, fields, is_dataclass
from numbers import Integral, Real
from typing import Any, TypeVar, cast, get_args

from stoke_common.console import StokeError
from stoke_common.keywords import Flag
from stoke_common.values import one_of, real, whole

_Group = TypeVar("_Group")


def flag(default: Any, text: str, **rules: Any) -> Any:
    """`rules` may hold `choices`, or the bounds `least` and `below`. Give a new one a line in `runs/upgrade.py`."""
    return field(default=default, metadata={"help": text, **rules})


def option(name: str) -> str:
    return "--" + name.replace("_", "-")


def kind_of(setting: Field[Any]) -> Any:
    return (get_args(setting.type) or (setting.type,))[0]


def as_keyword(setting: Field[Any]) -> Flag:
    kind, rules = kind_of(setting), setting.metadata
    return Flag(rules["help"], kind=kind, choices=rules.get("choices", ()), annotation=kind | None)


def checked(setting: Field[Any], value: Any) -> Any:
    """`value` as the plain Python type of `setting`."""
    kind, name, rules = kind_of(setting), option(setting.name), setting.metadata
    if "choices" in rules:
        return one_of(name, value, rules["choices"])
    if kind is bool:
        if value not in (True, False):
            raise StokeError(f"{name} must be True or False, not {value!r}.")
        return bool(value)
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise StokeError(f"{name} must be a name or a path, not {value!r}.")
        return os.fspath(value)
    return (whole if kind is int else real)(
        name, value, *(rules[bound] for bound in ("least", "below") if bound in rules)
    )


def checked_model_args(given: Any) -> dict[str, Any]:
    """Return the keywords of a user's class as JSON and TOML would give them back: a tuple becomes a list."""

    def plain(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(name, item) for item in value]
        if isinstance(value, bool | str):
            return value
        if isinstance(value, Real) and math.isfinite(value):
            return int(value) if isinstance(value, Integral) else float(value)
        raise StokeError(
            f"--model-arg {name} must be a finite number, a boolean, text or a list of those, not {value!r}."
        )

    if not isinstance(given, Mapping) or not all(isinstance(name, str) and name.isidentifier() for name in given):
        raise StokeError(
            f"model_args must give a value for each keyword of the class, such as rank = 128, not {given!r}."
        )
    return {name: plain(name, given[name]) for name in sorted(given)}


def flags_of(group: Any) -> dict[str, Field[Any]]:
    """The settings of a group and of the groups within it, by name."""
    found: dict[str, Any] = {}
    for setting in fields(group):
        if is_dataclass(setting.type):
            found |= flags_of(setting.type)
        elif "help" in setting.metadata:
            found[setting.name] = setting
    return found


def filled(group: type[_Group], values: Mapping[str, Any]) -> _Group:
    """The opposite of `flat`. Names that the group does not have are passed over."""
    own: dict[str, Any] = {}
    for setting in fields(cast(Any, group)):
        if is_dataclass(setting.type):
            own[setting.name] = filled(cast(Any, setting.type), values)
        elif setting.name in values:
            value = values[setting.name]
            own[setting.name] = tuple(value) if isinstance(value, list) else value
    return group(**own)


def flat(group: Any) -> dict[str, Any]:
    """The values of a group and of the groups within it, by name."""
    found: dict[str, Any] = {}
    for setting in fields(group):
        value = getattr(group, setting.name)
        found |= flat(value) if is_dataclass(value) else {setting.name: value}
    return found
