"""The files of a folder or a zip.

Each is read, or is named in a warning as plainly no facts. Where one may hold facts that we would miss, we ask.
"""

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
from stoke_read.json_records import JSON_ENDINGS
from stoke_read.own_output import command_that_wrote, header_names

# For each kind of versioned table: where it records its versions, and what reads it.
_VERSIONED = {
    "a Delta": (r"(^|/)_delta_log(/|$)", "polars.read_delta"),
    "an Iceberg": (r"(^|/)metadata/[^/]*\.metadata\.json$", "polars.scan_iceberg"),
    "a Hudi": (r"(^|/)\.hoodie(/|$)", "its own library"),
}
_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("valid", "validation", "val", "dev"), "valid"
)
MAPS = {"entity2id": "entities", "relation2id": "relations", "entity_ids": "entities", "relation_ids": "relations"}
_NOTES = ("stat", "stats", "readme", "license", "licence")
# What Spark, Dask, Hadoop, macOS, Windows and Office leave beside the data.
_MARKER = re.compile(
    r"_(SUCCESS|(common_)?metadata|(started|committed)_.*)|.*\.crc|\._.*|\.DS_Store|Thumbs\.db|desktop\.ini|~\$.*|\.~lock.*"
)
_NO_DATA = re.compile(
    r".*\.(md|rst|pdf|docx?|pptx?|html?|png|jpe?g|gif|svg|py|ipynb|r|sh|sql|ya?ml|toml|cfg|ini|bib|cff|tex|md5|sha\d*)"
    r"|.*(meta|package|schema|config|info|croissant).*\.json"
)
_FIRST_LINES = 4096  # bytes
_MOST_NAMED = 20


class Contents(NamedTuple):
    facts: dict[str | None, list[File]]  # by split, or None where they are one table
    maps: dict[str, File]  # for "entities" and "relations"
    warnings: list[str]


def contents(path: Path) -> Contents:
    """Return a folder's files: as splits, if a file's or a folder's name says train; else one table."""
    unread: dict[str, list[str]] = {}  # by reason

    def leave_out(reason: str, files: list[File]) -> list[File]:
        unread.setdefault(reason, []).extend(file.relative for file in files)
        left_out = set(files)
        return [file for file in kept if file not in left_out]

    every_file = list(_walk(path, unread)) if path.is_dir() else _members(path)
    check_has_no_versions(path, [file.relative for file in every_file] + unread.get("being hidden", []))
    kept = [file for file in every_file if not _MARKER.fullmatch(file.name)]
    kept = leave_out("being hidden", [file for file in kept if any(map(_is_hidden, file.relative.split("/")))])
    kept = leave_out("being no data", [file for file in kept if _NO_DATA.fullmatch(file.name.lower())])
    kept = leave_out("being notes or lookup tables", _notes(kept))
    for command, files in _our_output(kept).items():
        kept = leave_out(f"being output of {command}", files)
    maps = _one_of_each(path, [(MAPS[_stem(file)], file) for file in kept if _stem(file) in MAPS])
    kept = [file for file in kept if file not in maps.values()]
    if not kept:
        others = _listed([name for names in unread.values() for name in names]) or "no other file"
        raise StokeError(f"{path} has no data file (it has: {others}).")
    facts = _by_split(path, kept)
    for files in facts.values():
        _check_are_parts(path, files)
    read = {file for files in facts.values() for file in files}
    leave_out("being beside the splits", [file for file in kept if file not in read])
    return Contents(facts, maps, [f"Not read, {why}: {_listed(names)}." for why, names in unread.items() if names])


def _check_are_parts(path: Path, files: list[File]) -> None:
    """Ask if some files may be copies of others.

    Plain tables are parts of one. A file in another format may as well be a copy of them, or be about them.
    """

    def kind(file: File) -> str:
        is_plain = _stem(file) != file.name.lower() or "." not in file.name
        return "plain" if is_plain and file.ending not in (".zip", *JSON_ENDINGS, *WORKBOOK_ENDINGS) else file.ending

    places = [stem(file.relative) for file in files]
    if len(set(map(kind, files))) > 1 or len(set(places)) < len(places):
        raise StokeError(
            f"{path} has files of several formats, which may be parts of the data or copies of it: "
            f"{_listed([file.relative for file in sorted(files, key=lambda file: kind(file) == 'plain')])}. "
            "Give those that hold the facts by their names."
        )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _stem(file: File) -> str:
    return stem(file.name).lower()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("_temporary", "_spark_metadata")


def is_ours(folder: Path) -> bool:
    """Return whether the folder holds shards or a run."""
    has_record = (folder / "manifest.json").exists() or (folder / "run.json").exists()
    return has_record and (folder / "facts.parquet").exists()


def _walk(root: Path, unread: dict[str, list[str]]) -> Iterator[File]:
    """Yield the files in order of their paths.

    Folders that are not entered, and links that bring nothing new, go into `unread`.
    """
    met = {os.path.realpath(root)}
    waiting = sorted(root.iterdir(), reverse=True)
    while waiting:
        path = waiting.pop()
        name = path.relative_to(root).as_posix()
        real = os.path.realpath(path)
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


