"""Which files an input consists of."""

import gzip
import hashlib
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, Protocol, cast

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from stoke_common.console import log
from stoke_common.files import sha256
from stoke_prep.inputs.own_output import command_that_wrote, header_names
from stoke_prep.shards import StokeError
from stoke_prep.shards.manifest import MANIFEST, SPLITS

WHOLE = "whole"  # the facts of an input that is not split yet

_ENDINGS = re.compile(r"(\.(txt|tsv|tab|csv|jsonl|ndjson|parquet))?(\.gz|\.zip)?$")
_UNREAD = dict.fromkeys((".xlsx", ".xls", ".ods"), "a workbook. Save its sheet as CSV in UTF-8") | dict.fromkeys(
    (".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst"), "packed in another way than gzip or zip. Unpack it"
)
_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("valid", "validation", "val", "dev"), "valid"
)
_MAPS = {"entity2id": "entities", "relation2id": "relations"}
_NOT_DATA = ("stat", "stats", "readme", "license", "licence")
_LONGEST_HEADER = 4096  # bytes, of a file that we wrote


class ArrowTable(Protocol):
    """A Polars, pandas or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


OneInput = str | os.PathLike[str] | pl.LazyFrame | ArrowTable
Input = OneInput | Iterable[OneInput]  # what a user may give wherever facts are read


class Stream(NamedTuple):
    content: IO[bytes]
    stored: IO[bytes]  # the same before gzip
    size: int  # of `stored`


@dataclass(frozen=True)
class File:
    path: Path
    member: str = ""  # of a zip

    def __str__(self) -> str:
        return str(self.path / self.member.lstrip("/"))

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name or self.path.name

    @property
    def ending(self) -> str:
        return PurePosixPath(self.name.lower().removesuffix(".gz")).suffix

    @contextmanager
    def open(self) -> Iterator[Stream]:
        if self.ending in _UNREAD:
            raise StokeError(f"{self} is {_UNREAD[self.ending]}.")
        zipped = self.name.lower().endswith(".gz")
        try:
            with ExitStack() as stack:
                if self.member:
                    archive = stack.enter_context(zipfile.ZipFile(self.path))
                    stored, size = _open_member(archive, self), archive.getinfo(self.member).file_size
                else:
                    stored, size = self.path.open("rb"), self.path.stat().st_size
                stack.enter_context(stored)
                yield Stream(cast(IO[bytes], gzip.GzipFile(fileobj=stored)) if zipped else stored, stored, size)
        except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error) as error:
            kind = "gzip" if zipped else "zip"
            raise StokeError(f"{self} is not a whole {kind} file ({error}). Copy it again.") from error


def _open_member(archive: zipfile.ZipFile, file: File) -> IO[bytes]:
    try:
        return archive.open(file.member)
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise StokeError(f"{file} cannot be unpacked here ({error}). Unpack it first.") from error


Part = File | pl.DataFrame


@dataclass(frozen=True)
class Source:
    facts: dict[str, list[Part]]  # by split, or WHOLE
    maps: dict[str, File] = field(default_factory=dict)  # for "entities" and "relations"
    name: str = "facts"
    warnings: tuple[str, ...] = ()  # about files that are not read, or perhaps should not be

    @property
    def parts(self) -> list[Part]:
        return [part for parts in self.facts.values() for part in parts]

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(part.path for part in (*self.parts, *self.maps.values()) if isinstance(part, File)))

    @property
    def title(self) -> str:
        """For a page's heading."""
        files = self.paths
        if len(files) == 1:
            return files[0].name
        return f"{self.name} ({len(files)} files)" if files else "a table"

    def checksums(self) -> dict[str, str]:
        found = [(path.name, sha256(path)) for path in self.paths]
        found += [("table", _digest(part)) for part in self.parts if isinstance(part, pl.DataFrame)]
        if len(dict(found)) == len(found):
            return dict(found)
        return {f"{place}: {name}": checksum for place, (name, checksum) in enumerate(found, 1)}  # names repeat


