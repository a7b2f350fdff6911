"""The options that say how an input is read, and how it is split."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from stoke_common.values import one_of
from stoke_prep.shards import StokeError


@dataclass(frozen=True)
class ReadOptions:
    """The flags of `stoke_prep.flags`. One that is not given is None, as in the manifests that came before it."""

    columns: str | None = None
    encoding: str = "utf-8"
    time_format: str | None = None
    granularity: str | None = None
    header: bool | None = None
    missing: str | None = None
    two_sided: bool | None = None
    intervals: str | None = None

    def __post_init__(self) -> None:
        for name in ("columns", "time_format", "missing", "split"):
            if not isinstance(text := getattr(self, name, None), str | None):
                raise StokeError(f"--{name.replace('_', '-')} must be a string, as on the command line, not {text!r}.")
        if self.header not in (None, True, False):
            raise StokeError(f"--header must be True, False or None, not {self.header!r}.")
        if self.intervals is not None:
            one_of("--intervals", self.intervals, ("span", "ends"))
        object.__setattr__(self, "granularity", None if self.granularity is None else str(self.granularity))
        object.__setattr__(self, "two_sided", bool(self.two_sided) or None)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From the arguments of a public function, which has a keyword for each field, and others."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    @property
    def missing_words(self) -> list[str]:
        return [] if self.missing is None else [word.strip() for word in self.missing.split(",")]

    @property
    def keeps_exact_times(self) -> bool:
        """Whether, without a `granularity`, no two times share a step."""
        return False

    @property
    def extra_columns(self) -> dict[str, str]:
        """Columns that are read beside the fact's: for each one's name in a `Table`, its header or number."""
        return {}


@dataclass(frozen=True)
class LogOptions(ReadOptions):
    """For questions about groups and amounts."""

    extra: tuple[tuple[str, str], ...] = ()

    @property
    def extra_columns(self) -> dict[str, str]:
        return dict(self.extra)


@dataclass(frozen=True)
class BuildOptions(ReadOptions):
    """How an input is read and split. The manifest keeps them, to tell whether a folder is up to date."""

    seed: int = 0
    split: str | None = None
    split_by: str | None = None
    valid_fraction: float | None = None

    @property
    def keeps_exact_times(self) -> bool:
        return self.split_by == "tgb"
