"""Names to ids: in sorted order, or by the input's own id maps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from stoke_common import limits
from stoke_common.arrays import Ints
from stoke_common.console import StokeError, log
from stoke_common.facts import Facts
from stoke_read import lines
from stoke_read.files import File
from stoke_read.options import ReadOptions
from stoke_read.table import Table, distinct, where
from stoke_read.text import Delimited, LiteralQuotes

_MAP_HEADING = re.compile(r"\d+\t?|(\D+\t)?(entity|relation)?.?(id|index)(\t\D+)?", re.IGNORECASE)
_PLAIN_NUMBER = r"^(0|[1-9][0-9]*)$"


@dataclass(frozen=True)
class Lookup:
    """A whole number for each distinct text of some columns."""

    text: pl.Series
    numbers: Ints

    def __call__(self, column: pl.Series) -> Ints:
        # Through the categories' codes, so that no string is touched per row.
        codes = self.text.cast(pl.Categorical).to_physical().to_numpy()
        by_code = np.zeros(int(codes.max(initial=0)) + 1, np.int32)
        by_code[codes] = self.numbers
        return by_code.take(column.to_physical().to_numpy())


def to_facts(table: Table, entities: Lookup, relations: Lookup, steps: Ints) -> Facts:
    frame = table.frame
    return Facts(
        entities(frame["subject"]), relations(frame["relation"]), entities(frame["object"]), steps.astype(np.int32)
    )


class Gapped(Sequence[str]):
    """The names of an id map that skips ids. Those cost nothing until they are asked for."""

    def __init__(self, by_id: dict[int, str]) -> None:
        self.by_id = by_id
        self._size = max(by_id) + 1

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, at: Any) -> Any:
        ids = range(self._size)[at]
        if isinstance(ids, int):
            return self.by_id.get(ids, f"(unused id {ids})")
        names = pl.select(pl.format("(unused id {})", pl.int_range(ids.start, ids.stop, ids.step))).to_series()
        used = {ids.index(i): name for i, name in sorted(self.by_id.items()) if i in ids}
        return names.scatter(list(used), list(used.values())) if used else names


def by_name(names: Sequence[str]) -> Ints:
    """Return the ids, in the order of their names. Unused ones come last."""
    if not isinstance(names, Gapped):
        return np.array(sorted(range(len(names)), key=names.__getitem__), np.int32)
    used = np.array(sorted(names.by_id, key=names.by_id.__getitem__), np.int32)
    return np.concatenate([used, np.delete(np.arange(len(names), dtype=np.int32), used)])


def number(kind: str, tables: list[Table], id_map: File | None, encoding: str) -> tuple[Sequence[str], Lookup]:
    """Return the names of the `kind` ("entities" or "relations") by id, and the id of each text in the tables."""
    columns = ("subject", "object") if kind == "entities" else ("relation",)
    limit = limits.ENTITIES if kind == "entities" else limits.RELATIONS
    text = distinct(tables, *columns)
    limits.check(kind, len(text), limit, "Check the order of the columns (--columns), or merge rare ones.")
    # The same accented letter can be stored in two ways, which no one can tell apart by eye.
    spelled = text.str.normalize("NFC")
    if merged := len(text) - spelled.n_unique():
        log.warning("%d %s are written with accents stored in two ways; each pair is read as one name.", merged, kind)
    # A column of whole numbers with a gap in it is written as 12.0 by pandas.
    if spelled.str.contains(r"^-?[0-9]+(\.0)?$").all() and (id_map or not spelled.str.ends_with(".0").all()):
        spelled = spelled.str.strip_suffix(".0")
    if id_map is None:
        numeric = spelled.str.contains(_PLAIN_NUMBER).all()
        frame = spelled.unique().to_frame()
        names = frame.sort([pl.col("value").str.len_bytes(), "value"] if numeric else "value")["value"]
        return names.to_list(), Lookup(text, _positions(spelled, names).to_numpy())
    by_id = _read_map(id_map, kind, encoding)
    limits.check(f"{kind} in {id_map}", max(by_id) + 1, limit, "Number them from 0, or remove the map.")
    listed = Gapped(by_id)
    skips_ids = len(listed) > len(by_id)
    if skips_ids:
        log.warning("%s skips %d ids. They stay, as %s without facts.", id_map, len(listed) - len(by_id), kind)
    as_names = spelled.replace_strict(list(by_id.values()), list(by_id), default=None, return_dtype=pl.Int64)
    as_ids = spelled.str.extract(_PLAIN_NUMBER).cast(pl.Int64, strict=False)
    as_ids = as_ids.set(~as_ids.is_in(list(by_id)).fill_null(False), None)
    ids = min(as_ids, as_names, key=pl.Series.null_count)  # the facts hold ids, or else names
    if ids.null_count():
        value = text.filter(ids.is_null())[0]
        raise StokeError(f"{where(tables, value, *columns)}: {value!r} is not in {id_map}. Add it, or remove the map.")
    return listed if skips_ids else list(listed), Lookup(text, ids.to_numpy())


def _positions(values: pl.Series, names: pl.Series) -> pl.Series:
    return values.replace_strict(names, np.arange(len(names)), default=None, return_dtype=pl.Int64)


def _map_fields(fields: list[str]) -> list[str]:
    """Trim the fields of a map's line. Where no separator has parted it, its last space does."""
    if len(fields) == 1:
        fields = fields[0].rsplit(None, 1)
    return [field.strip() for field in fields]


