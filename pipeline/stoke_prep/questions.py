"""Reading questions and new facts against a dataset whose names and time axis are fixed."""

import difflib
import unicodedata
from pathlib import Path

import numpy as np

from stoke_prep.inputs.names import Lookup, to_facts
from stoke_prep.inputs.table import Table, distinct, from_rows, read_table, where
from stoke_prep.inputs.times import steps_on
from stoke_prep.shards import StokeError
from stoke_prep.shards.batch import Ints
from stoke_prep.shards.tables import Tables

UNKNOWN = -1  # the id of `?`
_SIMILAR_FROM = 50_000  # among more names than this, look only at those that start like the one given


class Vocabulary:
    def __init__(self, tables: Tables) -> None:
        self._manifest = tables.manifest
        self._ids = {
            "entity": {name: i for i, name in enumerate(tables.entities)},
            "relation": {name: i for i, name in enumerate(tables.relations)},
        }

    def question(self, subject: str, relation: str, target: str, time: str) -> Ints:
        """[1, 4], with UNKNOWN for the subject or the object."""
        return self._questions(from_rows("The question", [(subject, relation, target, time)]), None)

    def questions(self, path: Path, columns: str | None, encoding: str, time_format: str | None) -> Ints:
        return self._questions(read_table(path, columns, encoding, gaps=True), time_format)

    def facts(self, path: Path, columns: str | None, encoding: str, time_format: str | None) -> Ints:
        return self._number(read_table(path, columns, encoding), time_format, gaps=())

    def _questions(self, table: Table, time_format: str | None) -> Ints:
        rows = self._number(table, time_format, gaps=("?", ""))
        if len(odd := np.flatnonzero((rows[:, 0] == UNKNOWN) == (rows[:, 2] == UNKNOWN))):
            place = table.place(table.frame["line"][int(odd[0])])
            raise StokeError(f"{place}: put ? for exactly one of the subject and the object (in a shell, as '?').")
        return rows

    def _number(self, table: Table, time_format: str | None, gaps: tuple[str, ...]) -> Ints:
        if table.frame.is_empty():
            raise StokeError(f"{table.source} has no rows: it is empty, or holds a header alone.")
        entities = self._look_up("entity", table, ("subject", "object"), gaps)
        relations = self._look_up("relation", table, ("relation",), ())
        try:
            times = steps_on(self._manifest.time, [table], time_format)
        except StokeError:
            # Times may be written in ISO, as we print them, or as they were in the data.
            built_with = self._manifest.options.get("time_format")
            if time_format or not built_with:
                raise
            times = steps_on(self._manifest.time, [table], built_with)
        return to_facts(table, entities, relations, Lookup(*times))

    def _look_up(self, kind: str, table: Table, columns: tuple[str, ...], gaps: tuple[str, ...]) -> Lookup:
        known, text, ids = self._ids[kind], distinct([table], *columns), []
        for name in text:
            found = UNKNOWN if name in gaps else known.get(unicodedata.normalize("NFC", name))
            if found is None:
                close = ", ".join(map(repr, _closest(name, list(known))))
                raise StokeError(
                    f"{where([table], name, *columns)}: the run knows no {kind} {name!r}. "
                    + (f"Closest: {close}." if close else "None is close.")
                    + f" A new {kind} needs a new build and run."
                )
            ids.append(found)
        return Lookup(text, np.array(ids))


def _closest(name: str, names: list[str], count: int = 5) -> list[str]:
    wanted, folded = name.casefold(), {other.casefold(): other for other in names}
    pool = [other for other in folded if len(folded) < _SIMILAR_FROM or other[:2] == wanted[:2]]
    containing = sorted((other for other in folded if wanted in other), key=len)[:3]
    matches = dict.fromkeys(containing + difflib.get_close_matches(wanted, pool[:_SIMILAR_FROM], count, 0.5))
    return [folded[other] for other in matches][:count]
