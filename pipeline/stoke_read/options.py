"""The options that say how an input is read, and how it is split."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from stoke_common.console import StokeError
from stoke_common.options import flag, flag_name, flags_of, keywords_for, one_of, whole

# Raise it when the same files and flags come to give other facts. A build then reads them again, to see if its folder
# still holds what they say.
READER_REVISION = 3
INTERVALS = ("whole", "span", "ends")
USUAL_FLAGS = ("columns", "time_format")  # those that --help shows


class ArrowTable(Protocol):
    """A Polars, pandas or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class LazyTable(Protocol):
    """A Polars `LazyFrame`."""

    def collect(self) -> Any: ...


OneInput = str | os.PathLike[str] | LazyTable | ArrowTable
Input = OneInput | Iterable[OneInput]  # what a user may give wherever facts are read


def as_forms(time_format: object) -> list[str]:
    """Return what --time-format gave, as a keyword or a manifest has it: None, one form, or a list of several."""
    forms = list(time_format) if isinstance(time_format, list | tuple) else [time_format or ""]
    if not all(isinstance(form, str) for form in forms):
        raise StokeError(f"--time-format must be a string, as on the command line, or several, not {time_format!r}.")
    return list(dict.fromkeys(str(form) for form in forms if form))


def _words(listed: str | None) -> list[str]:
    return [] if listed is None else [word.strip() for word in listed.split(",")]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """These describe an input. Each is checked, and put in the one form that a manifest records."""

    heading = "Reading your files"

    columns: str | None = flag(
        None,
        'The subject, relation, object and time, by header or by number from 1, as in "from,did,to,day". '
        "Name three if there is no relation.",
        metavar="S,R,O,T",
    )
    encoding: str = flag("utf-8", "The encoding of the files' text.")
    time_format: str | Sequence[str] | None = flag(
        None,
        'A pattern such as "%d/%m/%Y", or "unix", "excel" or "number". Give several if times have several forms.',
        multiple=True,
    )
    granularity: str | None = flag(
        None, "The length of a step: second, minute, hour, day, week, month or year. For plain numbers, a number."
    )
    header: bool | None = flag(None, "Whether the first row names the columns. By default that is worked out.")
    missing: str | None = flag(
        None,
        'Words that mean no value, as in "NA,NULL", or in one column, as in "time=0". Their rows are left out.',
        metavar="NA,NULL",
    )
    two_sided: bool | None = flag(None, "Whether subject 1 is another thing than object 1, as with users and items.")
    intervals: str | None = flag(
        None,
        'For rows with a start and an end: "whole" keeps each as one fact, "span" makes a fact for each step, and '
        '"ends" one for each end. By default whole, and span for a forecast.',
        choices=INTERVALS,
    )
    time_zone: str | None = flag(
        None,
        'The zone in which days begin, such as "Europe/Berlin" or "+05:30". By default a time has the date that is '
        "written, and steps shorter than a day count in UTC.",
        metavar="ZONE",
    )
    sheet: str | int | None = flag(None, "Which sheet of a workbook, by name or by number from 1.", metavar="NAME")
    separator: str | None = flag(
        None, 'What separates the fields, such as "::" or "tab". By default that is worked out.'
    )
    skip_lines: int | None = flag(None, "How many lines of notes stand above the table.", metavar="N")
    not_missing: str | None = flag(
        None, 'Words such as "NA" that are names, though they often mean no value.', metavar="NA"
    )
    latest_year: int | None = flag(None, "For years of two digits: the latest that they can mean.", metavar="YEAR")
    split_lists: bool | None = flag(
        None, "Whether a cell such as ['a','b'] gives a row for each member, or is one name."
    )

    def __post_init__(self) -> None:
        self._check_kinds()
        forms = as_forms(self.time_format)
        if "number" in forms and len(forms) > 1:
            raise StokeError("--time-format number takes the times as no dates, and goes with no other. Give it alone.")
        self._set("time_format", forms if len(forms) > 1 else next(iter(forms), None))
        self._set("sheet", self.sheet_name)
        self._set("skip_lines", whole("--skip-lines", self.skip_lines or 0, 0) or None)
        if self.granularity is not None:
            self._set("granularity", str(self.granularity))
        if self.two_sided is not None:
            self._set("two_sided", bool(self.two_sided))
        if self.latest_year is not None:
            self._set("latest_year", whole("--latest-year", self.latest_year, 1000, 9999))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)  # it is frozen

    def _check_kinds(self) -> None:
        for name in ("columns", "missing", "not_missing", "split", "time_zone", "separator"):
            text = getattr(self, name, None)
            if not isinstance(text, str | None):
                raise StokeError(f"{flag_name(name)} must be a string, as on the command line, not {text!r}.")
        for name in ("header", "split_lists"):
            if getattr(self, name) not in (None, True, False):
                raise StokeError(f"{flag_name(name)} must be True, False or None, not {getattr(self, name)!r}.")
        if self.intervals is not None:
            one_of("--intervals", self.intervals, INTERVALS)
        if self.time_zone is not None:
            from stoke_read.zones import check_zone  # --help does not wait for Polars

            check_zone(self.time_zone)
        if self.separator is not None and (not self.separator or set(self.separator) & set('"\r\n')):
            raise StokeError('--separator must be what parts the fields, such as ";" or "::", or the word tab.')

    @property
    def reading(self) -> "ReadOptions":
        """Return these options alone, without those of a subclass."""
        return ReadOptions(**keywords_for(ReadOptions, self))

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
        """Return whether, without a `granularity`, no two times share a step."""
        return False

    @property
    def keeps_every_interval(self) -> bool:
        """Return whether reversed bounds are swapped and undated rows kept, as a benchmark needs."""
        return False

    @property
    def keeps_bad_rows(self) -> bool:
        """Return whether a row that is incomplete is kept, for the caller to judge, and does not stop the reading."""
        return False

    @property
    def keeps_all_cells(self) -> bool:
        """Return whether each `Table` has its `cells`."""
        return False

    @property
    def extra_columns(self) -> dict[str, str]:
        """Return the header or number of each further column to read, by its name in a `Table`."""
        return {}


READING = tuple(flags_of(ReadOptions))


@dataclass(frozen=True, kw_only=True)
class QuestionOptions(ReadOptions):
    """The options for a file of questions. `beside` has the headers of more columns that it must have."""

    beside: tuple[str, ...] = ()

    @property
    def keeps_bad_rows(self) -> bool:
        return True

    @property
    def extra_columns(self) -> dict[str, str]:
        return {header: header for header in self.beside}


@dataclass(frozen=True, kw_only=True)
class BlankOptions(QuestionOptions):
    """The options for a file of facts whose blanks are the questions."""

    @property
    def keeps_all_cells(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class LogOptions(ReadOptions):
    """The options for questions about groups and amounts."""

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


@dataclass(frozen=True, kw_only=True)
class SplitOptions(ReadOptions):
    """How an input is read and split. The manifest keeps them, to tell whether a folder is up to date."""

    seed: int = 0
    split: str | None = None
    split_by: str | None = None
    valid_fraction: float | None = None

    @property
    def keeps_exact_times(self) -> bool:
        return self.split_by == "tgb"


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions(SplitOptions):
    @property
    def keeps_every_interval(self) -> bool:
        return True