def _first_lines(file: File) -> list[str]:
    """Return a file's first lines, or an empty one if it cannot be read, which is reported later."""
    with suppress(StokeError, OSError):
        return file.start(_FIRST_LINES).decode(errors="replace").splitlines() or [""]
    return [""]


def _notes(files: list[File]) -> list[File]:
    """Return the files that are notes, such as README, stat.txt, or a table of two columns beside wider ones.

    A stats.csv may hold facts.
    """
    lines = {file: _first_lines(file) for file in files if _stem(file) not in MAPS and file.ending != ".parquet"}
    width = {}
    for file, its_lines in lines.items():
        separators = [len(re.findall("[,;\t|]", line)) for line in its_lines]
        width[file] = 1 + max(separators)
    named = [file for file in lines if _stem(file).split(".")[0] in _NOTES]
    others = [file for file in files if file not in named and _stem(file) not in MAPS]

    def is_like_the_others(file: File) -> bool:
        if file.ending in ("", ".txt"):
            return any(lines[file][0] == lines.get(other, [None])[0] for other in others)
        return not others or any(2 < width[file] == width.get(other) for other in others)

    has_wider = any(width.get(file, 3) > 2 for file in others)
    narrow = [file for file in others if has_wider and width.get(file) == 2 and not (file.partition or split_of(file))]
    lookups = [file for file in narrow if all(re.search("[,;\t|]", line) for line in lines[file][:-1] if line)]
    return [file for file in named if not is_like_the_others(file)] + lookups


def command_behind(file: File) -> str | None:
    """Return which of our commands wrote the file, if any, to judge by its columns."""
    with suppress(StokeError, OSError, pa.ArrowException):
        if file.ending in WORKBOOK_ENDINGS:
            return command_that_wrote(workbooks.first_row(file))
        if not file.is_parquet:
            return command_that_wrote(header_names(_first_lines(file)[0]))
        with file.open() as stream:
            return command_that_wrote(pq.read_schema(stream.content).names)
    return None


def _our_output(files: list[File]) -> dict[str, list[File]]:
    """Return the files that we wrote, by command. Where there is only our output, that is what the user means."""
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
    """Return, of the files that claim a role, those nearest the top. Two that are equally near are a mistake."""
    top = min((file.relative.count("/") for _, file in roles), default=0)
    by_role: dict[str, File] = {}
    for role, file in roles:
        if file.relative.count("/") == top and by_role.setdefault(role, file) != file:
            raise StokeError(
                f"{path} has two files for {role}: {by_role[role].relative} and {file.relative}. Move one away."
            )
    return by_role


def _split_among(words: list[str]) -> str | None:
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def split_of(file: File) -> str | None:
    """Return a file's split, by a word of its own name."""
    return _split_among(re.split(r"[\W_]+", _stem(file)))


def _by_split(path: Path, files: list[File]) -> dict[str | None, list[File]]:
    by_folder: dict[str | None, list[File]] = {}
    for file in files:
        folders = [name.lower().removeprefix("split=") for name in file.relative.split("/")[:-1]]
        by_folder.setdefault(_split_among(folders), []).append(file)
    named = [(split, file) for file in by_folder.get(None, []) if (split := split_of(file))]
    # Beside train.txt, a train_graphs.txt was made from it. A train_2.txt may be more of it.
    exact = {split for split, file in named if _stem(file) in _SPLIT_WORDS}
    named = [
        (split, file)
        for split, file in named
        if split not in exact or re.fullmatch(r"[a-z]+([\W_]*(part)?\d+)*", _stem(file))
    ]
    by_name = _one_of_each(path, named)
    if len(files) > 1 and "train" in by_name:
        return {split: [file] for split, file in by_name.items()}
    if len(by_folder) > 1 and "train" in by_folder:
        return {split: of_split for split, of_split in by_folder.items() if split}
    if len(files) > 1 and by_name:
        raise StokeError(
            f"{path} has a file for {next(iter(by_name))} but no train file (it has: "
            f"{_listed([file.relative for file in files])}). Add it, or name each file to read them as one table."
        )
    return {None: files}


def check_has_no_versions(path: Path, names: list[str]) -> None:
    """Refuse a Delta, Iceberg or Hudi table.

    `names` are those of the files within `path`, which may itself lie inside such a table.
    """
    of_parents = [name for folder in path.resolve().parents[:3] for name in _records_of_versions(folder)]
    names = [*names, *of_parents]
    for kind, (pattern, remedy) in _VERSIONED.items():
        if any(re.search(pattern, name) for name in names):
            raise StokeError(
                f"{path} holds files of {kind} table, which may include rows that were deleted or replaced. Export the "
                f"table as Parquet or CSV, or from Python give us the frame that {remedy} reads."
            )


def _records_of_versions(folder: Path) -> list[str]:
    with suppress(OSError):
        records = [*folder.glob("_delta_log"), *folder.glob(".hoodie"), *folder.glob("metadata/*.metadata.json")]
        return [record.relative_to(folder).as_posix() for record in records]
    return []