def _read_map(path: File, kind: str, encoding: str) -> dict[int, str]:
    """Read lines of a name and an id, in either order. A count or a header may come first, and more columns after."""
    lines.check_count(path)
    try:
        frames = list(Delimited(path, ReadOptions(encoding=encoding), 2, literal=0))
    except LiteralQuotes:
        frames = list(Delimited(path, ReadOptions(encoding=encoding), 2, literal=2))
    rows = [(line, _map_fields(fields)) for frame in frames for line, fields in frame.rows()]
    if rows and _MAP_HEADING.fullmatch("\t".join(rows[0][1][:2])):
        rows = rows[1:]
    if not rows:
        raise StokeError(f"{path} lists no {kind}. Fill it in, or remove it.")
    with_both = [fields for _, fields in rows if len(fields) > 1]
    id_at = max((1, 0), key=lambda at: sum(fields[at].isdecimal() for fields in with_both))
    names = pl.Series([fields[(1 - id_at) % len(fields)] for _, fields in rows]).str.normalize("NFC")
    by_id: dict[int, str] = {}
    seen = set()
    for (line, fields), name in zip(rows, names, strict=True):
        if len(fields) < 2 or not fields[id_at].isdecimal() or len(fields[id_at]) > 18:
            raise StokeError(f"{path}, line {line}: expected a name, a tab and an id. Mend the line.")
        if int(fields[id_at]) in by_id or name in seen:
            raise StokeError(f"{path}, line {line}: {name!r} or its id {fields[id_at]} is listed twice. Keep one.")
        by_id[int(fields[id_at])] = name
        seen.add(name)
    return by_id


def warn_of_lookalikes(kind: str, names: Sequence[str], known: int = 0) -> None:
    """Warn of names that differ only in trifles.

    Among themselves, the first `known` names have been warned of already.
    """
    names = list(names.by_id.values()) if isinstance(names, Gapped) else names
    plain = pl.col("name").str.normalize("NFKC").str.to_lowercase().str.replace_all(r'[\s\p{C}"]+|\.0?$', "")
    alike = pl.DataFrame({"name": names}).with_row_index().with_columns(plain=plain)
    alike = alike.filter(pl.col("plain").is_duplicated(), pl.col("index").max().over("plain") >= known)
    if len(alike):
        first, second = alike.sort("plain", "name")["name"][:2]
        log.warning(
            "%d %s differ from another only in letter case, spacing, letter width, quotes or a final . or .0, "
            "such as %r and %r. They stay apart: if they are one, spell them alike.",
            len(alike),
            kind,
            first,
            second,
        )
