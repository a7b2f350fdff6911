"""The folder of an experiment. It has a folder for each variant, and that has a run for each seed."""

import json
from pathlib import Path

from stoke_common.files import write_json
from stoke_prep.shards import StokeError
from stoke_train.runs.folder import RECORD, reading

_LIST = "experiment.json"  # the names of the variants, in order. A lone variant has no name, and needs none.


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
        if not (of_variant := runs_of_seeds(folder / name)):
            raise StokeError(f"{folder / name} has not started. Go on with `stoke-train --resume`, or name the others.")
        runs += of_variant
    return runs


def _variants(parent: Path) -> list[str]:
    if not (parent / _LIST).exists():
        return []
    with reading(parent / _LIST):
        return [Path(name).name for name in json.loads((parent / _LIST).read_text(encoding="utf-8"))["variants"]]
