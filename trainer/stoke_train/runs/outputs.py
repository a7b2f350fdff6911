"""Refusing a file to write before the work is done."""

import os
from collections.abc import Iterable
from pathlib import Path

from stoke_common.files import WriteError
from stoke_prep.shards import StokeError
from stoke_train.runs.folder import BEST, CHECKPOINT, DATASET, LOG, METRICS, RANKS, RECORD

_OURS = (RECORD, DATASET, BEST, CHECKPOINT, METRICS, RANKS, LOG, "manifest.json")
_TABLES = ("entities.parquet", "relations.parquet", "facts.parquet")


def check_output(name: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()) -> Path:
    """No output replaces a file that was read for it, or a part of any run or shard folder."""
    path = Path(name)
    folder = path.parent.resolve()
    if not folder.is_dir():
        raise WriteError(f"Cannot write {path}: there is no folder {path.parent}. Make it first.")
    if path.exists() and any(Path(other).exists() and path.samefile(other) for other in inputs):
        raise StokeError(f"{path} would replace a file that this command reads. Choose another name.")
    in_split = folder.name in ("train", "valid", "test") and path.suffix.lower() == ".parquet"
    top = folder.parent if in_split else folder
    ours = (top / _TABLES[-1]).exists() and any((top / record).exists() for record in (RECORD, "manifest.json"))
    if ours and (in_split or path.name.lower() in (*_OURS, *_TABLES)):
        raise StokeError(f"{path} would replace or spoil a part of {top}. Choose another name.")
    return path
