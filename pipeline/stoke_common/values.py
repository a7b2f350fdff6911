"""Checking a flag's value. From Python it may be a NumPy number, or of the wrong kind altogether."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

from stoke_common.console import StokeError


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
