"""Inputs whose columns have names of their own: Parquet, and tables in memory. A struct's field is `actor.login`.

A column is turned into text only when it is asked for, so one that is not used cannot stop the reading.
"""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from stoke_common import resources
from stoke_common.console import StokeError
from stoke_read.files import File

LIBRARY_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException)
# For each kind of pandas' periods: when number 0 begins, how long one is, and how we write it.
_PERIODS = {
    "D": ("1970-01-01", 1, "d", "%Y-%m-%d"),
    "W-SUN": ("1969-12-22", 1, "w", "%G-W%V"),
    "M": ("1970-01-01", 1, "mo", "%Y-%m"),
    "Q-DEC": ("1970-01-01", 3, "mo", "%Y-%m"),
    "Y-DEC": ("1970-01-01", 1, "y", "%Y-##"),
    "A-DEC": ("1970-01-01", 1, "y", "%Y-##"),
}


class Records(ABC):
    source: str
    counted_in = "row"
    names: list[str]

    @abstractmethod
    def read(self, columns: Sequence[int], most: int | None) -> Iterator[pl.DataFrame]:
        """Yield parts of up to `most` rows in all.

        Each has `line`, and these columns as text, named by their numbers.
        """

    def first_values(self, column: int, count: int) -> list[str]:
        """Return a column's first values, or none if it cannot be read."""
        with suppress(StokeError):
            for part in self.read([column], count):
                return [(value or "").strip() for value in part[str(column)]]
        return []


class _Columnar(Records):
    @abstractmethod
    def _column(self, column: int, most: int | None) -> pl.Series | pa.Table:
        """Return one column. An Arrow table of one column keeps what is known of its type."""

    def read(self, columns: Sequence[int], most: int | None) -> Iterator[pl.DataFrame]:
        frame = pl.DataFrame({str(column): self._text(column, most) for column in columns})
        yield frame.with_row_index("line", 1)

    def _text(self, column: int, most: int | None) -> pl.Series:
        try:
            values = self._column(column, most)
            if not isinstance(values, pl.Series):
                values = _from_arrow(values)
            if isinstance(values.dtype, pl.List | pl.Array) and not values.dtype.inner.is_nested():
                return _lists_as_text(values)
            if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Duration):
                raise TypeError(f"its type is {values.dtype.base_type()}")
            return values.cast(pl.String)
        except (*LIBRARY_ERRORS, TypeError, ValueError, OverflowError, OSError) as error:
            raise StokeError(
                f"{self.source}: the column {self.names[column]!r} cannot be read as names or times "
                f"({str(error).splitlines()[0]}). Save it as text, numbers or dates, or choose another."
            ) from error


def _lists_as_text(lists: pl.Series) -> pl.Series:
    """Return lists as JSON writes them, which is how a file of text would have them."""
    objects = lists.cast(pl.List(pl.String)).to_frame("list").to_struct().struct.json_encode()
    return objects.str.extract(r'^\{"list":(\[.*\])\}$')


