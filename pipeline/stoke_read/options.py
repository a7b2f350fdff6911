"""The options that say how an input is read, and how it is split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from stoke_common.console import StokeError
from stoke_common.values import one_of, whole
from stoke_read.zones import check_zone

# Raise it when the same files and flags come to give other facts. A build then reads them again, to see if its folder
# still holds what they say.
READER_REVISION = 3
INTERVALS = ("whole", "span", "ends")


def as_forms(time_format: object) -> list[str]:
    """What --time-format gave, as a keyword or a manifest has it: None, one form, or a list of several."""
    forms = list(time_format) if isinstance(time_format, list | tuple) else [time_format or ""]
    if not all(isinstance(form, str) for form in forms):
        raise StokeError(f"--time-format must be a string, as on the command line, or several, not {time_format!r}.")
    return list(dict.fromkeys(str(form) for form in forms if form))


def _words(listed: str | None) -> list[str]:
    return [] if listed is None else [word.strip() for word in listed.split(",")]


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `flags.Reading`, checked, and each in the one form that a manifest records."""

    columns: str | None = None
    encoding: str = "utf-8"
    time_format: str | Sequence[str] | None = None
    granularity: str | None = None
    header: bool | None = None
    missing: str | None = None
    two_sided: bool | None = None
    intervals: str | None = None
    time_zone: str | None = None
    sheet: str | int | None = None
    separator: str | None = None
    skip_lines: int | None = None
    not_missing: str | None = None
    latest_year: int | None = None
    split_lists: bool | None = None

    def __post_init__(self) -> None:
        for name in ("columns", "missing", "not_missing", "split", "time_zone", "separator"):
            if not isinstance(text := getattr(self, name, None), str | None):
                raise StokeError(f"--{name.replace('_', '-')} must be a string, as on the command line, not {text!r}.")
        if self.header not in (None, True, False):
            raise StokeError(f"--header must be True, False or None, not {self.header!r}.")
        if self.intervals is not None:
            one_of("--intervals", self.intervals, INTERVALS)
        object.__setattr__(self, "granularity", None if self.granularity is None else str(self.granularity))
        object.__setattr__(self, "two_sided", None if self.two_sided is None else bool(self.two_sided))
        if self.latest_year is not None:
            object.__setattr__(self, "latest_year", whole("--latest-year", self.latest_year, 1000, 9999))
        object.__setattr__(self, "sheet", self.sheet_name)
        object.__setattr__(self, "skip_lines", whole("--skip-lines", self.skip_lines or 0, 0) or None)
        if self.time_zone is not None:
            check_zone(self.time_zone)
        if self.separator is not None and (not self.separator or set(self.separator) & set('"\r\n')):
            raise StokeError('--separator must be what parts the fields, such as ";" or "::", or the word tab.')
        forms = as_forms(self.time_format)
        if "number" in forms and len(forms) > 1:
            raise StokeError("--time-format number takes the times as no dates, and goes with no other. Give it alone.")
        object.__setattr__(self, "time_format", forms if len(forms) > 1 else next(iter(forms), None))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From keywords that include one for each field."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    @property
    def time_formats(self) -> list[str]:
        return as_forms(self.time_format)

    @property
    def sheet_name(self) -> str | None:
        return None if self.sheet is None else str(self.sheet)

    @property
    def missing_words(self) -> list[str]:
        return _words(self.missing)

    @property
    def names_like_missing(self) -> list[str]:
        return _words(self.not_missing)

    @property
    def keeps_exact_times(self) -> bool:
        """Whether, without a `granularity`, no two times share a step."""
        return False

    @property
    def keeps_every_interval(self) -> bool:
        """Whether reversed bounds are swapped and undated rows kept, so that a benchmark has all its published rows."""
        return False

    @property
    def keeps_bad_rows(self) -> bool:
        """Whether a row that is incomplete is kept, for the caller to judge, and does not stop the reading."""
        return False

    @property
    def keeps_all_cells(self) -> bool:
        """Whether each `Table` has its `cells`."""
        return False

    @property
    def extra_columns(self) -> dict[str, str]:
        """Columns that are read beside the fact's: for each one's name in a `Table`, its header or number."""
        return {}


@dataclass(frozen=True)
class QuestionOptions(ReadOptions):
    """For a file of questions. `beside` has the headers of more columns that it must have."""

    beside: tuple[str, ...] = ()

    @property
    def keeps_bad_rows(self) -> bool:
        return True

    @property
    def extra_columns(self) -> dict[str, str]:
        return {header: header for header in self.beside}


@dataclass(frozen=True)
class BlankOptions(QuestionOptions):
    """For a file of facts whose blanks are the questions."""

    @property
    def keeps_all_cells(self) -> bool:
        return True


@dataclass(frozen=True)
class LogOptions(ReadOptions):
    """For questions about groups and amounts."""

    extra: tuple[tuple[str, str], ...] = ()
    decimal: str | None = None
    empty_as_zero: bool = False
    keep_empty_object: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decimal is not None:
            one_of("--decimal", self.decimal, (".", ","))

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


@dataclass(frozen=True)
class BenchmarkOptions(BuildOptions):
    @property
    def keeps_every_interval(self) -> bool:
        return True
