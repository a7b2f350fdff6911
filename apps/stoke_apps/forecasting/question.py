"""What `stoke-forecast` is asked, once it is checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

from stoke_apps.forecasting.event_log import group_columns
from stoke_common import limits
from stoke_common.console import StokeError
from stoke_common.values import one_of, whole
from stoke_train.counting.history import ROLES, Role

_TOP, _TOP_OF_EACH = 20, 5
_MOST_LISTED, _MOST_OF_EACH, _MOST_HORIZONS = 10_000, 100, 12


@dataclass(frozen=True)
class ForecastRequest:
    horizons: tuple[int, ...]
    narrowed: dict[str, str]  # the name that is asked for, by role
    new_only: bool
    each: Role | None
    by: tuple[str, ...] | None  # None for a list of facts, and empty for the total
    amount: str | None
    top: int | None  # None for all groups
    as_of: object

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From the keywords of `Forecast`."""
        by = None if arguments["by"] is None else group_columns(arguments["by"])
        each = None if arguments["each"] is None else one_of("--each", arguments["each"], ("subject", "object"))
        if by is not None:
            for flag, is_given in (
                ("--each", each),
                ("--new-only", arguments["new_only"]),
                ("--run", arguments["run"]),
            ):
                if is_given:
                    raise StokeError(f"{flag} is for a list of whole facts, and --by counts groups. Give one of them.")
        if arguments["amount"] is not None and arguments["run"] is not None:
            raise StokeError("--amount does not go with --run: no model is trained on amounts. Leave --run out.")
        top = arguments["top"]
        if by is None:
            usual, most = (_TOP_OF_EACH, _MOST_OF_EACH) if each else (_TOP, _MOST_LISTED)
            top = usual if top is None else whole("--top", top, 1, most + 1)
        return cls(
            horizons=_horizons(arguments["ahead"]),
            narrowed={role: str(arguments[role]) for role in ROLES if arguments[role] is not None},
            new_only=bool(arguments["new_only"]),
            each=cast(Role | None, each),
            by=by,
            amount=arguments["amount"],
            top=None if top is None else whole("--top", top, 1),
            as_of=arguments["as_of"],
        )


def _horizons(ahead: Any) -> tuple[int, ...]:
    if isinstance(ahead, str):
        try:
            ahead = [int(part) for part in ahead.split(",")]
        except ValueError:
            raise StokeError(f"--ahead must be a number of steps, or several as in 7,14,28, not {ahead!r}.") from None
    given = list(ahead) if isinstance(ahead, Iterable) else [ahead]
    horizons = tuple(whole("--ahead", each, 1, limits.TIME_STEPS) for each in given)
    if not 1 <= len(horizons) <= _MOST_HORIZONS or list(horizons) != sorted(set(horizons)):
        raise StokeError(f"--ahead takes 1 to {_MOST_HORIZONS} numbers in rising order, as in 7,14,28.")
    return horizons
