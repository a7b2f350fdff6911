"""What `stoke-forecast` is asked, once it is checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, cast

from stoke_apps.forecasting.event_log import group_columns
from stoke_apps.options import ForecastOptions
from stoke_common import limits
from stoke_common.console import StokeError
from stoke_common.options import flag_name, one_of, whole
from stoke_train.counting.history import ROLES, Role

_TOP = 20
_TOP_OF_EACH = 5
_MOST_LISTED = 10_000
_MOST_OF_EACH = 100
_MOST_HORIZONS = 12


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
    def of(cls, options: ForecastOptions) -> Self:
        by = None if options.by is None else group_columns(options.by)
        each = None if options.each is None else one_of("--each", options.each, ("subject", "object"))
        if by is not None:
            for name in ("each", "new_only", "run"):
                if getattr(options, name):
                    raise StokeError(
                        f"{flag_name(name)} is for a list of whole facts, and --by counts groups. Give one of them."
                    )
        if options.amount is not None and options.run is not None:
            raise StokeError("--amount does not go with --run: no model is trained on amounts. Leave --run out.")
        top = options.top
        if by is None:
            usual = _TOP_OF_EACH if each else _TOP
            most = _MOST_OF_EACH if each else _MOST_LISTED
            top = usual if top is None else whole("--top", top, 1, most + 1)
        names = {role: getattr(options, role) for role in ROLES}
        return cls(
            horizons=_horizons(options.ahead),
            narrowed={role: str(name) for role, name in names.items() if name is not None},
            new_only=bool(options.new_only),
            each=cast(Role | None, each),
            by=by,
            amount=options.amount,
            top=None if top is None else whole("--top", top, 1),
            as_of=options.as_of,
        )


def _horizons(ahead: Any) -> tuple[int, ...]:
    if isinstance(ahead, str):
        try:
            ahead = [int(part) for part in ahead.split(",")]
        except ValueError:
            raise StokeError(f"--ahead must be a number of steps, or several as in 7,14,28, not {ahead!r}.") from None
    given = list(ahead) if isinstance(ahead, Iterable) else [ahead]
    horizons = tuple(whole("--ahead", steps, 1, limits.TIME_STEPS) for steps in given)
    if not 1 <= len(horizons) <= _MOST_HORIZONS or list(horizons) != sorted(set(horizons)):
        raise StokeError(f"--ahead takes 1 to {_MOST_HORIZONS} numbers in rising order, as in 7,14,28.")
    return horizons