def _digest(frame: pl.DataFrame) -> str:
    rows = frame.select(pl.nth(i).cast(pl.String) for i, kind in enumerate(frame.dtypes) if is_flat(kind)).hash_rows()
    return hashlib.sha256(repr(frame.columns).encode() + rows.to_numpy().tobytes()).hexdigest()


def is_flat(kind: pl.DataType) -> bool:
    """Whether such a column can be written as text."""
    return not kind.is_nested() and kind not in (pl.Object, pl.Duration)


def stem(name: str) -> str:
    """The name without a data file's endings."""
    return name[: len(_ENDINGS.sub("", name.lower(), count=1))] or name


def several(given: Any) -> list[Any]:
    """One path or table, or any number of them, as a list."""
    alone = isinstance(given, str | bytes | Mapping | pl.LazyFrame) or hasattr(given, "__arrow_c_stream__")
    return list(given) if isinstance(given, Iterable) and not alone and not hasattr(given, "iloc") else [given]


def find_source(given: Any) -> Source:
    """`given` is a file, a folder, a zip or a table. Several are read as one table. Warns of files left unread."""
    source = _joined_source(given)
    for warning in source.warnings:
        log.warning("%s", warning)
    return source


def input_paths(*inputs: Any) -> list[Path]:
    """The files that would be read for some inputs, each of which is None or as for `find_source`."""
    paths = [Path(each) for given in inputs for each in several(given) if isinstance(each, str | os.PathLike)]
    return [file for path in paths for file in (_one_source(path).paths if path.is_dir() else [path])]


def _joined_source(given: Any) -> Source:
    sources = [_one_source(each) for each in several(given)]
    if len(sources) == 1:
        return sources[0]
    if not sources:
        raise StokeError("The input is an empty list. Give a file, a folder or a table.")
    paths = [path.resolve() for source in sources for path in source.paths]
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise StokeError(f"{twice[0]} is given twice. Give it once.")
    if mapped := [file for source in sources for file in source.maps.values()]:
        raise StokeError(
            f"{mapped[0]} is an id map, which holds for its own folder alone. Put all files in that folder."
        )
    parts = [part for source in sources for part in source.parts]
    warnings = [warning for source in sources for warning in source.warnings]
    for part in parts:  # a pattern such as *.csv brings these in unnoticed
        if isinstance(part, File) and (command := _command_that_wrote(part)):
            warnings.append(f"{part} was written by {command}, and is read as facts. Leave it out if it holds none.")
    return Source({WHOLE: parts}, name=sources[0].name, warnings=tuple(warnings))


def _one_source(given: Any) -> Source:
    if not isinstance(given, str | os.PathLike):
        return Source({WHOLE: [_as_frame(given)]})
    path = Path(given)
    name = stem(path.resolve().name)
    if path.is_file() and path.suffix.lower() != ".zip":
        return Source({WHOLE: [File(path)]}, name=name)
    if not path.is_file() and not path.is_dir():
        raise StokeError(f"{path} is neither a file nor a folder. Check the path.")
    if (path / MANIFEST).exists() and (path / "facts.parquet").exists():
        raise StokeError(f"{path} is a shard folder already. Give it to stoke-train, or build from the original files.")
    return _sorted_out(path, [File(file) for file in sorted(path.iterdir())] if path.is_dir() else _members(path), name)


def _as_frame(table: Any) -> pl.DataFrame:
    try:
        if isinstance(table, pl.LazyFrame | pl.DataFrame):
            return table.lazy().collect()
        if hasattr(table, "iloc"):  # pandas, whose index counts as a column if it has a name
            return pl.DataFrame(pl.from_pandas(table.reset_index() if any(table.index.names) else table))
        if hasattr(table, "__arrow_c_stream__"):
            return pl.DataFrame(table)
    except (pl.exceptions.PolarsError, pa.ArrowException, ValueError, TypeError) as error:
        raise StokeError(f"The table cannot be read: {error}. Give each column one type.") from error
    raise StokeError(f"An input is a path, or a Polars, pandas or Arrow table, not a {type(table).__name__}.")


