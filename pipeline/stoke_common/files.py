"""Checksums, and writes that neither harm what is there nor can be left half done by a crash."""

import hashlib
import json
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stoke_common import shell
from stoke_common.console import StokeError

PathLike = str | os.PathLike[str]

_PREFIX = ".stoke-"
_SUFFIX = ".partial"
_LOCK = "lock"
_CONTENT = "content"
_SECONDS_TO_CLOSE = 5  # a virus scanner, or a command that reads a run, holds a file for less


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


class WriteError(StokeError, OSError):
    pass


def check_replaceable(path: Path) -> None:
    """Refuse to write where that would fail, or would harm what is there. A link stands for its target."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        missing = target.parent if path.is_symlink() else path.parent
        raise WriteError(f"Cannot write {path}: there is no folder {missing}. Make it first.")
    if not os.access(target.parent, os.W_OK):
        raise WriteError(f"Cannot write {path}: you may not write to the folder {target.parent}. Choose another.")
    if not os.path.lexists(target):
        return
    if not target.is_file():
        kind = "a folder" if target.is_dir() else "not a plain file"
        raise WriteError(f"Cannot write {path}: it is {kind}. Give the name of a file.")
    # `access` alone lets an administrator write anything.
    if not (os.access(target, os.W_OK) and target.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)):
        raise WriteError(f"Cannot write {path}: it is read-only. Make it writable, or choose another name.")
    if shell.on_windows():
        _rename(target, target)  # changes nothing, but fails as a replacement would


def _rename(source: Path, target: Path) -> None:
    """Put one file in the place of another.

    Windows replaces no file that a program has open, so there it waits a little for the file to be closed.
    """
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if not shell.on_windows():
                raise
            if time.monotonic() > deadline:
                raise WriteError(
                    f"Cannot write {target}: it is open in a program, such as Excel. Close it, and try again; "
                    "what was there is unchanged."
                ) from error
        time.sleep(0.1)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to; it takes the place of `path` only once it is whole and on disk.

    A file that is there already keeps its permissions, and a link goes on pointing to it.
    """
    check_replaceable(path)
    target = Path(os.path.realpath(path))
    try:
        with _scratch_file(target.parent) as partial:
            if target.exists():
                shutil.copymode(target, partial)
                _copy_owner(target, partial)
            yield partial
            sync(partial)
            _rename(partial, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise WriteError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Mend that, and try again; what was there is unchanged."
        ) from error


def _copy_owner(source: Path, destination: Path) -> None:
    """Copy a file's owner, as far as the system allows."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(destination, source.stat().st_uid, source.stat().st_gid)


@contextmanager
def _scratch_file(parent: Path) -> Iterator[Path]:
    """Yield an empty file in a hidden folder, which also catches the temporary files of the library that writes.

    A lock is held there, so the next writer can tell the folder of a killed process from one in use, and remove it.
    """
    from filelock import FileLock  # reading shards needs NumPy and PyArrow alone

    for earlier in parent.glob(f"{_PREFIX}*{_SUFFIX}/{_CONTENT}"):  # made once the lock is held
        with suppress(OSError), FileLock(earlier.with_name(_LOCK), timeout=0):
            shutil.rmtree(earlier.parent)
    # Not by `tempfile`: its folders are private, and on Windows a file made in one stays so when it is moved out.
    folder = parent / f"{_PREFIX}{uuid.uuid4().hex[:12]}{_SUFFIX}"
    folder.mkdir()
    try:
        with FileLock(folder / _LOCK):
            (folder / _CONTENT).touch()
            yield folder / _CONTENT
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise StokeError(
            f"{path} has format version {version}, newer than this release reads ({newest}). Upgrade stoke-tkg."
        )
