"""Inputs whose columns have names of their own: JSON Lines, Parquet, and tables in memory."""

import io
import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from stoke_prep.inputs import limits, lines
from stoke_prep.inputs.files import File
from stoke_prep.shards import StokeError

JSON_ENDINGS = (".jsonl", ".ndjson", ".json")


def json_lines(file: File, encoding: str) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
    """Line numbers, and the objects as text. The columns are the keys of the first block; null is an empty field."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    keys: dict[str, Any] = {}
    for first, block in lines.blocks(file, encoding):
        objects: dict[int, dict[str, Any]] = {}
        for number, line in enumerate(block.split("\n"), first):
            if line.strip():
                try:
                    objects[number] = decode(line)
                    if not isinstance(objects[number], dict):
                        raise ValueError("it is no object")
                except (ValueError, RecursionError) as error:
                    raise StokeError(
                        f"{file}, line {number}: this is not JSON Lines ({getattr(error, 'msg', error)}). "
                        "Each line must be one whole {...} object."
                    ) from error
        keys = keys or dict.fromkeys((key for row in objects.values() for key in row), pl.String)
        limits.check(f"keys in {file}", len(keys), limits.KEYS, "Give each line the same few keys.")
        try:
            frame = pl.DataFrame({key: [_as_text(row.get(key)) for row in objects.values()] for key in keys}, keys)
        except UnicodeError as error:
            raise StokeError(f"{file} has a \\u escape that is half of a character. Mend it.") from error
        yield pl.Series(list(objects), dtype=pl.Int64), frame


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parquet(file: File, most: int | None) -> pl.DataFrame:
    try:
        with file.open() as stream:
            packed = file.member or stream.content is not stream.stored
            scan = pl.scan_parquet(io.BytesIO(stream.content.read()) if packed else file.path, glob=False)
            if most is None:
                rows = scan.select(pl.len()).collect().item()
                limits.check(f"rows in {file}", rows, limits.FACTS, "Build a part of the graph.")
            return scan.slice(0, most).collect()
    except pl.exceptions.PolarsError as error:
        raise StokeError(f"{file} is not a Parquet table of names and times: {error}") from error
