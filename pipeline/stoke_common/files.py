"""Checksums, and writes that a crash cannot leave half done."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stoke_common.console import StokeError

_PREFIX, _SUFFIX, _LOCK, _CONTENT = ".stoke-", ".partial", "lock", "content"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


class WriteError(StokeError, OSError):
    pass


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to; it takes the place of `path` only once it is whole and on disk.

    Each writer has a hidden folder of its own, which also catches the temporary files of the library that writes. It
    holds a lock there, so the next writer can tell the folder of a killed process from one in use, and remove it.
    """
    from filelock import FileLock  # reading shards needs NumPy and PyArrow alone

    for earlier in path.parent.glob(f"{_PREFIX}*{_SUFFIX}/{_CONTENT}"):  # made once the lock is held
        with suppress(OSError), FileLock(earlier.with_name(_LOCK), timeout=0):
            shutil.rmtree(earlier.parent)
    try:
        with (
            TemporaryDirectory(_SUFFIX, _PREFIX, path.parent, ignore_cleanup_errors=True) as folder,
            FileLock(Path(folder, _LOCK)),
        ):
            partial = Path(folder, _CONTENT)
            partial.touch()
            yield partial
            sync(partial)
            partial.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise WriteError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Mend that, and try again; what was there is unchanged."
        ) from error


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise StokeError(
            f"{path} has format version {version}, newer than this release reads ({newest}). Upgrade stoke-tkg."
        )
