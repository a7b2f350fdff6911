"""What an input consists of: files and tables, by split, and any id maps."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from stoke_common.console import StokeError, log
from stoke_common.facts import SPLITS
from stoke_common.files import sha256
from stoke_read import folders
from stoke_read.files import File, stem
from stoke_read.folders import check_has_no_versions
from stoke_read.records import InMemory
from stoke_read.table import check_polars_works

WHOLE = "whole"  # the facts of an input that is not split yet


Part = File | InMemory


@dataclass(frozen=True)
class Source:
    facts: dict[str, list[Part]]  # by split, or WHOLE
    maps: dict[str, File] = field(default_factory=dict)  # for "entities" and "relations"
    name: str = "facts"
    warnings: tuple[str, ...] = ()  # about files that are not read, or perhaps should not be
    is_listed: bool = False  # whether its files were given one by one

    def pooled(self) -> "Source":
        return replace(self, facts={WHOLE: self.parts})

    @property
    def parts(self) -> list[Part]:
        return [part for parts in self.facts.values() for part in parts]

    @property
    def _files(self) -> list[File]:
        return [part for part in (*self.parts, *self.maps.values()) if isinstance(part, File)]

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(file.path for file in self._files))

    @property
    def title(self) -> str:
        """Return a title for a page's heading."""
        files = self.paths
        if len(files) == 1:
            return files[0].name
        if not files:
            return "a table"
        return f"{len(files)} files" if self.is_listed else f"{self.name} ({len(files)} files)"

    def checksums(self) -> dict[str, str]:
        """Return each file's checksum.

        A file in a subfolder goes by its place there, which may hold a part of its facts.
        """
        names = {file.path: file.path.name if file.member else file.relative or file.name for file in self._files}
        digests = [(name, sha256(path)) for path, name in names.items()]
        digests += [("table", _digest(part)) for part in self.parts if isinstance(part, InMemory)]
        if len(dict(digests)) == len(digests):
            return dict(digests)
        return {f"{place}: {name}": checksum for place, (name, checksum) in enumerate(digests, 1)}  # names repeat


def _digest(table: InMemory) -> str:
    rows = table.readable_columns().hash_rows()
    return hashlib.sha256(repr(table.names).encode() + rows.to_numpy().tobytes()).hexdigest()


def several(given: Any) -> list[Any]:
    """Return one path or table, or any number of them, as a list."""
    alone = isinstance(given, str | bytes | Mapping | pl.LazyFrame) or hasattr(given, "__arrow_c_stream__")
    if alone or hasattr(given, "iloc") or not isinstance(given, Iterable):
        return [given]
    return list(given)


def find_source(given: Any) -> Source:
    """Do as `locate`, when the input is about to be read: it warns of the files that are left unread."""
    source = locate(given)
    for warning in source.warnings:
        log.warning("%s", warning)
    return source


def locate(given: Any) -> Source:
    """Find the parts of an input.

    `given` is a file, a folder, a zip or a table, or several that are read as one table; or a `Source` already.
    """
    check_polars_works()
    if isinstance(given, Source):
        return given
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
    for folder in {path.parent for path in paths}:
        check_has_no_versions(folder / "*", [])
    parts = [part for source in sources for part in source.parts]
    warnings = [warning for source in sources for warning in source.warnings]
    for part in parts:  # a pattern such as *.csv brings these in unnoticed
        if isinstance(part, File) and (command := folders.command_behind(part)):
            warnings.append(f"{part} was written by {command}, and is read as facts. Leave it out if it holds none.")
    return Source(_by_their_names(parts), name=sources[0].name, warnings=tuple(warnings), is_listed=True)


def _by_their_names(parts: list[Part]) -> dict[str, list[Part]]:
    """Return the parts by split. Files that are given one by one are splits if their names say train and another."""
    splits = [folders.split_of(part) if isinstance(part, File) else None for part in parts]
    if "train" not in splits or not {"valid", "test"} & set(splits):
        return {WHOLE: parts}
    by_split: dict[str, list[Part]] = {split: [] for split in (*SPLITS, WHOLE)}
    for part, split in zip(parts, splits, strict=True):
        by_split[split or WHOLE].append(part)
    return {split: its_parts for split, its_parts in by_split.items() if its_parts}


def _one_source(given: Any) -> Source:
    if not isinstance(given, str | os.PathLike):
        return Source({WHOLE: [InMemory(given)]})
    path = Path(given)
    name = stem(path.resolve().name)
    if path.is_file() and path.suffix.lower() != ".zip":
        return Source({WHOLE: [File(path)]}, name=name)
    if not path.is_file() and not path.is_dir():
        raise StokeError(f"{path} is neither a file nor a folder. Check the path.")
    if (path / "manifest.json").exists() and (path / "facts.parquet").exists():
        raise StokeError(f"{path} is a shard folder already. Give it to stoke-train, or build from the original files.")
    files, maps, warnings = folders.contents(path)
    facts: dict[str, list[Part]] = {}
    for split in (None, *SPLITS):
        for file in files.get(split, []):
            if file.ending == ".zip" and file.member:
                raise StokeError(f"{file} is a zip inside a zip. Unpack the outer one.")
            inside = _one_source(file.path) if file.ending == ".zip" else Source({WHOLE: [file]})
            facts.setdefault(split or WHOLE, []).extend(inside.parts)
            warnings += inside.warnings
    return Source(facts, maps, name, tuple(warnings))