def _flattened(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _from_arrow(table: pa.Table) -> pl.Series:
    values = table.column(0)
    described = table.field(0)
    kind = getattr(values.type, "extension_name", None) or (described.metadata or {}).get(b"ARROW:extension:name")
    kind = kind.decode() if isinstance(kind, bytes) else kind
    if kind == "pandas.period":
        return _periods(values, described)
    if kind:
        raise TypeError(f"its type is {kind}")
    offset = re.fullmatch(r"([+-])(\d\d):(\d\d)", getattr(values.type, "tz", None) or "")
    if not offset:
        return pl.Series(values)
    # Polars knows no zone such as +05:30.
    sign = -1 if offset[1] == "-" else 1
    minutes = sign * (60 * int(offset[2]) + int(offset[3]))
    in_utc = pl.Series(values.cast(pa.timestamp(values.type.unit)))
    return in_utc.dt.offset_by(f"{minutes}m").cast(pl.String) + offset[0]


def _periods(values: pa.ChunkedArray, described: pa.Field) -> pl.Series:
    """Spell pandas' periods. pandas stores a period as a number: how many of its kind have passed since 1970."""
    if isinstance(values.type, pa.ExtensionType):
        recorded = values.type.__arrow_ext_serialize__()
        values = values.cast(values.type.storage_type)
    else:
        recorded = described.metadata[b"ARROW:extension:metadata"]
    kind = json.loads(recorded)["freq"]
    if kind not in _PERIODS:
        raise TypeError(f"its type is a period of the kind {kind}")
    first, multiple, unit, form = _PERIODS[kind]
    since_first = (pl.Series(values) * multiple).cast(pl.String) + unit
    return pl.select(pl.lit(date.fromisoformat(first)).dt.offset_by(pl.lit(since_first)).dt.strftime(form)).to_series()


class InMemory(_Columnar):
    """A Polars, pandas or Arrow table."""

    source = "The table"

    def __init__(self, table: Any) -> None:
        try:
            if isinstance(table, pl.LazyFrame | pl.DataFrame):
                table = table.lazy().collect()
                while structs := table.select(pl.selectors.struct()).columns:
                    table = table.unnest(structs, separator=".")
            elif hasattr(table, "iloc") and hasattr(table, "columns"):  # its index counts as a column if it has a name
                table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
            elif hasattr(table, "__arrow_c_stream__"):
                table = _flattened(pa.table(table))
            else:
                raise StokeError(
                    f"An input is a path, or a Polars, pandas or Arrow table, not a {type(table).__name__}."
                )
        except (*LIBRARY_ERRORS, ValueError, TypeError) as error:
            raise StokeError(f"The table cannot be read: {error}.") from error
        self._table = table
        headers = table.column_names if isinstance(table, pa.Table) else table.columns
        self.names = list(map(str, headers))

    def _column(self, column: int, most: int | None) -> pl.Series | pa.Table:
        if isinstance(self._table, pl.DataFrame):
            return self._table.to_series(column).slice(0, most)
        if isinstance(self._table, pa.Table):
            return self._table.select([column]).slice(0, most)
        return pa.table({"values": pa.array(self._table.iloc[:most, column], from_pandas=True)})

    def readable_columns(self) -> pl.DataFrame:
        columns = {}
        for column in range(len(self.names)):
            with suppress(StokeError):
                columns[str(column)] = self._text(column, None)
        return pl.DataFrame(columns or {"none": [""]})


class Parquet(_Columnar):
    def __init__(self, file: File) -> None:
        self.source = str(file)
        with file.open() as stream:
            is_packed = file.member or stream.content is not stream.stored
            self._content = io.BytesIO(stream.content.read()) if is_packed else file.path
        try:
            with pq.ParquetFile(self._content) as opened:
                self.names = _flattened(pa.Table.from_batches([], opened.schema_arrow)).column_names
                self._footer = opened.metadata
        except (*LIBRARY_ERRORS, OSError) as error:
            raise StokeError(f"{file} is not a Parquet table of names and times: {error}") from error

    def _column(self, column: int, most: int | None) -> pa.Table:
        name = self.names[column]
        rows = self._footer.num_rows
        # In nanoseconds, Spark's INT96 times would wrap round after the year 2262.
        with pq.ParquetFile(self._content, metadata=self._footer, coerce_int96_timestamp_unit="us") as opened:
            if most is None or not rows:
                resources.check_rows(f"rows in {self.source}", rows)
                table = opened.read([name])
            else:
                table = pa.Table.from_batches([next(opened.iter_batches(most, columns=[name]))])
            table = _flattened(table).select([name])
            is_int96 = any((leaf.path, leaf.physical_type) == (name, "INT96") for leaf in opened.schema)
        if is_int96 and table.field(0).type.tz is None:  # they are moments in UTC, and do not say so
            return table.cast(pa.schema([(name, pa.timestamp("us", "UTC"))]))
        return table
