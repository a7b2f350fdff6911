"""JSON, as an array of records or with a record on each line. A nested key is named as in `actor.login`.

Polars reads the values, and only those of the keys that are used. Each is read as text, one level at a time, since the
records of real exports seldom agree on their types.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import polars as pl

from stoke_common import limits
from stoke_common.console import StokeError
from stoke_read import lines
from stoke_read.files import File
from stoke_read.records import LIBRARY_ERRORS, Records

JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
_Key = tuple[str, ...]  # from the outermost inwards
_RECORDS_THAT_GIVE_KEYS = 10_000
_MOST_LEVELS = 8
_STARTS_AN_ARRAY = re.compile(r"\ufeff?\s*\[")
_STRING_OR_NAN = re.compile(r'("(?:[^"\\\n]|\\.)*")|NaN|-?Infinity')
_EXPECTED = "Give an array of records, as in [{...}, {...}], or one whole {...} on each line."


class JsonRecords(Records):
    """The columns are the keys of the first records. A null, or a key that is absent, is an empty field."""

    def __init__(self, file: File, encoding: str) -> None:
        self.source = str(file)
        self._file = file
        self._encoding = encoding
        is_array = _STARTS_AN_ARRAY.match(lines.first_characters(file, encoding, 1000))
        self.counted_in = "record" if is_array else "line"
        self._later_blocks = self._array() if is_array else self._lines()
        self._first_block = next(self._later_blocks, _numbered(pl.Series(dtype=pl.String), 1))
        self._keys = self._first_keys()
        self.names = [".".join(key).encode(errors="replace").decode() for key in self._keys]

    def _first_keys(self) -> list[_Key]:
        """Return the keys of the first records.

        A key that has others under it is a column only if some record has a name there.
        """
        has_value: dict[_Key, bool] = {}
        for number, text in self._first_block.head(_RECORDS_THAT_GIVE_KEYS).iter_rows():
            for key, value in _leaves(self._parsed(number, text)):
                has_value[key] = has_value.get(key, False) or value not in (None, {})
        limits.check(f"keys in {self.source}", len(has_value), limits.KEYS, "Give each record the same few keys.")
        parents = {key[:level] for key in has_value for level in range(1, len(key))}
        return [key for key in has_value if has_value[key] or key not in parents]

    def _lines(self) -> Iterator[pl.DataFrame]:
        for first, block in lines.blocks(self._file, self._encoding):
            records = _numbered(pl.Series([_without_nan(block)]).str.split("\n").explode(), first)
            records = records.filter(pl.col("text").str.contains(r"\S"))
            if len(records):
                yield records

    def _array(self) -> Iterator[pl.DataFrame]:
        text = _without_nan(lines.whole_text(self._file, self._encoding))
        as_one_line = '{"records": ' + text.replace("\n", " ") + "}"
        try:
            records = pl.read_ndjson(as_one_line.encode(), schema={"records": pl.List(pl.String)})["records"][0]
        except LIBRARY_ERRORS:
            self._check_is_json(text)
            raise
        yield _numbered(records.fill_null("null"), 1)

    def _check_is_json(self, text: str) -> None:
        try:
            json.loads(text)
        except (ValueError, RecursionError) as error:
            raise StokeError(f"{self.source} is not JSON: {error}. {_EXPECTED}") from error

    def _parsed(self, number: int, text: str) -> dict[str, Any]:
        place = f"{self.source}, {self.counted_in} {number}"
        try:
            record = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise StokeError(f"{place}: this is no record ({getattr(error, 'msg', error)}). {_EXPECTED}") from error
        if not isinstance(record, dict):
            raise StokeError(f"{place}: this is no record, for it has no keys. {_EXPECTED}")
        return record

    def first_values(self, column: int, count: int) -> list[str]:
        return self._sample[column].head(count).fill_null("").str.strip_chars().to_list()

    @cached_property
    def _sample(self) -> list[pl.Series]:
        return self._values(self._first_block.head(1000), self._keys)

    def read(self, columns: Sequence[int], most: int | None) -> Iterator[pl.DataFrame]:
        """Yield the columns, a block at a time. It can be called once."""
        for block in chain([self._first_block], self._later_blocks):
            records = block.slice(0, most)
            values = self._values(records, [self._keys[column] for column in columns])
            for column, texts in zip(columns, values, strict=True):
                self._check_are_names(records["line"], self.names[column], texts)
            yield records.select("line").with_columns(
                texts.alias(str(column)) for column, texts in zip(columns, values, strict=True)
            )
            if most is not None:
                most -= len(records)
                if most == 0:
                    return

    def _values(self, records: pl.DataFrame, keys: Sequence[_Key]) -> list[pl.Series]:
        try:
            by_key = _values_at(records["text"], keys)
        except LIBRARY_ERRORS:
            for number, text in records.iter_rows():  # Polars does not say which it is
                self._parsed(number, text)
            raise
        return [by_key[key] for key in keys]

    def _check_are_names(self, numbers: pl.Series, name: str, texts: pl.Series) -> None:
        faults = {
            r'^\{"[^"]*": .*\}$': "holds an object, not a name or a time. Choose a key of it with --columns",
            r"\x00": "has a \\u escape that is no whole character. Mend it",
        }
        for pattern, fault in faults.items():
            faulty = numbers.filter(texts.str.contains(pattern))
            if len(faulty):
                raise StokeError(f"{self.source}, {self.counted_in} {faulty[0]}: {name!r} {fault}.")


def _numbered(texts: pl.Series, first: int) -> pl.DataFrame:
    return texts.to_frame("text").with_row_index("line", first)


def _without_nan(text: str) -> str:
    """Put null for each NaN. Python writes NaN for a missing number, though JSON has no such word."""
    if "NaN" not in text and "Infinity" not in text:
        return text
    return _STRING_OR_NAN.sub(lambda match: match[1] or "null", text)


def _leaves(record: dict[str, Any], parent: _Key = ()) -> Iterator[tuple[_Key, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and value and len(parent) < _MOST_LEVELS:
            yield from _leaves(value, (*parent, name))
        else:
            yield (*parent, name), value


def _values_at(objects: pl.Series, keys: Sequence[_Key]) -> dict[_Key, pl.Series]:
    """Return the text that each JSON object has under each key."""
    schema = dict.fromkeys((key[0] for key in keys), pl.String)
    outer = pl.read_ndjson(objects.str.join("\n").item().encode(), schema=schema)
    values: dict[_Key, pl.Series] = {(name,): outer[name] for name in schema}
    for name in schema:
        inner_keys = [key[1:] for key in keys if key[0] == name and len(key) > 1]
        if inner_keys:
            is_object = outer[name].str.contains(r'^\{".*\}$').fill_null(False)
            inner = _values_at(outer[name].set(~is_object, "{}"), inner_keys)
            values |= {(name, *key): inner[key] for key in inner_keys}
    return values
