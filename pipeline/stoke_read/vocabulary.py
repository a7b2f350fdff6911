"""The names and the time axis of a dataset that exists already, against which questions and new facts are read."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from stoke_common import limits
from stoke_common.console import StokeError, spelled
from stoke_common.time_axis import TimeAxis
from stoke_read.endings import Ending, last_step_by
from stoke_read.options import ReadOptions, as_forms
from stoke_read.own_output import unguarded
from stoke_read.sample import MAY_MEAN_NOTHING
from stoke_read.steps import times_on
from stoke_read.table import Table, from_rows
from stoke_read.times import Times

_Options = TypeVar("_Options", bound=ReadOptions)

KINDS = ("entity", "relation")
_LIMITS = {"entity": limits.ENTITIES, "relation": limits.RELATIONS}
_LEAST_LIKENESS = 50  # of 100
_MOST_CONTAINING = 3


class Clock(NamedTuple):
    """One way to read times."""

    forms: tuple[str, ...]
    zone: str | None


def times_by_first_clock(axis: TimeAxis, tables: list[Table], clocks: Sequence[Clock]) -> Times:
    """Return the times by the first clock that reads them all."""
    errors = []
    for clock in clocks:
        try:
            return times_on(axis, tables, *clock)
        except StokeError as error:
            errors.append(error)
    raise errors[0]


def kind_of(role: str) -> str:
    return "relation" if role == "relation" else "entity"


class Vocabulary:
    """The names and the time axis of a dataset, which was read under the options `recorded`.

    `grows` has the kinds of name, "entity" and "relation", of which a file of facts may bring new ones. They are added
    to its own copies of the names. Names are looked up without Polars, so that this is quick and works after a fork.
    """

    def __init__(
        self,
        entities: Sequence[str],
        relations: Sequence[str],
        axis: TimeAxis,
        recorded: Mapping[str, Any],
        grows: Collection[str] = (),
        holder: str = "the run",
    ) -> None:
        self.entities = list(entities)
        self.relations = list(relations)
        self.axis = axis
        self.grows = grows
        self.holder = holder
        self._recorded = recorded
        self._two_sided = bool(recorded.get("two_sided"))
        self.keeps_intervals_whole = recorded.get("intervals") == "whole"
        self.names = {"entity": self.entities, "relation": self.relations}
        self._ids = {kind: {name: i for i, name in enumerate(names)} for kind, names in self.names.items()}

    @cached_property
    def _by_spelling(self) -> dict[str, dict[str, int]]:
        """Return the ids by each spelling. A name can also be asked about as we print it."""
        return {kind: {spelled(name): i for name, i in ids.items()} for kind, ids in self._ids.items()}

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        return {kind: [name.casefold() for name in names] for kind, names in self.names.items()}

    def has(self, kind: str, name: str) -> bool:
        return name in self._ids[kind]

    def add(self, kind: str, new: Sequence[str]) -> None:
        """Give these names the next ids."""
        names = self.names[kind]
        remedy = "Check the order of the columns (--columns)."
        limits.check(f"{kind} names", len(names) + len(new), _LIMITS[kind], remedy)
        self._ids[kind] |= {name: i for i, name in enumerate(new, len(names))}
        names += new
        for derived in ("_by_spelling", "_folded"):
            vars(self).pop(derived, None)

    def find(self, kind: str, name: str) -> int | None:
        """Return a name's id.

        Failing its own spelling, it is tried as we print or write it, with the quotes that CSV takes off, or as 12 for
        12.0.
        """
        ids = self._ids[kind]
        name = unicodedata.normalize("NFC", name)
        if name in ids:
            return ids[name]
        if "\\" in name and name in self._by_spelling[kind]:
            return self._by_spelling[kind][name]
        spellings = [f'"{name}"', re.sub(r"^((?:subject |object )?-?[0-9]+)\.0$", r"\1", name), unguarded(name)]
        return next((ids[spelling] for spelling in spellings if spelling in ids), None)

    def find_as(self, role: str, name: str) -> int | None:
        """Return the id of a name that stands as the subject, the relation or the object."""
        return self.find(kind_of(role), self._on_its_side(role, name))

    def _on_its_side(self, role: str, name: str) -> str:
        lacks_side = self._two_sided and role != "relation" and not name.startswith(f"{role} ")
        return f"{role} {name}" if lacks_side else name

    def id_of(self, role: str, name: str, place: str = "") -> int:
        """Do as `find_as`, but refuse an unknown name. Without a `place`, the role's own flag gave it."""
        name_id = self.find_as(role, name.strip())
        if name_id is None:
            raise StokeError(f"{place or '--' + role}: {self.why_unknown(role, name.strip())}")
        return name_id

    def why_unknown(self, role: str, name: str) -> str:
        kind = kind_of(role)
        name = self._on_its_side(role, name)
        return f"{self.holder} knows no {kind} {name!r}. {self.closest_in_words(kind, name)} {self.remedy(kind)}"

    def closest_in_words(self, kind: str, name: str) -> str:
        close = ", ".join(map(repr, self.nearest(kind, name)))
        return f"Closest: {close}." if close else "None is close."

    def remedy(self, kind: str) -> str:
        if kind not in self.grows:
            return f"A new {kind} needs a new build and run."
        return f"A new {kind} needs a fact{' in --add-facts' if self.holder == 'the run' else ''}."

    def nearest(self, kind: str, name: str, count: int = 5) -> list[str]:
        """Return the shortest few names that contain this one, whatever the case, and then those most like it."""
        from rapidfuzz import fuzz, process

        wanted = unicodedata.normalize("NFC", name).casefold()
        folded = self._folded[kind]
        containing = [i for i, other in enumerate(folded) if wanted in other]
        containing.sort(key=lambda i: len(folded[i]))
        alike = process.extract(wanted, folded, scorer=fuzz.ratio, limit=count, score_cutoff=_LEAST_LIKENESS)
        ids = [*containing[:_MOST_CONTAINING], *(i for _, _, i in alike), *containing[_MOST_CONTAINING:count]]
        return [self.names[kind][i] for i in dict.fromkeys(ids)][:count]

    def settled(self, options: _Options) -> _Options:
        """Return the options with what the dataset has settled already."""
        if options.two_sided and not self._two_sided:
            raise StokeError(f"--two-sided was not given for the data of {self.holder}. Leave it out, or build again.")
        known = [word for word in MAY_MEAN_NOTHING if any(word in ids for ids in self._ids.values())]
        if self.keeps_intervals_whole and options.intervals == "span":
            options = replace(options, intervals="whole")
        if options.split_lists is None:
            options = replace(options, split_lists=self._recorded.get("split_lists"))
        return replace(options, two_sided=self._two_sided, not_missing=",".join(options.names_like_missing + known))

    def clocks(self, options: ReadOptions, is_typed: bool = False) -> tuple[Clock, ...]:
        """Return the ways to read times, in the order in which they are tried.

        Without a --time-format, times may be written as they were in the data or in a form that needs no flag. So may
        one that `is_typed` on the command line, whatever the flag says.
        """
        tried = [options.time_formats] if options.time_formats else []
        if is_typed or not tried:
            tried += [as_forms(self._recorded.get("time_format")), []]
        zone = options.time_zone or self._recorded.get("time_zone")
        return tuple(dict.fromkeys(Clock(tuple(forms), zone) for forms in tried))

    def last_step_by(self, time: str, options: ReadOptions, ending: Ending) -> int:
        """Return the last step that has ended by the time that --as-of gives."""
        table = from_rows("--as-of", [(time,) * 4])
        times = times_by_first_clock(self.axis, [table], self.clocks(options, is_typed=True))
        return last_step_by(times, self.axis, ending)
