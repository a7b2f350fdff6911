"""A run folder. It holds JSON, Parquet and safetensors alone, so opening one executes none of its content."""

import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

from stoke_prep.shards import Manifest, Shards, StokeError
from stoke_prep.shards.manifest import TABLES
from stoke_prep.shards.storage import replacing, write_json
from stoke_prep.shards.tables import Tables
from stoke_train.checkpoint import load_weights
from stoke_train.model.stoke import Model
from stoke_train.settings import Settings

FORMAT_VERSION = 1
RECORD = "run.json"  # written last: a folder without it is not a run
DATASET = "dataset.json"
BEST = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
METRICS = "metrics.json"
LOG = "log.jsonl"
CURVES = "tensorboard"
LOCK = ".lock"


def create(folder: Path, settings: Settings, shards: Shards) -> None:
    for name in TABLES:
        with replacing(folder / name) as partial:
            shutil.copyfile(shards.folder / name, partial)
    shards.manifest.write(folder / DATASET)
    # The first survives a move of both folders together, and the second a move of the run alone.
    places = [str(shards.folder.resolve())]
    if shards.folder.resolve().anchor == folder.resolve().anchor:
        places.insert(0, os.path.relpath(places[0], folder.resolve()))
    write_json(folder / RECORD, {"format_version": FORMAT_VERSION, "settings": asdict(settings), "shards": places})


class Run(Tables):
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder)
        if not (path / RECORD).is_file():
            raise StokeError(f"{path} is not a run: it has no {RECORD}. Give the folder that stoke-train printed.")
        try:
            record = json.loads((path / RECORD).read_text(encoding="utf-8"))
            if record["format_version"] > FORMAT_VERSION:
                raise StokeError(
                    f"{path} has run format version {record['format_version']}, newer than this release reads "
                    f"({FORMAT_VERSION}). Upgrade stoke-tkg."
                )
            self.settings = Settings(**record["settings"])
            self._places = [(path / place).resolve() for place in record["shards"]]
        except (ValueError, KeyError, TypeError) as error:
            raise StokeError(f"{path / RECORD} is damaged ({error}). Copy the run again.") from error
        super().__init__(path, Manifest.read(path / DATASET))

    def best_model(self) -> Model:
        if not (self.folder / BEST).is_file():
            raise StokeError(f"{self.folder} has no {BEST} yet. Finish an epoch with `stoke-train --resume`.")
        model = Model(self.settings, self)
        load_weights(self.folder / BEST, model)
        return model.eval()

    def shards(self, folder: str | os.PathLike[str] | None = None) -> Shards:
        """The shards that this run was trained on: in `folder`, or where they were."""
        folder = folder or next((place for place in self._places if place.is_dir()), None)
        if folder is None:
            raise StokeError(f"The run's shards are no longer at {self._places[-1]}. Give their folder with --shards.")
        shards = Shards(folder)
        ours, theirs = self.manifest, shards.manifest
        if theirs.fingerprint() != ours.fingerprint():
            differences = [
                f"{name}: {getattr(theirs, name)} here, {getattr(ours, name)} in the run"
                for name in ("dataset", "tree", "num_entities", "num_relations", "options")
                if getattr(theirs, name) != getattr(ours, name)
            ]
            same_facts = theirs.tables == ours.tables
            cause = "; ".join(differences) or ("the shard files differ" if same_facts else "the facts differ")
            raise StokeError(
                f"{shards.folder} holds other shards than {self.folder} was trained on ({cause}). "
                "Give those with --shards, or start a new run."
            )
        return shards
