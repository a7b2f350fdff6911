"""The values of settings: checking them, and moving them between groups and one flat table."""

import math
import os
from collections.abc import Mapping
from dataclasses import Field, fields, is_dataclass
from numbers import Integral, Real
from typing import Any, TypeVar, cast

from stoke_common.console import StokeError
from stoke_common.options import flag_name, kind_of, one_of, real, whole

_Group = TypeVar("_Group")


def checked(setting: Field[Any], value: Any) -> Any:
    """Return `value` as the plain Python type of `setting`."""
    kind = kind_of(setting)
    name = flag_name(setting.name)
    rules = setting.metadata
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
    bounds = {bound: rules[bound] for bound in ("least", "below") if bound in rules}
    if kind is int:
        return whole(name, value, **bounds)
    return real(name, value, **bounds)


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


def filled(group: type[_Group], values: Mapping[str, Any]) -> _Group:
    """Do the opposite of `flat`. Names that the group does not have are passed over."""
    chosen: dict[str, Any] = {}
    for setting in fields(cast(Any, group)):
        if is_dataclass(setting.type):
            chosen[setting.name] = filled(cast(Any, setting.type), values)
        elif setting.name in values:
            value = values[setting.name]
            chosen[setting.name] = tuple(value) if isinstance(value, list) else value
    return group(**chosen)


def flat(group: Any) -> dict[str, Any]:
    """Return the values of a group and of the groups within it, by name."""
    values: dict[str, Any] = {}
    for setting in fields(group):
        value = getattr(group, setting.name)
        values |= flat(value) if is_dataclass(value) else {setting.name: value}
    return values