def _members(path: Path) -> list[File]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [File(path, name) for name in sorted(archive.namelist()) if not name.endswith("/")]
    except zipfile.BadZipFile as error:
        raise StokeError(f"{path} is not a whole zip file ({error}). Copy it again.") from error


def _tables_among(files: list[File]) -> tuple[list[File], list[str]]:
    """The files to read, and the names of others. A zip or JSON beside plain tables is mostly a copy, or about them."""
    stems = {file: stem(file.name).lower() for file in files if file.path.is_file()}
    stems = {file: name for file, name in stems.items() if not name.startswith((".", "~$")) and name not in _NOT_DATA}
    tables = [file for file, name in stems.items() if name != file.name.lower() or "." not in name]
    plain = [file for file in tables if file.ending not in (".zip", ".jsonl", ".ndjson")]
    tables = plain if any(stems[file] not in _MAPS for file in plain) else tables
    return tables, [file.name for file in stems if file not in tables and stems[file].split(".")[0] not in _NOT_DATA]


def _command_that_wrote(file: File) -> str | None:
    """Which of our commands, if any, to judge by the file's columns. A file that cannot be read is reported later."""
    with suppress(StokeError, OSError, pa.ArrowException), file.open() as stream:
        if file.ending == ".parquet":
            return command_that_wrote(pq.read_schema(stream.content).names)
        return command_that_wrote(header_names(stream.content.readline(_LONGEST_HEADER).decode(errors="replace")))
    return None


def _without_our_output(tables: list[File]) -> tuple[list[File], list[str]]:
    """The tables to read, and a warning for each other. Where there is only our output, that is what the user means."""
    ours = {}
    for file in tables:
        command = _command_that_wrote(file)
        is_audited_split = command == "stoke-audit" and stem(file.name).lower() in _SPLIT_WORDS
        if command and not is_audited_split:
            ours[file] = command
    kept = [file for file in tables if file not in ours]
    if all(stem(file.name).lower() in _MAPS for file in kept):
        return tables, []
    return kept, [f"Not read, being output of {command}: {file.name}." for file, command in ours.items()]


def _sorted_out(path: Path, files: list[File], title: str) -> Source:
    """Splits, if one file's name says train; else one table."""
    found: dict[str, File] = {}
    others: list[File] = []
    tables, unread = _tables_among(files)
    tables, warnings = _without_our_output(tables)
    for file in tables:
        name = stem(file.name).lower()
        roles = {_SPLIT_WORDS[word] for word in re.split(r"[\W_]+", name) if word in _SPLIT_WORDS}
        role = _MAPS.get(name) or (roles.pop() if len(roles) == 1 else None)
        if role in found:
            raise StokeError(f"{path} has two files for {role}: {found[role].name} and {file.name}. Move one away.")
        if role is None:
            others.append(file)
        else:
            found[role] = file
    maps = {kind: found.pop(kind) for kind in _MAPS.values() if kind in found}
    data = [*found.values(), *others]
    if len(data) == 1 or (data and not found):
        if unread:
            warnings.append(f"Not read, being of another kind: {', '.join(unread)}.")
        return Source({WHOLE: [part for file in data for part in _unzipped(file)]}, maps, title, tuple(warnings))
    if not data:
        raise StokeError(
            f"{path} has no data file (it has: {', '.join(unread) or 'no other file'}). Their names end in .txt, .tsv, "
            ".tab, .csv, .jsonl, .parquet, .gz, .zip or nothing."
        )
    if "train" not in found:
        raise StokeError(
            f"{path} has a file for {next(iter(found))} but no train file (it has: {', '.join(f.name for f in data)}). "
            "Add it, or name each file to read them as one table."
        )
    if others:
        warnings.append(f"Not read, as their names give no split: {', '.join(file.name for file in others)}.")
    return Source({split: _unzipped(found[split]) for split in SPLITS if split in found}, maps, title, tuple(warnings))


def _unzipped(file: File) -> list[Part]:
    if file.ending == ".zip" and file.member:
        raise StokeError(f"{file} is a zip inside a zip. Unpack the outer one.")
    return find_source(file.path).parts if file.ending == ".zip" else [file]
