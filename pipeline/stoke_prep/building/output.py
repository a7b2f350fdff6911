"""Putting a build in its folder, so that a crash leaves the old dataset or none, never a mixture.

A build is written to a hidden folder inside the output. Then the old manifest goes, the files are swapped, and the new
manifest comes last. During the swap a marker tells any later build that the remains are ours.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from stoke_common.console import counted, log
from stoke_common.facts import SPLITS
from stoke_common.files import check_replaceable
from stoke_prep.shards import Manifest, StokeError
from stoke_prep.shards.manifest import MANIFEST, TABLES

CARD = "README.md"
RECEIPT = ".finished"  # the ending of a file beside each shard of an unfinished build, which has its checksum
_LOCK = ".stoke-lock"
_STAGING = ".stoke-building"
_SWAPPING = ".stoke-swapping"


def existing(out: Path, inputs: list[Path]) -> Manifest | None:
    """Return the dataset in `out`, or None if it may be built in. Refuses a folder that we did not write."""
    if not out.exists():
        return None
    if not out.is_dir():
        raise StokeError(f"{out} is a file. Give --out a new folder.")
    ours = {path.resolve() for path in _our_files(out)}
    if clash := [path for path in inputs if path.resolve() in ours]:
        raise StokeError(f"Building into {out} would replace the input {clash[0]}. Choose another --out.")
    with suppress(FileNotFoundError):
        return Manifest.read(out / MANIFEST)
    if not (out / _SWAPPING).exists() and any(not path.name.startswith(".") for path in out.iterdir()):
        raise StokeError(
            f"{out} is not empty and is not a shard folder, so even --overwrite leaves it alone. Choose another --out."
        )
    return None


def _our_files(folder: Path) -> list[Path]:
    shards = [path for split in SPLITS for path in (folder / split).glob("part-[0-9]*[0-9].parquet")]
    return [folder / name for name in (*TABLES, CARD)] + shards


@contextmanager
def locked(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another build into %s to end.", out)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def staging(out: Path, key: str | None) -> Iterator[Path]:
    """Yield a folder to write a whole dataset in; it then replaces the one in `out`. Hold the lock.

    The folder has the shards that an interrupted build with the same `key` finished. Without a key it is empty.
    """
    old_files = [path for path in (*_our_files(out), out / MANIFEST) if path.exists()]
    for path in old_files:
        check_replaceable(path)
    # A worker may still be writing for a build that was killed. Under another key, it finds its folder gone.
    new = out / _STAGING / (key or uuid.uuid4().hex)
    for other in set(new.parent.glob("*")) - {new}:
        shutil.rmtree(other, ignore_errors=True)
    finished = False
    try:
        new.mkdir(parents=True, exist_ok=True)
        yield new
        for path in old_files:
            with suppress(FileNotFoundError):  # the new dataset may have fewer files
                shutil.copymode(path, new / path.relative_to(out))
        (out / _SWAPPING).touch()
        (out / MANIFEST).unlink(missing_ok=True)
        for path in _our_files(out):
            path.unlink(missing_ok=True)
        for split in SPLITS:
            if (out / split).is_dir() and not any((out / split).iterdir()):
                (out / split).rmdir()
        for path in [*_our_files(new), new / MANIFEST]:
            target = out / path.relative_to(new)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
        (out / _SWAPPING).unlink()
        finished = True
    except OSError as error:
        raise StokeError(f"Cannot write to {out}: {error}. Mend that, and run the same command again.") from error
    finally:
        receipts = list(new.glob(f"*/*{RECEIPT}")) if key and not finished else []
        if receipts:
            kept = counted(len(receipts), "finished shard")
            log.info("%s keeps %s, which the same command will go on from.", new.parent, kept)
        else:
            shutil.rmtree(new.parent, ignore_errors=True)
