"""Figures and spans of time, as a reader would say them."""

import math
from typing import NamedTuple, Self

from stoke_common.console import counted

_NAMED_SPANS = {
    ("second", 60): "minute",
    ("minute", 60): "hour",
    ("hour", 24): "day",
    ("hour", 168): "week",
    ("day", 7): "week",
    ("month", 3): "quarter",
    ("month", 12): "year",
}


class PeriodName(NamedTuple):
    """What a period is called, such as "week"."""

    singular: str
    plural: str

    @classmethod
    def of(cls, steps: int, unit: str) -> Self:
        name = unit if steps == 1 else _NAMED_SPANS.get((unit, steps))
        if name:
            return cls(name, f"{name}s")
        return cls(f"span of {counted(steps, unit)}", f"spans of {counted(steps, unit)}")

    def counted(self, count: int) -> str:
        return counted(count, self.singular, self.plural)

    def earlier(self, count: int) -> str:
        """Return words such as "16 earlier weeks"."""
        return counted(count, f"earlier {self.singular}", f"earlier {self.plural}")


def number(value: float | None) -> str:
    """Spell a number to about three figures, and never in scientific notation."""
    if value is None:
        return "unknown"
    if isinstance(value, int) or abs(value) >= 99.95 or not value:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 0.995 else f"{value:.2f}"


def share(value: float) -> str:
    """Spell a share as a percentage, with enough decimals for a small one to show."""
    decimals = 1 if value >= 0.001 or not value else 1 - math.floor(math.log10(100 * value))
    return f"{value:.{decimals}%}"


def against(ours: str, theirs: str, whose: str) -> str:
    """Set one figure beside another, without saying the same figure twice."""
    return f"about the same as {whose}" if ours == theirs else f"against {theirs} {whose}"
