"""The files of a folder or a zip. Each is read, or is named in a warning, unless it only marks a finished job."""

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from stoke_common.console import StokeError
from stoke_read import workbooks
from stoke_read.files import WORKBOOK_ENDINGS, File, stem
from stoke_read.own_output import command_that_wrote, header_names

_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("valid", "validation", "val", "dev"), "valid"
)
MAPS = {"entity2id": "entities", "relation2id": "relations"}
_NOTES = ("stat", "stats", "readme", "license", "licence")
# What Spark, Dask, Hadoop, macOS, Windows and Office leave beside the data.
_MARKER = re.compile(
    r"_(SUCCESS|(common_)?metadata|(started|committed)_.*)|.*\.crc|\._.*|\.DS_Store|Thumbs\.db|desktop\.ini|~\$.*|\.~lock.*"
)
_FIRST_LINE = 4096  # bytes
_MOST_NAMED = 20


class Contents(NamedTuple):
    facts: dict[str | None, list[File]]  # by split, or None where they are one table
    maps: dict[str, File]  # for "entities" and "relations"
    warnings: list[str]


def contents(path: Path) -> Contents:
    """Splits, if a file's or a folder's name says train; else one table."""
    unread: dict[str, list[str]] = {}  # by reason

    def leave_out(reason: str, files: list[File]) -> list[File]:
        unread.setdefault(reason, []).extend(file.relative for file in files)
        left_out = set(files)
        return [file for file in kept if file not in left_out]

    found = list(_walk(path, unread)) if path.is_dir() else _members(path)
    kept = [file for file in found if not _MARKER.fullmatch(file.name)]
    kept = leave_out("being hidden", [file for file in kept if any(map(_is_hidden, file.relative.split("/")))])
    kept = leave_out("being of another kind", [file for file in kept if not _may_be_a_table(file)])
    kept = leave_out("being notes", _notes(kept))
    kept = leave_out("being of another kind", _beside_plain_tables(kept))
    for command, files in _our_output(kept).items():
        kept = leave_out(f"being output of {command}", files)
    maps = _one_of_each(path, [(MAPS[_stem(file)], file) for file in kept if _stem(file) in MAPS])
    kept = [file for file in kept if file not in maps.values()]
    if not kept:
        others = _listed([name for names in unread.values() for name in names]) or "no other file"
        raise StokeError(
            f"{path} has no data file (it has: {others}). Their names end in .txt, .tsv, .tab, .csv, .jsonl, .parquet, "
            ".xlsx, .gz, .zip or nothing."
        )
    facts = _by_split(path, kept)
    read = {file for files in facts.values() for file in files}
    leave_out("as their names give no split", [file for file in kept if file not in read])
    return Contents(facts, maps, [f"Not read, {why}: {_listed(names)}." for why, names in unread.items() if names])


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _stem(file: File) -> str:
    return stem(file.name).lower()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("_temporary", "_delta_log", "_spark_metadata")


def is_ours(folder: Path) -> bool:
    """Whether it holds shards or a run."""
    has_record = (folder / "manifest.json").exists() or (folder / "run.json").exists()
    return has_record and (folder / "facts.parquet").exists()


def _walk(root: Path, unread: dict[str, list[str]]) -> Iterator[File]:
    """In order of their paths. Folders that are not entered, and links that bring nothing new, go into `unread`."""
    met, waiting = {os.path.realpath(root)}, sorted(root.iterdir(), reverse=True)
    while waiting:
        path = waiting.pop()
        name, real = path.relative_to(root).as_posix(), os.path.realpath(path)
        if real in met or Path(os.path.realpath(root)).is_relative_to(real):
            unread.setdefault("being a link to what is read already", []).append(name)
        elif path.is_file():
            yield File(path, relative=name)
        elif not path.is_dir():
            unread.setdefault("being no plain file", []).append(name)
        elif _is_hidden(path.name):
            unread.setdefault("being hidden", []).append(f"{name}/")
        elif is_ours(path):
            unread.setdefault("being shards or a run", []).append(f"{name}/")
        else:
            waiting += sorted(path.iterdir(), reverse=True)
        met.add(real)


