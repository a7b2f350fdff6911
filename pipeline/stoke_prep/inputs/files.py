"""Which files an input consists of."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from stoke_common.console import log
from stoke_prep.shards import StokeError
from stoke_prep.shards.manifest import MANIFEST

WHOLE = "whole"  # the one file of an input that is not split yet

_ENDINGS = re.compile(r"(\.(txt|tsv|csv|parquet))?(\.gz)?$")
_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("valid", "validation", "val", "dev"), "valid"
)
_MAPS = {"entity2id": "entities", "relation2id": "relations"}
_NOT_DATA = ("stat", "stats", "readme", "license", "licence")


@dataclass(frozen=True)
class Source:
    facts: dict[str, Path]  # by split, or WHOLE
    maps: dict[str, Path] = field(default_factory=dict)  # for "entities" and "relations"

    @property
    def paths(self) -> list[Path]:
        return [*self.facts.values(), *self.maps.values()]


def stem(path: Path) -> str:
    """The name without a data file's endings."""
    return path.name[: len(_ENDINGS.sub("", path.name.lower(), count=1))] or path.name


def find_source(path: Path) -> Source:
    if path.is_file():
        return Source({WHOLE: path})
    if not path.is_dir():
        raise StokeError(f"{path} is neither a file nor a folder. Check the path.")
    if (path / MANIFEST).exists() and (path / "facts.parquet").exists():
        raise StokeError(f"{path} is a shard folder already. Give it to stoke-train, or build from the original files.")
    found: dict[str, Path] = {}
    others = []
    for file in sorted(path.iterdir()):
        name = stem(file).lower()
        unknown_ending = name == file.name.lower() and "." in name
        if not file.is_file() or name.startswith((".", "~$")) or unknown_ending or name in _NOT_DATA:
            continue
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
    if len(data) == 1:
        return Source({WHOLE: data[0]}, maps)
    if "train" not in found:
        raise StokeError(
            f"{path} has no train file (it has: {', '.join(file.name for file in data) or 'no data file'}). Give one "
            "file, or a folder with train, valid and test, ending in .txt, .tsv, .csv, .parquet, .gz or nothing."
        )
    if others:
        log.warning("Not read, as their names give no split: %s.", ", ".join(file.name for file in others))
    return Source(found, maps)
