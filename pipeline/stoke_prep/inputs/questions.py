"""Reading questions and new facts against a dataset whose names and time axis are fixed."""

import difflib
import unicodedata
from functools import cached_property
from pathlib import Path

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.console import log, spelled
from stoke_prep.inputs import limits
from stoke_prep.inputs.names import Lookup, to_facts, warn_of_lookalikes
from stoke_prep.inputs.table import Table, distinct, from_rows, read_table, where
from stoke_prep.inputs.times import steps_on
from stoke_prep.shards import Catalog, StokeError

UNKNOWN = -1  # the id of `?`
_SIMILAR_FROM = 50_000  # among more names than this, look only at those that start like the one given


class Vocabulary:
    def __init__(self, tables: Catalog, grows: bool = False) -> None:
        """If it `grows`, the new names in a file of facts are appended to those of `tables`."""
        self._manifest, self._grows = tables.manifest, grows
        self._names = {"entity": tables.entities, "relation": tables.relations}
        self._ids = {kind: {name: i for i, name in enumerate(names)} for kind, names in self._names.items()}

    @cached_property
    def _by_spelling(self) -> dict[str, dict[str, int]]:
        """A name can also be asked about as we print it."""
        return {kind: {spelled(name): i for name, i in ids.items()} for kind, ids in self._ids.items()}

    def question(self, subject: str, relation: str, target: str, time: str, time_format: str | None = None) -> Ints:
        """[1, 4], with UNKNOWN for the subject or the object. `time_format` is tried before the usual forms."""
        table = from_rows("The question", [(subject, relation, target, time)])
        return self._questions(table, self._time_formats(time_format) + self._time_formats(None))

    def questions(self, path: Path, columns: str | None, encoding: str, time_format: str | None) -> Ints:
        return self._questions(read_table(path, columns, encoding, gaps=True), self._time_formats(time_format))

    def facts(self, path: Path, columns: str | None, encoding: str, time_format: str | None) -> Ints:
        table = read_table(path, columns, encoding)
        if self._grows:
            self._add("entity", table, ("subject", "object"), limits.ENTITIES)
            self._add("relation", table, ("relation",), limits.RELATIONS)
        return self._number(table, self._time_formats(time_format), gaps=())

    def _add(self, kind: str, table: Table, columns: tuple[str, ...], limit: int) -> None:
        ids, names = self._ids[kind], self._names[kind]
        new = [
            name
            for name in distinct([table], *columns).str.normalize("NFC").unique(maintain_order=True)
            if name not in ids
        ]
        limits.check(f"{kind} names", len(names) + len(new), limit, "Check the order of the columns (--columns).")
        if new:
            log.info("%s: %d new %s name%s, such as %r.", table.source, len(new), kind, "s" * (len(new) > 1), new[0])
        ids |= {name: i for i, name in enumerate(new, len(names))}
        names += new
        if new:
            warn_of_lookalikes(f"{kind} names", names, known=len(names) - len(new))

    def _time_formats(self, given: str | None) -> list[str | None]:
        """Times may be written as they were in the data or, failing that, in a form that needs no flag."""
        return [given] if given else [self._manifest.options.get("time_format"), None]

    def _questions(self, table: Table, time_formats: list[str | None]) -> Ints:
        rows = self._number(table, time_formats, gaps=("?", ""))
        if len(odd := np.flatnonzero((rows[:, 0] == UNKNOWN) == (rows[:, 2] == UNKNOWN))):
            place = table.place(table.frame["line"][int(odd[0])])
            named = " Write \\? for the entity whose name is ?." * ("?" in self._ids["entity"])
            raise StokeError(
                f"{place}: put ? for exactly one of the subject and the object (in a shell, as '?').{named}"
            )
        return rows

    def _number(self, table: Table, time_formats: list[str | None], gaps: tuple[str, ...]) -> Ints:
        if table.frame.is_empty():
            raise StokeError(f"{table.source} has no rows: it is empty, or holds a header alone.")
        entities = self._look_up("entity", table, ("subject", "object"), gaps)
        relations = self._look_up("relation", table, ("relation",), ())
        errors = []
        for time_format in dict.fromkeys(time_formats):
            try:
                times = steps_on(self._manifest.time, [table], time_format)
                return to_facts(table, entities, relations, Lookup(*times))
            except StokeError as error:
                errors.append(error)
        raise errors[0]

    def _look_up(self, kind: str, table: Table, columns: tuple[str, ...], gaps: tuple[str, ...]) -> Lookup:
        known, text, ids = self._ids[kind], distinct([table], *columns), []
        for name in text:
            found = UNKNOWN if name in gaps else known.get(unicodedata.normalize("NFC", name))
            if found is None and "\\" in name:
                found = self._by_spelling[kind].get(unicodedata.normalize("NFC", name))
            if found is None:
                close = ", ".join(map(repr, _closest(name, list(known))))
                raise StokeError(
                    f"{where([table], name, *columns)}: the run knows no {kind} {name!r}. "
                    + (f"Closest: {close}." if close else "None is close.")
                    + f" A new {kind} needs {'a fact in --add-facts' if self._grows else 'a new build and run'}."
                )
            ids.append(found)
        return Lookup(text, np.array(ids))


def _closest(name: str, names: list[str], count: int = 5) -> list[str]:
    wanted, folded = name.casefold(), {other.casefold(): other for other in names}
    pool = [other for other in folded if len(folded) < _SIMILAR_FROM or other[:2] == wanted[:2]]
    containing = sorted((other for other in folded if wanted in other), key=len)[:3]
    matches = dict.fromkeys(containing + difflib.get_close_matches(wanted, pool[:_SIMILAR_FROM], count, 0.5))
    return [folded[other] for other in matches][:count]