def _members(path: Path) -> list[File]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = sorted(name for name in archive.namelist() if not name.endswith("/"))
    except zipfile.BadZipFile as error:
        raise StokeError(f"{path} is not a whole zip file ({error}). Copy it again.") from error
    return [File(path, name, PurePosixPath(name.lstrip("/")).as_posix().replace("../", "")) for name in names]


def _may_be_a_table(file: File) -> bool:
    return _stem(file) != file.name.lower() or "." not in file.name


def _first_line(file: File) -> str:
    """Or "" of a file that cannot be read, which is reported later."""
    with suppress(StokeError, OSError), file.open() as stream:
        return stream.content.readline(_FIRST_LINE).decode(errors="replace")
    return ""


def _notes(files: list[File]) -> list[File]:
    """Such as README and stat.txt. A stats.csv that is as wide as the other tables is one of them."""

    def width(file: File) -> int:
        return len(re.findall("[,;\t|]", _first_line(file)))

    suspects = [file for file in files if _stem(file).split(".")[0] in _NOTES]
    others = [file for file in files if file not in suspects and _stem(file) not in MAPS]

    def is_a_table(file: File) -> bool:
        if file.ending in ("", ".txt"):
            return any(_first_line(file) == _first_line(other) for other in others)
        return file.ending == ".parquet" or not others or any(1 < width(file) == width(other) for other in others)

    return [file for file in suspects if not is_a_table(file)]


def _beside_plain_tables(files: list[File]) -> list[File]:
    """A zip, a workbook or JSON beside plain tables is mostly a copy of them, or about them."""
    others = [file for file in files if file.ending in (".zip", ".jsonl", ".ndjson", *WORKBOOK_ENDINGS)]
    return others if any(_stem(file) not in MAPS for file in set(files) - set(others)) else []


def command_behind(file: File) -> str | None:
    """Which of our commands wrote it, if any, to judge by its columns."""
    with suppress(StokeError, OSError, pa.ArrowException):
        if file.ending in WORKBOOK_ENDINGS:
            return command_that_wrote(workbooks.first_row(file))
        if file.ending != ".parquet":
            return command_that_wrote(header_names(_first_line(file)))
        with file.open() as stream:
            return command_that_wrote(pq.read_schema(stream.content).names)
    return None


def _our_output(files: list[File]) -> dict[str, list[File]]:
    """By command. Where there is only our output, that is what the user means."""
    ours: dict[str, list[File]] = {}
    has_other_facts = False
    for file in files:
        command = command_behind(file)
        if command and not (command == "stoke-audit" and _stem(file) in _SPLIT_WORDS):
            ours.setdefault(command, []).append(file)
        else:
            has_other_facts |= _stem(file) not in MAPS
    return ours if has_other_facts else {}


def _one_of_each(path: Path, roles: list[tuple[str, File]]) -> dict[str, File]:
    """Of the files that claim a role, those nearest the top. Two that are equally near are a mistake."""
    top = min((file.relative.count("/") for _, file in roles), default=0)
    found: dict[str, File] = {}
    for role, file in roles:
        if file.relative.count("/") == top and found.setdefault(role, file) != file:
            raise StokeError(
                f"{path} has two files for {role}: {found[role].relative} and {file.relative}. Move one away."
            )
    return found


def _by_split(path: Path, files: list[File]) -> dict[str | None, list[File]]:
    def split_among(words: list[str]) -> str | None:
        splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
        return splits.pop() if len(splits) == 1 else None

    by_folder: dict[str | None, list[File]] = {}
    for file in files:
        folders = [name.lower().removeprefix("split=") for name in file.relative.split("/")[:-1]]
        by_folder.setdefault(split_among(folders), []).append(file)
    named = [
        (split, file) for file in by_folder.get(None, []) if (split := split_among(re.split(r"[\W_]+", _stem(file))))
    ]
    by_name = _one_of_each(path, named)
    if len(files) > 1 and "train" in by_name:
        return {split: [file] for split, file in by_name.items()}
    if len(by_folder) > 1 and "train" in by_folder:
        return {split: own for split, own in by_folder.items() if split}
    if len(files) > 1 and by_name:
        raise StokeError(
            f"{path} has a file for {next(iter(by_name))} but no train file (it has: "
            f"{_listed([file.relative for file in files])}). Add it, or name each file to read them as one table."
        )
    return {None: files}
