"""Preparing a folder for a run, or for the runs of an experiment, without losing what it holds."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from stoke_common.files import check_replaceable, write_json
from stoke_prep.shards import Shards, StokeError
from stoke_train.runs.checkpoint import read_weights
from stoke_train.runs.folder import (
    BEST,
    CHECKPOINT,
    CONFIG,
    CURVES,
    DATASET,
    INHERITED,
    LOCK,
    LOG,
    METRICS,
    RANKS,
    RECORD,
    VECTORS,
    Run,
    reading,
)

_LIST = "experiment.json"  # the names of the variants, in order. A lone variant has no name, and needs none.


def check_free(folder: Path, shards: Shards, overwrite: bool) -> None:
    if (folder / RECORD).exists():
        if not overwrite:
            raise StokeError(
                f"{folder} holds a run. Go on with --resume, replace it with --overwrite, or change --out."
            )
        if not all((folder / name).exists() for name in (DATASET, *shards.manifest.tables)):
            Run(folder)  # says why not, if this is another program's folder with a file of that name
        _check_writable(folder)
    elif folder.is_file():
        raise StokeError(f"{folder} is a file. Give --out a new folder.")
    elif folder.exists():
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
        half_made = (folder / LOCK).exists() and names <= {*shards.manifest.tables, DATASET, INHERITED}
        if names and not half_made:
            raise StokeError(f"{folder} is not empty, and is not a run. Choose another --out.")


def check_resumable(run: Run, shards: Shards) -> None:
    if not run.has(CHECKPOINT) and (run.has(BEST) or run.has(METRICS)):
        raise StokeError(
            f"Cannot resume {run.folder}: it has results but no {CHECKPOINT}, so training would start afresh and "
            "replace them. Put the checkpoint back, choose another --out, or start again with --overwrite. "
            f"stoke-eval and stoke-predict need only {BEST}."
        )
    if not run.has_the_same_rows(shards, "train"):
        raise StokeError(
            f"Cannot resume {run.folder}: {shards.folder} has the run's facts, but other train rows, so the order of "
            "training would change. Give the original shards, or start a new run. stoke-eval accepts these."
        )
    if run.has(BEST):
        read_weights(run)  # damage is better found now than when training ends
    _check_writable(run.folder)


def _check_writable(folder: Path) -> None:
    """Refuse a folder with a file that cannot be replaced.

    Training replaces or removes these files, so one that is read-only stops it before it starts.
    """
    for name in (RECORD, CONFIG, BEST, CHECKPOINT, METRICS, RANKS, LOG, *VECTORS):
        check_replaceable(folder / name)


def clear_results(folder: Path) -> None:
    """Remove what was worked out from weights that are about to be replaced."""
    for name in (METRICS, RANKS, *VECTORS):
        (folder / name).unlink(missing_ok=True)


def clear(folder: Path) -> None:
    """Remove an earlier run. Its record stays until it is replaced, so the folder is always known as ours."""
    clear_results(folder)
    for name in (BEST, CHECKPOINT, LOG, INHERITED):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / CURVES, ignore_errors=True)


def new_folder(*words: str) -> Path:
    """Make a folder under artifacts/runs that is named by the words and the time."""
    stem = f"{'-'.join(words)}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = Path("artifacts", "runs", stem)
    attempt = 1
    while True:
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            attempt += 1
            folder = folder.with_name(f"{stem}-{attempt}")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK, timeout=0).acquire()
    except Timeout:
        raise StokeError(f"Another stoke-train is writing to {folder}. Wait for it, or choose another --out.") from None
    with lock:
        yield


def check_holds_no_run(folder: Path) -> None:
    if (folder / RECORD).exists() or (folder / "manifest.json").exists():
        raise StokeError(f"{folder} holds a run or shards, and --seeds needs a folder for its runs. Change --out.")


def run_folder(parent: Path, variant: str, seed: int) -> Path:
    return parent / variant / f"seed-{seed}"


def runs_of_seeds(folder: Path) -> list[Path]:
    """Return the runs that are in a variant's folder already."""
    return sorted(record.parent for record in folder.glob(f"seed-*/{RECORD}"))


def list_variants(parent: Path, names: list[str]) -> None:
    """Record the variants' order. Those that only an earlier config had come last."""
    if any(names):
        earlier = [name for name in _variants(parent) if runs_of_seeds(parent / name)]
        parent.mkdir(parents=True, exist_ok=True)
        write_json(parent / _LIST, {"variants": list(dict.fromkeys([*names, *earlier]))})


def runs_in(folder: Path) -> list[Path]:
    """Return the runs of an experiment, or of one of its variants, in the order of its config."""
    runs = runs_of_seeds(folder)
    for name in _variants(folder):
        of_variant = runs_of_seeds(folder / name)
        if not of_variant:
            raise StokeError(f"{folder / name} has not started. Go on with `stoke-train --resume`, or name the others.")
        runs += of_variant
    return runs


def _variants(parent: Path) -> list[str]:
    if not (parent / _LIST).exists():
        return []
    with reading(parent / _LIST):
        return [Path(name).name for name in json.loads((parent / _LIST).read_text(encoding="utf-8"))["variants"]]
